"""The optimizers. Each skips a step by its `found_inf`, as GradScaler sets it, and so without asking the host."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from yoloprune.compute import Compute
from yoloprune.training.schedule import MOMENTUM, Schedule

WEIGHT_DECAY = 5e-4
MUON_MOMENTUM = 0.9
MUON_RATE = 3.0  # Times the learning rate: the share of its own size by which a kernel moves in a step.
LEAST_SIDE = 8  # A thinner matrix has too few directions to even out.
LEAST_SIZE = 1e-3  # Of a kernel's entries, so that one which starts at zero still learns.
# Five rounds of this odd polynomial take a singular value between 0.003 and 1 to between 0.68 and 1.2.
ROUNDS, POLYNOMIAL = 5, (3.4445, -4.775, 2.0315)


def optimizers(weights: Sequence[nn.Parameter], schedule: Schedule, compute: Compute) -> list[torch.optim.Optimizer]:
    """Together they hold each weight once."""
    kernels = [weight for weight in weights if schedule.optimizer == "muon" and _is_dense_kernel(weight)]
    rest = [weight for weight in weights if not (kernels and _is_dense_kernel(weight))]
    groups = [
        {"params": [weight for weight in rest if weight.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [weight for weight in rest if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    if schedule.optimizer == "sgd":
        sgd = torch.optim.SGD(groups, schedule.lr, momentum=MOMENTUM, nesterov=True, fused=True)
        # Left to itself it makes these in its first step: unfilled if that is skipped, and none for a frozen weight.
        sgd.state.update({weight: {"momentum_buffer": torch.zeros_like(weight)} for weight in weights})
        return [sgd]
    adam = torch.optim.AdamW(groups, schedule.lr, fused=True)
    return [adam, Muon(kernels, schedule.lr, compute.dtype)] if kernels else [adam]


def _is_dense_kernel(weight: Tensor) -> bool:
    return weight.ndim == 4 and weight.shape[1] > 1 and min(len(weight), weight[0].numel()) >= LEAST_SIDE


class Muon(torch.optim.Optimizer):
    """Steps along the momentum with its singular values evened out, so that weak directions learn as fast as strong.

    Unlike torch's own, it takes kernels, treats all of one shape at once, and sizes a step by the kernel as it came.
    One rate therefore suits models whose weights differ in scale, which BatchNorm leaves free.
    """

    found_inf: Tensor

    def __init__(self, kernels: Sequence[nn.Parameter], lr: float, precision: torch.dtype) -> None:
        super().__init__(kernels, {"lr": lr})
        self._precision = torch.bfloat16 if precision == torch.bfloat16 else torch.float32
        for kernel in kernels:
            matrix = _matrix(kernel.detach())
            size = matrix.square().mean().sqrt().clamp(min=LEAST_SIZE) * max(matrix.shape) ** 0.5
            self.state[kernel] = {"momentum": torch.zeros_like(matrix), "size": size}

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape = defaultdict[torch.Size, list[Any]](list)
        for kernel in group["params"]:
            if kernel.grad is not None:
                by_shape[kernel.shape].append(kernel)
        taken = 1 - self.found_inf
        for (outputs, inputs, *window), kernels in by_shape.items():
            kept, sizes = ([self.state[kernel][name] for kernel in kernels] for name in ("momentum", "size"))
            gradients = torch.stack([_matrix(kernel.grad) for kernel in kernels]).nan_to_num_(0, 0, 0)
            momenta = torch.stack(kept).lerp_(gradients, taken * (1 - MUON_MOMENTUM))
            torch._foreach_copy_(kept, momenta.unbind())
            ahead = gradients.mul_(taken).lerp_(momenta, MUON_MOMENTUM)  # Nesterov's.
            moves = evened(ahead, self._precision) * (taken * torch.stack(sizes))[:, None, None]
            moves = moves.reshape(-1, outputs, *window, inputs).movedim(-1, 2)
            torch._foreach_add_(kernels, moves.unbind(), alpha=-MUON_RATE * group["lr"])


def evened(matrices: Tensor, precision: torch.dtype) -> Tensor:
    """The same singular vectors, with values near 1, by Newton-Schulz iteration: matrix, row, column."""
    if matrices.shape[1] > matrices.shape[2]:
        return evened(matrices.mT, precision).mT
    first, third, fifth = POLYNOMIAL
    found = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(precision)
    for _ in range(ROUNDS):
        square = found @ found.mT
        found = torch.baddbmm(found, torch.baddbmm(square, square, square, beta=third, alpha=fifth), found, beta=first)
    return found.float()


def _matrix(kernel: Tensor) -> Tensor:
    """Output, then all else. Of a channels-last kernel it is a view."""
    return kernel.movedim(1, -1).flatten(1)
