"""Winning accuracy back after a cut, without training."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from yoloprune.compute import Batch, Compute
from yoloprune.pruning.cut import kept, removed_outputs, shift_output
from yoloprune.pruning.groups import Choice
from yoloprune.pruning.probing import sensitivities
from yoloprune.yolo import heads
from yoloprune.yolo.anatomy import Layer, Model, layers, positions
from yoloprune.yolo.hooks import watching

ROWS_PER_UNKNOWN = 12
MIN_ROWS = 8192
RIDGE = 0.1
BACKGROUND = 0.1  # The weight of a position that the loss ignores; the mean weight is 1.
LARGEST_TENSOR = 600_000_000  # Bytes. All images pass through a layer at once, so this bounds the memory.
CHUNK = 4096


@dataclass
class Targets:
    """Positions of one layer's output, and what the original gives there, less its `_centre`."""

    where: list[Tensor] = field(default_factory=list)
    weights: list[Tensor] = field(default_factory=list)
    values: list[Tensor] = field(default_factory=list)
    seen: int = 0


def affordable_images(small: Model, imgsz: int, compute: Compute) -> int:
    """How many images `refit` can take."""
    area = positions(small, imgsz)
    widest = max(
        area[name] * max(layer.width, layer.kernel.shape[1] * getattr(layer.conv, "stride", [1])[0] ** 2)
        for name, layer in _solvable(small).items()
    )
    return max(1, LARGEST_TENSOR // (widest * compute.dtype.itemsize))


@torch.no_grad()
def recalibrate(small: Model, batches: Iterable[Batch], compute: Compute) -> None:
    """Measures BatchNorm's running statistics again."""
    images = ([compute.pixels(batch["img"])] for batch in batches)
    torch.optim.swa_utils.update_bn(images, small)


@torch.no_grad()
def refit(
    small: Model,
    original: Model,
    choice: Choice,
    batches: Sequence[Batch],
    compute: Compute,
    on_progress: Callable[[int, int], None],
) -> None:
    """In forward order, solves each convolution so that its inputs give the original's outputs on the kept channels.

    Each layer so makes up for the channels that it lost, and for the errors of all layers before it. Positions count by
    how much the loss depends on them; otherwise the background, which is most of an image, would decide the fit.
    """
    named = _solvable(small)
    work = len(batches) + len(named)
    targets = _targets(original, named, choice, batches, compute, lambda done: on_progress(done, work))

    def solve(name: str, inputs: Tensor) -> None:
        with torch.autocast(compute.device.type, enabled=False):
            if name in targets:  # A layer that runs twice is solved for its first inputs.
                _solve(named[name], inputs, targets.pop(name))
        on_progress(work - len(targets), work)

    images = compute.pixels(torch.cat([batch["img"] for batch in batches]))
    with watching({name: layer.conv for name, layer in named.items()}, solve, inputs=True):
        heads.run(small, images, compute)


def _solvable(model: Model) -> dict[str, Layer]:
    """The layers that a regression over patches can solve."""
    return {
        name: layer
        for name, layer in layers(model).items()
        if layer.groups == 1 and not layer.transposed and not isinstance(getattr(layer.conv, "padding", 0), str)
    }


def _targets(
    original: Model,
    named: dict[str, Layer],
    choice: Choice,
    batches: Sequence[Batch],
    compute: Compute,
    on_progress: Callable[[int], None],
) -> dict[str, Targets]:
    teacher = compute.place(copy.deepcopy(original))
    originals = layers(teacher)
    convs = {name: originals[name].conv for name in named}
    gone = removed_outputs(choice)
    left = {name: kept(originals[name].width, gone.get(name, ())) for name in named}
    targets = {name: Targets() for name in named}
    generator = torch.Generator(compute.device).manual_seed(0)
    for done, seen in enumerate(sensitivities(teacher, convs, batches, compute), 1):
        for name, (output, gradient) in seen.items():
            weights = named[name].by_position(gradient).flatten(0, 1).float().norm(dim=1)
            weights = weights / weights.mean().clamp(min=1e-30) + BACKGROUND
            wanted = max(MIN_ROWS, ROWS_PER_UNKNOWN * named[name].conv.weight[0].numel()) / len(batches)
            chance = (weights * wanted / weights.sum()).clamp(max=1)
            drawn = torch.bernoulli(chance, generator=generator).nonzero()[:, 0]
            target = targets[name]
            target.where.append(drawn + target.seen)
            target.weights.append((weights / chance)[drawn])
            values = named[name].by_position(output).flatten(0, 1)[drawn] - _centre(originals[name])
            target.values.append(values[:, left[name]])
            target.seen += len(weights)
        on_progress(done)
    return targets


def _solve(layer: Layer, inputs: Tensor, target: Targets) -> None:
    """Ridge regression for the change of the weights, so that a layer with nothing to make up for stays as it is."""
    where, weights, wanted = (torch.cat(parts) for parts in (target.where, target.weights, target.values))
    conv = layer.conv
    kernel = conv.weight.movedim(1, -1).flatten(1)
    unknowns = kernel.shape[1]
    weights = (weights / weights.sum())[:, None]
    # Centred before the products, since float32 cannot afford to subtract the means after them.
    chunks = list(zip(where.split(CHUNK), weights.split(CHUNK), wanted.split(CHUNK), strict=True))
    mean_in = torch.stack([weight[:, 0] @ _patches(inputs, conv, at) for at, weight, _ in chunks]).sum(0)
    mean_out = weights[:, 0] @ wanted.float()
    if layer.norm is None and conv.bias is None:  # Nothing could hold an intercept.
        mean_in, mean_out = mean_in * 0, mean_out * 0
    gram, cross = kernel.new_zeros(unknowns, unknowns), kernel.new_zeros(unknowns, len(kernel))
    for at, weight, values in chunks:
        x = _patches(inputs, conv, at).sub_(mean_in).mul_(weight.sqrt())
        gram.addmm_(x.T, x)
        cross.addmm_(x.T, (values - mean_out) * weight.sqrt())
    error = cross - gram @ kernel.T
    # The fewer positions there are for each unknown, the more the trained weights are trusted.
    ridge = 1e-4 + RIDGE * unknowns * weights.square().sum()
    gram.diagonal().add_(ridge * (gram.diagonal() + gram.diagonal().mean()) / 2 + 1e-12)
    kernel = kernel + torch.cholesky_solve(error, torch.linalg.cholesky(gram)).T
    conv.weight.copy_(kernel.view(conv.weight.movedim(1, -1).shape).movedim(-1, 1))
    shift_output(layer, mean_out + _centre(layer) - kernel @ mean_in - (0 if conv.bias is None else conv.bias))


def _centre(layer: Layer) -> Tensor | float:
    """What BatchNorm subtracts. The cut has moved it, so outputs are compared after it."""
    return 0.0 if layer.norm is None or layer.norm.running_mean is None else layer.norm.running_mean


def _patches(inputs: Tensor, conv: nn.Conv2d | nn.Linear, where: Tensor) -> Tensor:
    """What the kernel sees at these positions of its output: position, kernel row x kernel column x channel."""
    if isinstance(conv, nn.Linear):
        return inputs.flatten(0, -2)[where].float()
    assert not isinstance(conv.padding, str)
    sides = list(zip(inputs.shape[2:], conv.kernel_size, conv.stride, conv.padding, conv.dilation, strict=True))
    height, width = (
        (size + 2 * pad - gap * (kernel - 1) - 1) // stride + 1 for size, kernel, stride, pad, gap in sides
    )
    image, centres = where // (height * width), (where // width % height, where % width)
    ys, xs = (
        centre[:, None] * stride - pad + gap * torch.arange(kernel, device=where.device)
        for centre, (_, kernel, stride, pad, gap) in zip(centres, sides, strict=True)
    )
    row, column = ys.clamp(0, inputs.shape[2] - 1), xs.clamp(0, inputs.shape[3] - 1)
    inside = (row == ys)[:, :, None] & (column == xs)[:, None, :]
    seen = inputs.permute(0, 2, 3, 1)[image[:, None, None], row[:, :, None], column[:, None, :]]
    return (seen.float() * inside[..., None]).flatten(1)
