"""What a teacher says of a batch, in a form that is small enough to keep and quick to learn from."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor
from ultralytics.nn.modules import Classify

from yoloprune.yolo.anatomy import Model, rows
from yoloprune.yolo.heads.outputs import Head, Outputs, decode

# Of each image and level, one anchor in this many is chosen, and at least that many.
ONE_IN, LEAST_ANCHORS = 8, 32
WHOLE = ("scores", "proto")


@dataclass(frozen=True)
class Level:
    places: Tensor
    """Where the teacher is surest of an object: image, place."""
    sure: Tensor
    features: Tensor
    """What its head reads there: image, place, channel."""


@dataclass(frozen=True)
class Lesson:
    heads: list[Head]
    """As `chosen` gives them. With masks there are also `regions`: boxes, in pixels of the prototypes."""
    anchors: Tensor
    """The places of all levels, as a head numbers them."""
    levels: list[Level]

    @property
    def size(self) -> int:
        """In bytes."""
        parts = [*self.heads, *map(vars, self.levels)]
        return self.anchors.nbytes + sum(tensor.nbytes for part in parts for tensor in part.values())


def lesson_of(taught: Outputs, teacher: Model) -> Lesson:
    """`teacher` is the `teacher_copy` that gave `taught`. The lesson shares no memory with it."""
    head, areas = teacher.model[-1], [level[0, 0].numel() for level in taught.features]
    if isinstance(head, Classify):  # All positions are alike to it.
        sure, counts = taught.heads[0]["scores"].new_ones(len(taught.features[0]), sum(areas)), areas
    else:
        sure = torch.stack([confidence(one) for one in taught.heads]).amax(0)
        counts = [min(area, max(LEAST_ANCHORS, area // ONE_IN)) for area in areas]
    surest = [own.topk(count) for own, count in zip(sure.split(areas, 1), counts, strict=True)]
    levels = [
        Level(top.indices, top.values, features_at(features, top.indices))
        for top, features in zip(surest, taught.features, strict=True)
    ]
    starts = itertools.accumulate(areas, initial=0)
    anchors = torch.cat([level.places + start for level, start in zip(levels, starts, strict=False)], 1)
    heads = [{name: value.clone() for name, value in chosen(one, anchors).items()} for one in taught.heads]
    for number, one in enumerate(heads):
        if "proto" in one:
            scale = one["proto"].shape[2] / (taught.features[0].shape[2] * head.stride[0])
            one["regions"] = at(decode(head, taught, number)[:, :4], anchors) * scale
    return Lesson(heads, anchors, levels)


def confidence(head: Head) -> Tensor:
    """How sure a head is that an anchor holds an object: image, anchor."""
    return head["scores"].amax(1).sigmoid()


def chosen(head: Head, anchors: Tensor) -> Head:
    """The scores and prototypes whole, and all else at these anchors. The semantic map is no part of a lesson."""
    return {name: value if name in WHOLE else at(value, anchors) for name, value in head.items() if name != "semantic"}


def at(values: Tensor, anchors: Tensor) -> Tensor:
    """Image, value, anchor."""
    return values.gather(2, anchors[:, None].expand(-1, values.shape[1], -1))


def features_at(features: Tensor, places: Tensor) -> Tensor:
    """Image, place, channel."""
    return rows(features).gather(1, places[..., None].expand(-1, -1, features.shape[1]))
