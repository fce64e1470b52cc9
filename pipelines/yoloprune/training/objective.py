"""What training minimises: the loss on the labels and, given a teacher, the distance from it."""

import functools
import itertools
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from yoloprune.compute import Batch, Compute
from yoloprune.recipe import Distill
from yoloprune.training.graphs import captured
from yoloprune.yolo import heads
from yoloprune.yolo.anatomy import Model, blank_images, largest_stride, rows

BACKGROUND = 0.01  # What an anchor without an object weighs in the feature loss; a certain object weighs 1.

Run = Callable[[Tensor], heads.Outputs]
Place = tuple[Tensor, Tensor, Tensor]  # The student's features, the teacher's, and the weight of each position.


class Adapter(nn.Module):
    """Predicts the teacher's standardised features in one place from the student's."""

    mean: Tensor
    spread: Tensor

    def __init__(self, student_width: int, teacher_width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(student_width, teacher_width)
        self.register_buffer("mean", torch.zeros(teacher_width))
        self.register_buffer("spread", torch.ones(()))

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        """The mean squared error at each position: image, position."""
        return (self.linear(rows(student)).float() - (rows(teacher) - self.mean) / self.spread).square().mean(2)

    def fit(self, student: Tensor, teacher: Tensor, weights: Tensor) -> None:
        """Least squares over rows of features. From a random start, the first steps would pull the student apart."""
        student, teacher, weights = student.double(), teacher.double(), (weights / weights.sum()).double()
        centre, mean = weights @ student, weights @ teacher
        x, y = (student - centre) * weights.sqrt()[:, None], (teacher - mean) * weights.sqrt()[:, None]
        spread = y.square().sum(0).mean().sqrt().clamp(min=1e-6)
        gram = x.T @ x
        gram.diagonal().add_(1e-2 * gram.diagonal().mean() + 1e-12)
        weight = torch.linalg.solve(gram, x.T @ y / spread).T
        self.load_state_dict({"linear.weight": weight, "linear.bias": -weight @ centre, "mean": mean, "spread": spread})


class Objective(nn.Module):
    """Holds all that learns. The teacher is not a submodule, so no optimizer, mode switch or checkpoint reaches it."""

    def __init__(
        self,
        student: Model,
        compute: Compute,
        teacher: Model | None = None,
        weights: Distill | None = None,
        first_epochs: int = 0,
    ) -> None:
        """`first_epochs` is the length of the run if it is the heads' first training, and 0 for fine-tuning."""
        super().__init__()
        self.student = compute.place(student)
        self.adapters = nn.ModuleList()
        self._compute, self._label_loss = compute, heads.LabelLoss(student)
        self._weights, self._first_epochs = weights or Distill(), first_epochs
        if not (self._weights.scores or self._weights.boxes or self._weights.features):
            teacher = None
        # In a tuple, where nn.Module does not see it.
        self._models = (student,) if teacher is None else (student, heads.teacher_copy(teacher, compute))
        self.release()
        self.start_epoch(0)
        if teacher is not None and self._weights.features:
            with torch.no_grad():
                places = self._places(blank_images(student, largest_stride(student)))
            self.adapters.extend(Adapter(mine.shape[1], theirs.shape[1]) for mine, theirs, _ in places)
            self.adapters.to(compute.device)

    def start_epoch(self, epoch: int) -> None:
        """Weighs two heads as Ultralytics does in this epoch. Fine-tuning goes on where its training ends."""
        last = self._first_epochs - 1
        self._shares = self._label_loss.shares(epoch / max(last, 1) if self._first_epochs else 1.0)

    def capture(self, like: Tensor) -> None:
        """From here on, runs both models from CUDA graphs, on batches of this one shape."""
        self._runs: list[Run] = [captured(model, like, self._compute) for model in self._models]

    def release(self) -> None:
        """From here on, runs both models kernel by kernel."""
        self._runs = [functools.partial(heads.run, model, compute=self._compute) for model in self._models]

    @torch.no_grad()
    def fit_adapters(self, batches: Iterable[Batch]) -> None:
        if not self.adapters:
            return
        seen: list[list[tuple[Tensor, ...]]] = [[] for _ in self.adapters]
        for batch in batches:
            places = self._places(self._compute.pixels(batch["img"]))
            for place, (mine, theirs, weights) in zip(seen, places, strict=True):
                weights, chosen = weights.flatten().topk(min(2048, weights.numel()))
                place.append((rows(mine).flatten(0, 1)[chosen], rows(theirs).flatten(0, 1)[chosen], weights))
        for adapter, place in zip(self.adapters, seen, strict=True):
            assert isinstance(adapter, Adapter)
            adapter.fit(*map(torch.cat, zip(*place, strict=True)))

    def forward(self, batch: Batch, tally: Tensor | None = None) -> dict[str, Tensor]:
        """This batch's part of each loss. Summed over all parts and workers, they are the losses of the global batch.

        `tally` is the sum of theirs. Without it, each worker's batch is taken to be its only part.
        """
        terms = self._terms(batch)
        counts, totals = self._compute.total(_tally(terms)) if tally is None else tally
        losses: dict[str, Tensor] = {}
        for term, divisor, total in zip(terms, counts.clamp(min=1), totals, strict=True):
            part = term.total * self._shares[term.head] / divisor
            part = part * (total > 0) if term.floored else part
            losses[term.name] = losses[term.name] + part if term.name in losses else part
        return losses

    @torch.no_grad()
    def tally(self, batch: Batch) -> Tensor:
        """What the losses of one part of a batch need to know of the other parts."""
        return _tally(self._terms(batch))

    def _terms(self, batch: Batch) -> list[heads.Term]:
        mine, *taught = (run(batch["img"]) for run in self._runs)
        terms = self._label_loss.terms(mine, batch)
        for theirs in taught:
            terms += heads.teacher_terms(mine, theirs, self._models[-1], self._weights)
            if self.adapters:
                weights = heads.confidence(theirs) + BACKGROUND
                places = zip(self.adapters, _compared(mine, theirs, weights), strict=True)
                with self._compute.autocast():
                    errors = [(adapter(own, target) * weight).sum() for adapter, (own, target, weight) in places]
                total = self._weights.features * torch.stack(errors).sum()
                # It counts with the first head, whose losses are the only others that reach the shared layers.
                terms.append(heads.Term("teacher_features", total, weights.sum()))
        return terms

    def _places(self, images: Tensor) -> list[Place]:
        mine, theirs = (heads.run(model.eval(), images, self._compute) for model in self._models)
        return _compared(mine, theirs, heads.confidence(theirs) + BACKGROUND)


def _compared(mine: heads.Outputs, theirs: heads.Outputs, weights: Tensor) -> list[Place]:
    """`weights` is image, anchor."""
    by_level = itertools.cycle(weights.split([level[0, 0].numel() for level in mine.features], 1))
    return list(zip(mine.features + mine.hidden, theirs.features + theirs.hidden, by_level, strict=False))


@torch.no_grad()
def _tally(terms: list[heads.Term]) -> Tensor:
    return torch.stack([*(term.count for term in terms), *(term.total for term in terms)]).float().view(2, -1)
