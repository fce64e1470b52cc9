"""What training minimises: the loss on the labels and, given a teacher, the distance from it."""

import functools
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from yoloprune.compute import Batch, Compute
from yoloprune.recipe import Distill
from yoloprune.training.graphs import captured
from yoloprune.training.teacher import Teacher
from yoloprune.yolo import heads
from yoloprune.yolo.anatomy import Model, blank_images, largest_stride

BACKGROUND = 0.01  # What an anchor without an object weighs in the feature loss; a certain object weighs 1.


class Adapter(nn.Module):
    """Predicts the teacher's standardised features at one level from the student's."""

    mean: Tensor
    spread: Tensor

    def __init__(self, student_width: int, teacher_width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(student_width, teacher_width)
        self.register_buffer("mean", torch.zeros(teacher_width))
        self.register_buffer("spread", torch.ones(()))

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        """The mean squared error at each place. Both are image, place, channel."""
        return (self.linear(student).float() - (teacher - self.mean) / self.spread).square().mean(2)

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
        teacher: Teacher | None = None,
        weights: Distill | None = None,
        first_epochs: int = 0,
    ) -> None:
        """`first_epochs` is the length of the run if it is the heads' first training, and 0 for fine-tuning."""
        super().__init__()
        self.student = compute.place(student)
        self.adapters = nn.ModuleList()
        self._compute, self._label_loss = compute, heads.LabelLoss(student)
        self._weights, self._first_epochs = weights or Distill(), first_epochs
        self.teacher = teacher
        self.release()
        self.start_epoch(0)
        if teacher is not None and self._weights.features:
            levels = self._levels(blank_images(student, largest_stride(student)))
            self.adapters.extend(Adapter(mine.shape[2], theirs.shape[2]) for mine, theirs, _ in levels)
            self.adapters.to(compute.device)

    def start_epoch(self, epoch: int) -> None:
        """Weighs two heads as Ultralytics does in this epoch. Fine-tuning goes on where its training ends."""
        last = self._first_epochs - 1
        self._shares = self._label_loss.shares(epoch / max(last, 1) if self._first_epochs else 1.0)

    def capture(self, like: Tensor) -> None:
        """From here on, runs both models from CUDA graphs, on batches of this one shape."""
        self._run: Callable[[Tensor], heads.Outputs] = captured(self.student, like, self._compute)
        if self.teacher:
            self.teacher.capture(like)

    def release(self) -> None:
        """From here on, runs both models kernel by kernel."""
        self._run = functools.partial(heads.run, self.student, compute=self._compute)
        if self.teacher:
            self.teacher.release()

    @torch.no_grad()
    def fit_adapters(self, batches: Iterable[Batch]) -> None:
        if not self.adapters:
            return
        seen = [self._levels(self._compute.pixels(batch["img"])) for batch in batches]
        for adapter, *level in zip(self.adapters, *seen, strict=True):
            assert isinstance(adapter, Adapter)
            adapter.fit(*(torch.cat(parts).flatten(0, 1) for parts in zip(*level, strict=True)))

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
        mine = self._run(batch["img"])
        terms = self._label_loss.terms(mine, batch)
        if self.teacher is None:
            return terms
        lesson = self.teacher.lesson(batch)
        terms += heads.teacher_terms(mine, lesson, self.teacher.model, self._weights)
        if self.adapters:
            own, taught, weights = zip(*_paired(mine, lesson), strict=True)
            with self._compute.autocast():
                errors = [a(s, t) for a, s, t in zip(self.adapters, own, taught, strict=True)]
            weight = torch.cat(weights, 1)
            total = self._weights.features * (torch.cat(errors, 1) * weight).sum()
            # It counts with the first head, whose losses are the only others that reach the shared layers.
            terms.append(heads.Term("teacher_features", total, weight.sum()))
        return terms

    @torch.no_grad()
    def _levels(self, images: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        assert self.teacher is not None
        return _paired(heads.run(self.student.eval(), images, self._compute), self.teacher.lesson({"img": images}))


def _paired(mine: heads.Outputs, lesson: heads.Lesson) -> list[tuple[Tensor, Tensor, Tensor]]:
    """For each level, at the lesson's places: the student's features, the teacher's, and the weight of each place."""
    return [
        (heads.features_at(own, level.places), level.features, level.sure + BACKGROUND)
        for own, level in zip(mine.features, lesson.levels, strict=True)
    ]


@torch.no_grad()
def _tally(terms: list[heads.Term]) -> Tensor:
    return torch.stack([*(term.count for term in terms), *(term.total for term in terms)]).float().view(2, -1)
