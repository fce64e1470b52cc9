"""What a worker trains on at each step, in micro-batches that its device has room for."""

import itertools
import math
from collections.abc import Iterator

import torch

from yoloprune.compute import Batch
from yoloprune.training.learner import Learner
from yoloprune.training.position import Position
from yoloprune.yolo.data import Draw, Images, shuffled


def steps(learner: Learner, images: Images, at: Position) -> Iterator[list[Batch]]:
    """This worker's micro-batches for every step that is left. One stream, so that loading runs ahead across epochs."""
    # The loader starts with the first step, and so after CUDA graphs are captured, which its threads would disturb.
    loaded = images.batches(itertools.chain.from_iterable(_draws(learner, images, at)), learner.compute)
    count = at.parts(learner.schedule.batch, learner.compute.world)
    while parts := list(itertools.islice(loaded, count)):
        yield parts


def fitted(learner: Learner, images: Images, at: Position) -> Position:
    """With micro-batches that every worker has room for. Workers cannot recover together in the middle of a step."""
    while first := next(_draws(learner, images, at), None):
        (part,) = images.batches(first[:1], learner.compute)
        if all(learner.compute.gather(learner.fits(part))):
            break
        at = halved(learner, at)
    return at


def halved(learner: Learner, at: Position) -> Position:
    batch, workers = learner.schedule.batch, learner.compute.world
    parts = at.parts(batch, workers)
    smaller = at.but(at_once=math.ceil(batch / workers / parts / 2))
    if smaller.parts(batch, workers) == parts:
        raise torch.OutOfMemoryError("Even the smallest micro-batch does not fit.")
    return smaller.warned(
        f"The device ran out of memory, so each batch of {batch} is taken in micro-batches of {smaller.at_once}."
    )


def _draws(learner: Learner, images: Images, at: Position) -> Iterator[list[list[Draw]]]:
    schedule, compute = learner.schedule, learner.compute
    count = at.parts(schedule.batch, compute.world)
    for epoch in range(at.epoch, schedule.epochs):
        batches = shuffled(len(images), schedule.batch, schedule.seed, epoch, epoch < schedule.mosaic_epochs)
        for batch in batches[at.done if epoch == at.epoch else 0 :]:
            shard = batch[compute.rank :: compute.world]
            yield [shard[part::count] for part in range(count)]
