"""What a stage is given, and what it gives back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from yoloprune.compute import Batch, Compute
from yoloprune.dataset.index import Index, Split
from yoloprune.plan import Step
from yoloprune.progress import Reporter
from yoloprune.pruning.cost import count_flops, count_params
from yoloprune.recipe import Goal, Recipe
from yoloprune.results import Accuracy, Cost, Findings, Setup, StageResult, baseline_of
from yoloprune.workspace import INDEX_FILE, MODEL_FILE, Workspace
from yoloprune.yolo import checkpoint
from yoloprune.yolo.anatomy import Model
from yoloprune.yolo.data import Images, shuffled
from yoloprune.yolo.validation import predictor, validate

CALIBRATION_BYTES = 2 * 16 * 320 * 320  # Of one channel of a batch, which bounds the memory that its gradients take.


@dataclass(frozen=True)
class Product:
    findings: Findings
    files: Mapping[str, bytes]
    resumed_seconds: float = 0.0


@dataclass(frozen=True)
class Bench:
    """The dataset, at the job's image size, on this worker's device."""

    index: Index
    setup: Setup
    recipe: Recipe
    compute: Compute
    reporter: Reporter

    @property
    def exact(self) -> Compute:
        """Figures that users compare with `yolo val` are measured in float32, as there."""
        return replace(self.compute, dtype=torch.float32)

    def images(
        self, split: Split, model: Model, *, augment: bool = False, rect: bool = False, cache: bool = False
    ) -> Images:
        share = len(split) / (len(self.index.train) + len(self.index.val))
        cache_bytes = int(self.recipe.cache_gb * 2**30 * share) if cache else 0
        imgsz, flip_idx, warn = self.setup.imgsz, self.index.flip_idx, self.reporter.warn
        return Images(
            split, model, imgsz, augment=augment, rect=rect, cache_bytes=cache_bytes, flip_idx=flip_idx, warn=warn
        )

    def calibration(self, model: Model, count: int, *, shared: bool, activity: str) -> Iterator[Batch]:
        """Batches of about `count` training images, the same on every call. If `shared`, only this worker's part."""
        seed, train = self.recipe.seed, self.index.train
        chosen = train.take(draw[0] for draw in shuffled(len(train), min(count, len(train)), seed, 0)[0])
        size = max(1, min(16, len(chosen), CALIBRATION_BYTES // (self.compute.dtype.itemsize * self.setup.imgsz**2)))
        # A small dataset is gone through again, with other augmentation.
        passes = min(4, count // len(chosen))
        draws = [batch for epoch in range(passes) for batch in shuffled(len(chosen), size, seed, epoch)]
        draws = draws[self.compute.rank :: self.compute.world] if shared else draws
        advance = self.reporter.start(activity)
        for done, batch in enumerate(self.images(chosen, model, augment=True).batches(draws, self.compute), 1):
            yield batch
            advance(done, len(draws))

    def accuracy(self, model: Model, split: Split | None = None, activity: str = "validating") -> Accuracy:
        images = self.images(split or self.index.val, model, rect=True)
        return validate(predictor(model, self.exact), images, self.compute, self.reporter.start(activity))

    def store(self, model: Model) -> tuple[Model, bytes, Cost]:
        """The model's file, and the model as it loads from that file, which is the one to score."""
        content = checkpoint.dump(model)
        stored = self.compute.place(checkpoint.load(content, "The model just saved"))
        flops = count_flops(stored, self.setup.imgsz)
        return stored, content, Cost(flops=flops, params=count_params(stored), file_bytes=len(content))


@dataclass(frozen=True)
class Context:
    """A stage after `prepare`, with the results of those before it."""

    recipe: Recipe
    workspace: Workspace
    step: Step
    goal: Goal
    earlier: list[StageResult]
    compute: Compute
    reporter: Reporter

    @cached_property
    def bench(self) -> Bench:
        prepared = self.earlier[0]
        assert prepared.setup is not None
        file = self.workspace.file(prepared, INDEX_FILE)
        return Bench(Index.load(file.read(), str(file)), prepared.setup, self.recipe, self.compute, self.reporter)

    @property
    def previous(self) -> StageResult:
        return self.earlier[-1]

    @property
    def baseline(self) -> StageResult:
        return baseline_of(self.earlier)

    def model(self, result: StageResult) -> Model:
        file = self.workspace.file(result, MODEL_FILE)
        return self.compute.place(checkpoint.load(file.read(), str(file)))
