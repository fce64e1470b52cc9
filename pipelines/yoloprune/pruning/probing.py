"""How the loss on calibration images depends on a model's layers."""

from collections.abc import Iterable, Iterator, Mapping

import torch
from torch import Tensor, nn

from yoloprune.compute import Batch, Compute
from yoloprune.yolo import heads
from yoloprune.yolo.anatomy import Model
from yoloprune.yolo.hooks import watching


def loss_on(model: Model, batch: Batch, compute: Compute) -> Tensor:
    """The loss on a batch's labels, summed over its objects, with a graph that starts at the images."""
    batch = compute.load(batch)
    losses, _ = heads.LabelLoss(model)(heads.run(model, batch["img"].requires_grad_(), compute), batch)
    return torch.stack(list(losses.values())).sum()


def sensitivities(
    model: Model, modules: Mapping[str, nn.Module], batches: Iterable[Batch], compute: Compute
) -> Iterator[dict[str, tuple[Tensor, Tensor]]]:
    """For each batch, each module's output and the gradient of the loss with respect to it.

    What is yielded is emptied before the next batch runs, so that two batches are never in memory.
    """
    for module in model.modules():
        if getattr(module, "inplace", False):
            module.inplace = False  # It would overwrite an output that is kept here.
    for batch in batches:
        yield (seen := _sensitivity(model, modules, batch, compute))
        seen.clear()


def _sensitivity(
    model: Model, modules: Mapping[str, nn.Module], batch: Batch, compute: Compute
) -> dict[str, tuple[Tensor, Tensor]]:
    outputs: dict[str, Tensor] = {}
    with torch.enable_grad(), watching(modules, outputs.setdefault):
        loss = loss_on(model, batch, compute)
    gradients = torch.autograd.grad(loss, list(outputs.values()), materialize_grads=True)
    return {name: (out.detach(), grad) for (name, out), grad in zip(outputs.items(), gradients, strict=True)}
