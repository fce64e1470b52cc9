"""Removing the chosen channels and bottlenecks from a copy of the model."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch_pruning.pruner import function as surgery

from yoloprune.pruning.groups import Choice, Group, Slot, removed_bottlenecks
from yoloprune.yolo import blocks
from yoloprune.yolo.anatomy import Layer, Model, every_branch, layers, part_of
from yoloprune.yolo.hooks import watching


def removed_outputs(choice: Choice) -> dict[str, list[int]]:
    return _by_layer(choice, lambda group: group.outputs)


def kept(width: int, gone: Iterable[int]) -> list[int]:
    return sorted(set(range(width)).difference(gone))


@torch.no_grad()
def cut(model: Model, choice: Choice, images: Tensor) -> Model:
    """Every output that stays keeps the mean that it had over `images`.

    A channel with zero gamma and any beta is a constant, so this is exact except where a kernel overlaps the padding.
    """
    small, gone = narrowed(model, choice), removed_outputs(choice)
    before, after = layers(model), layers(small)
    scales = _by_layer(choice, lambda group: group.scales)
    norms = {name: norm for name, norm in model.named_modules() if name in scales and type(norm) is nn.LayerNorm}
    means: dict[str, Tensor] = {}

    def note(name: str, made: Tensor) -> None:
        means.setdefault(
            name, before[name].by_position(made).mean((0, 1))[kept(before[name].width, gone.get(name, ()))]
        )

    def restore(name: str, made: Tensor) -> None:
        if name not in means:
            return  # It has run before.
        layer = after[name]
        amount = means.pop(name) - layer.by_position(made).mean((0, 1))
        if shift_output(layer, amount) and layer.norm is None:
            made += amount if isinstance(layer.conv, nn.Linear) else amount[:, None, None]

    def renormalise(name: str, given: Tensor) -> None:
        _renormalise(small.get_submodule(name), given, given[..., kept(given.shape[-1], scales[name])])

    originals = {name: before[name].conv for name in after}
    with every_branch(model), watching(originals, note), watching(norms, renormalise, inputs=True):
        model(images)
    with every_branch(small), watching({name: layer.conv for name, layer in after.items()}, restore):
        small(images)
    return small


@torch.no_grad()
def narrowed(model: Model, choice: Choice) -> Model:
    """The shapes of the cut, with nothing made up for."""
    small = copy.deepcopy(model).eval()
    named = layers(small)
    bottlenecks = removed_bottlenecks(choice)
    choice = {group: gone for group, gone in choice.items() if group.bottleneck not in bottlenecks}
    for name, gone in _by_layer(choice, lambda group: group.consumers).items():
        _pruner(named[name]).prune_in_channels(named[name].conv, gone)
    for name, gone in removed_outputs(choice).items():
        layer = named[name]
        _pruner(layer).prune_out_channels(layer.conv, gone)
        if layer.norm is not None:
            surgery.prune_batchnorm_out_channels(layer.norm, gone)
    for name, gone in _by_layer(choice, lambda group: group.scales).items():
        _narrow_scale(small, name, gone)
    totals = {slot.layer: slot.total for group in choice for slot in group.splits}
    for name, gone in _by_layer(choice, lambda group: group.splits).items():
        blocks.narrow_split(small.get_submodule(name), totals[name], gone)
    for bottleneck in bottlenecks:
        blocks.remove(small, bottleneck)
    blocks.resize(small)
    return small.requires_grad_(False)


def shift_output(layer: Layer, amount: Tensor) -> bool:
    """Has the effect of adding `amount` to the convolution's output. False if the layer has nowhere to keep it."""
    if layer.norm is not None and layer.norm.running_mean is not None:
        layer.norm.running_mean -= amount
    elif layer.conv.bias is not None:
        layer.conv.bias.data += amount
    else:
        return False
    return True


def _pruner(layer: Layer) -> surgery.BasePruningFunc:
    if isinstance(layer.conv, nn.Linear):
        return surgery.LinearPruner()
    return surgery.DepthwiseConvPruner() if layer.depthwise else surgery.ConvPruner()


def _narrow_scale(model: Model, name: str, gone: list[int]) -> None:
    scale = part_of(model, name)
    if isinstance(scale, nn.BatchNorm2d):
        surgery.prune_batchnorm_out_channels(scale, gone)
        return
    if isinstance(scale, nn.LayerNorm):
        scale.normalized_shape = (scale.normalized_shape[0] - len(gone),)
    for values in scale.parameters() if isinstance(scale, nn.Module) else [scale]:
        axis = values.shape.index(values.numel())
        values.data = values.index_select(axis, torch.tensor(kept(values.numel(), gone), device=values.device))


def _renormalise(norm: Any, whole: Tensor, left: Tensor) -> None:
    """LayerNorm now takes its mean and spread from fewer channels. On average, its weights undo the difference."""
    spread, spread_left = ((values.var(-1, correction=0) + norm.eps).sqrt() for values in (whole, left))
    if norm.bias is not None:
        norm.bias += norm.weight * ((left.mean(-1) - whole.mean(-1)) / spread).mean()
    if norm.weight is not None:
        norm.weight *= (spread_left / spread).mean()


def _by_layer(choice: Choice, slots: Callable[[Group], Iterable[Slot]]) -> dict[str, list[int]]:
    gone = defaultdict[str, list[int]](list)
    for group, channels in choice.items():
        for slot in slots(group) if len(channels) else ():
            gone[slot.layer] += slot.index[channels].tolist()
    return dict(gone)
