"""All that changes during training, and one step of it."""

import contextlib
import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from yoloprune.compute import Batch, Compute
from yoloprune.training.objective import Objective
from yoloprune.training.optimizers import optimizers
from yoloprune.training.penalty import Penalty
from yoloprune.training.schedule import Schedule
from yoloprune.yolo.anatomy import Model, blank_images, image_size, section_of

MAX_GRADIENT_NORM = 10.0
SYNC_NORM_BELOW = 8  # Images on one GPU. Fewer give BatchNorm statistics that are too noisy.
LARGEST_WEIGHT = torch.finfo(torch.float16).max  # A model's file holds float16.
WEIGHT_COPIES = 3  # What a step holds beside the weights and their gradients: DDP's buckets and Adam's two moments.


class Stepped(NamedTuple):
    losses: dict[str, Tensor]
    """This worker's part of each. Zero if the step was lost."""
    lost: Tensor
    """Whether something was not finite, on any worker, so that the batch taught nothing."""


class Statistics:
    """BatchNorm's running statistics in some models, as one vector."""

    def __init__(self, *models: nn.Module) -> None:
        buffers = (pair for model in models for pair in model.named_buffers())
        live = [buffer for name, buffer in buffers if name.endswith((".running_mean", ".running_var"))]
        self._live = live or [next(models[0].parameters()).new_zeros(1)]  # torch cannot join an empty list.
        self._widths = [len(one) for one in self._live]

    def read(self) -> Tensor:
        return torch.cat(self._live)

    def write(self, values: Tensor) -> None:
        torch._foreach_copy_(self._live, values.split(self._widths))


class Learner:
    def __init__(self, objective: Objective, schedule: Schedule, compute: Compute, penalty: Penalty | None) -> None:
        self.objective, self.schedule, self.compute, self.penalty = objective, schedule, compute, penalty
        self.ema: Model = copy.deepcopy(objective.student).eval().requires_grad_(False)
        if compute.on_gpu and compute.world > 1 and schedule.batch / compute.world < SYNC_NORM_BELOW:
            nn.SyncBatchNorm.convert_sync_batchnorm(objective.student)
        self._weights = {name: weight for name, weight in objective.named_parameters() if ".dfl." not in name}
        self.optimizers = optimizers(list(self._weights.values()), schedule, compute)
        self.scaler = torch.GradScaler(compute.device.type, enabled=compute.dtype == torch.float16)
        self._averaged, self._followed = _floats(self.ema), _floats(objective.student)
        self._statistics = Statistics(objective.student)
        self._backbone_frozen: bool | None = None
        self._forward: nn.Module = objective

    def start_epoch(self, epoch: int, parts: int = 1) -> None:
        self.objective.train().start_epoch(epoch)
        frozen = epoch < self.schedule.frozen_epochs
        if frozen == self._backbone_frozen:
            return
        self._backbone_frozen = frozen
        for name, weight in self._weights.items():
            part, _, layer = name.partition(".")
            in_backbone = part == "student" and section_of(self.objective.student, layer) == "backbone"
            weight.requires_grad_(not (frozen and in_backbone))
        if self.compute.world > 1:
            # DDP fixes its set of weights when it is made. The old one must go first, or both would reduce.
            self._forward = self.objective
            self._forward = DistributedDataParallel(self.objective, broadcast_buffers=False)
        elif self.compute.on_gpu and parts == 1 and not self.schedule.frozen_epochs:
            # A graph fixes the weights that learn, and each replay overwrites the gradients of the last.
            images = blank_images(self.ema, image_size(self.ema, None), self.schedule.batch)
            self.objective.capture(self.compute.pixels(images))

    def step(self, parts: Sequence[Batch], step: int, rate_share: float = 1.0) -> Stepped:
        """One step on this worker's micro-batches. It is made or skipped on the device, with no wait for it."""
        self._seed(step)
        before = self._statistics.read()
        losses = self._accumulate(parts, before)
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        skipped = ~nn.utils.clip_grad_norm_(self._weights.values(), MAX_GRADIENT_NORM, foreach=True).isfinite()
        # In float16 an overflow is only how the loss scale finds its level.
        lost = skipped & (self.scaler.scale(torch.ones((), device=skipped.device)) <= 1)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate_share * self.schedule.rate(step)
            optimizer.found_inf = skipped.float()  # type: ignore[attr-defined]
            optimizer.step()
        self.scaler.update()
        self._forget_gradients()
        self._statistics.write(torch.where(skipped, before, self._statistics.read()))
        if self.penalty:
            self.penalty.step(step)
        horizon = min(1 + step / 10, max(1, 0.05 * self.schedule.steps), 10_000)
        torch._foreach_lerp_(self._averaged, self._followed, 1 / horizon)
        values = torch.stack(list(losses.values()))
        return Stepped(dict(zip(losses, values.where(values.isfinite() & ~lost, 0), strict=True)), lost)

    def _accumulate(self, parts: Sequence[Batch], statistics: Tensor) -> dict[str, Tensor]:
        if len(parts) == 1:
            return self._backward(parts[0], None)
        # Each loss is divided by a sum over the whole batch, which takes a forward pass of its own to know.
        tallies = torch.stack([self.objective.tally(self.compute.load(part)) for part in parts])
        tally = self.compute.total(tallies.sum(0))
        self._statistics.write(statistics)
        with getattr(self._forward, "no_sync", contextlib.nullcontext)():
            found = [self._backward(part, tally) for part in parts[:-1]]
        found.append(self._backward(parts[-1], tally))
        return {name: torch.stack([losses[name] for losses in found]).sum() for name in found[0]}

    def _backward(self, part: Batch, tally: Tensor | None) -> dict[str, Tensor]:
        losses = self._forward(self.compute.load(part), tally)
        # Ultralytics' rates assume a loss that is summed over the batch, and DDP averages over the workers.
        total = torch.stack(list(losses.values())).sum() * self.schedule.batch * self.compute.world
        # A bad loss or statistic can leave the gradient finite. Through the gradient, all workers learn of it.
        finite = total.isfinite() & self._statistics.read().isfinite().all()
        self.scaler.scale(total * torch.where(finite, 1.0, math.nan)).backward()
        return {name: loss.detach() for name, loss in losses.items()}

    def _forget_gradients(self) -> None:
        for weight in self._weights.values():
            weight.grad = None

    def _seed(self, step: int) -> None:
        """Dropout then depends on the step, and not on where the run was resumed."""
        seed = hash((self.schedule.seed, step, self.compute.rank))
        (torch.cuda.manual_seed if self.compute.on_gpu else torch.default_generator.manual_seed)(seed)

    def fits(self, part: Batch) -> bool:
        """Whether the device has room to train on this micro-batch. Changes nothing, and waits for no other worker."""
        self.objective.eval()  # SyncBatchNorm is a collective in training mode.
        weights = [weight.requires_grad_() for weight in self._weights.values()]
        try:
            ballast = torch.empty(WEIGHT_COPIES, sum(weight.numel() for weight in weights), device=self.compute.device)
            batch = self.compute.load(part)
            torch.stack(list(self.objective(batch, self.objective.tally(batch)).values())).sum().backward()
            del ballast
        except torch.OutOfMemoryError:
            return False
        finally:
            self._forget_gradients()
        return True

    def abandon_step(self) -> None:
        """Frees what a step that raised has left, and the graphs. The state must be loaded again."""
        self.objective.release()
        self._forget_gradients()
        self.scaler = torch.GradScaler(self.compute.device.type, enabled=self.scaler.is_enabled())
        self._backbone_frozen = None

    @torch.no_grad()
    def sound(self) -> Tensor:
        """Whether the model and its average could be stored."""
        weights = [*self._weights.values(), *self.ema.parameters()]
        sizes = torch.stack(torch._foreach_norm(weights))  # A bound on the largest value, and much quicker to find.
        return (sizes <= LARGEST_WEIGHT).all() & self._statistics.read().isfinite().all()

    @torch.no_grad()
    def end_epoch(self) -> None:
        """Makes the averaged model the same on all workers, and ready to be scored."""
        if self.penalty:
            self.penalty.settle(self.ema)
        if self.compute.world > 1:
            both = Statistics(self.ema, self.objective.student)
            both.write(self.compute.total(both.read()) / self.compute.world)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # A scaler that is off saves nothing.
                part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        parts: dict[str, Any] = {"objective": self.objective, "ema": self.ema, "scaler": self.scaler}
        parts |= zip(("optimizer", "kernel_optimizer"), self.optimizers, strict=False)
        return parts | ({"penalty": self.penalty} if self.penalty else {})


def _floats(model: nn.Module) -> list[Tensor]:
    return [value for value in model.state_dict().values() if value.is_floating_point()]
