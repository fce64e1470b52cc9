"""How far a student's outputs are from its teacher's. Each distance has the gain of the like loss on labels."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional
from ultralytics.nn.modules import Classify
from ultralytics.nn.modules.head import Pose26
from ultralytics.utils.ops import xywh2xyxy

from yoloprune.recipe import Distill
from yoloprune.yolo.anatomy import Model
from yoloprune.yolo.heads.labels import Term
from yoloprune.yolo.heads.outputs import Head, Outputs, decode

TEMPERATURE = 2.0  # Of a classifier's softmax.
MASKS = 64  # Of each image, the anchors that the teacher is surest of have their masks compared.
NEAR = 0.05  # Errors under this share of an object's size, or this angle, count by their square.


def confidence(outputs: Outputs, number: int = 0) -> Tensor:
    """How sure a head is that an anchor holds an object: image, anchor. To a classifier all positions are alike."""
    scores = outputs.heads[number]["scores"]
    if scores.ndim == 2:
        return scores.new_ones(len(scores), sum(level[0, 0].numel() for level in outputs.features))
    return scores.amax(1).sigmoid()


def teacher_terms(student: Outputs, taught: Outputs, teacher: Model, weights: Distill) -> Iterator[Term]:
    """`teacher` is the `frozen_copy` that gave `taught`."""
    head, gains = teacher.model[-1], teacher.args
    if isinstance(head, Classify):
        if weights.scores:
            yield _classes(student.heads[0]["scores"], taught.heads[0]["scores"], weights.scores)
        return
    for number, (mine, theirs) in enumerate(zip(student.heads, taught.heads, strict=True)):
        sure = confidence(taught, number)
        if weights.scores:
            total = _bernoulli(mine["scores"], theirs["scores"]).sum()
            yield Term("teacher_scores", weights.scores * gains["cls"] * total, sure.sum(), number)
        if weights.boxes:
            for name, errors in _geometry(mine, theirs, teacher):
                yield Term(f"teacher_{name}", weights.boxes * (errors * sure).sum(), sure.sum(), number)
        if weights.boxes and "proto" in theirs:
            sure, chosen = sure.topk(min(MASKS, sure.shape[1]))
            scale = theirs["proto"].shape[2] / (taught.features[0].shape[2] * head.stride[0])
            errors = _masks(mine, theirs, chosen, _at(decode(head, taught, number)[:, :4], chosen) * scale)
            yield Term("teacher_masks", weights.boxes * gains["box"] * (errors * sure).sum(), sure.sum(), number)


def _classes(mine: Tensor, theirs: Tensor, weight: float) -> Term:
    mine, theirs = ((logits / TEMPERATURE).log_softmax(1) for logits in (mine, theirs))
    total = functional.kl_div(mine, theirs, reduction="sum", log_target=True) * TEMPERATURE**2
    return Term("teacher_scores", weight * total, total.new_full((), len(mine)))


def _geometry(mine: Head, theirs: Head, teacher: Model) -> Iterator[tuple[str, Tensor]]:
    """Errors by name: image, anchor."""
    head, gains = teacher.model[-1], teacher.args
    if head.reg_max > 1:
        own, target = (one["boxes"].unflatten(1, (4, -1)).log_softmax(2) for one in (mine, theirs))
        yield "boxes", gains["dfl"] * (target.exp() * (target - own)).sum(2).mean(1)
    else:
        # With no distribution to compare, each side's error is a share of the box's extent, as it is to IoU.
        shares = (mine["boxes"] - theirs["boxes"]) / _extent(theirs["boxes"]).repeat(1, 2, 1)
        yield "boxes", gains["box"] * _huber(shares).sum(1) / 2
    if "angle" in theirs:
        yield "angles", gains["angle"] * _huber(mine["angle"] - theirs["angle"]).sum(1)
    if "kpts" in theirs:
        own, target = (one["kpts"].unflatten(1, tuple(head.kpt_shape)) for one in (mine, theirs))
        cells = 1 if isinstance(head, Pose26) else 2  # That a unit of the output moves a keypoint by.
        size = _extent(head.dfl(theirs["boxes"])).prod(1).sqrt()[:, None, None]
        errors = gains["pose"] * _huber((own[:, :, :2] - target[:, :, :2]) * (cells / size)).sum(2)
        if head.kpt_shape[1] == 3:
            errors = errors * target[:, :, 2].sigmoid() + gains["kobj"] * _bernoulli(own[:, :, 2], target[:, :, 2])
        yield "keypoints", errors.mean(1)


def _masks(mine: Head, theirs: Head, chosen: Tensor, boxes: Tensor) -> Tensor:
    """The mean divergence of the chosen anchors' masks inside `boxes`: image, anchor.

    Whole masks are compared, since the same mask can come from other coefficients and prototypes.
    """
    own, target = (
        (_at(one["mask_coefficient"], chosen) @ one["proto"].flatten(2)).unflatten(2, one["proto"].shape[2:])
        for one in (mine, theirs)
    )
    left, top, right, bottom = xywh2xyxy(boxes)[..., None].unbind(2)
    ys, xs = (torch.arange(count, device=boxes.device) for count in own.shape[2:])
    inside = ((ys >= top) & (ys < bottom))[..., None] & ((xs >= left) & (xs < right))[..., None, :]
    return (_bernoulli(own, target) * inside).sum((2, 3)) / inside.sum((2, 3)).clamp(min=1)


def _at(values: Tensor, anchors: Tensor) -> Tensor:
    """From image, value, anchor to image, chosen anchor, value."""
    return values.take_along_dim(anchors[:, None], 2).mT


def _extent(distances: Tensor) -> Tensor:
    """Width and height in cells, and at least one."""
    return (distances[:, :2] + distances[:, 2:]).clamp(min=1)


def _huber(errors: Tensor) -> Tensor:
    return functional.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=NEAR)


def _bernoulli(mine: Tensor, theirs: Tensor) -> Tensor:
    """KL divergence between the probabilities of two logits."""
    target = theirs.sigmoid()
    own, entropy = (
        functional.binary_cross_entropy_with_logits(one, target, reduction="none") for one in (mine, theirs)
    )
    return own - entropy
