"""The records that jobs store. All are JSON, and each stored one carries its format version."""

import json
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict

from yoloprune.errors import Damaged, Refused
from yoloprune.recipe import Format, Section

StageName = Literal["prepare", "train", "sparsify", "prune", "distill", "export"]
TaskName = Literal["detect", "segment", "pose", "obb", "classify"]
DEAD_GAMMA = 1e-3
# What `Accuracy.map` holds, and so what the gates judge.
METRICS: dict[TaskName, str] = {
    "detect": "mAP50-95",
    "segment": "mask mAP50-95",
    "pose": "pose mAP50-95",
    "obb": "OBB mAP50-95",
    "classify": "top-1 accuracy",
}


def _damaged(source: str) -> Damaged:
    return Damaged(f"{source} is damaged, or yoloprune did not write it. Remove it, and run the job again.")


def check_format(found: Any, known: int, source: str) -> None:
    if not isinstance(found, int):
        raise _damaged(source)
    if found > known:
        raise Refused(f"{source} has format {found}, and this yoloprune reads up to {known}. Upgrade yoloprune.")


class Value(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Record(Value):
    """A value that is stored as a file of its own."""

    FORMAT: ClassVar[int] = 1
    format: int = FORMAT

    def dump(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    @classmethod
    def load(cls, content: bytes, source: str) -> Self:
        try:
            values = json.loads(content)
            check_format(values.get("format"), cls.FORMAT, source)
            return cls.model_validate(values)
        except (ValueError, AttributeError, RecursionError):
            raise _damaged(source) from None


class Accuracy(Value):
    """By the protocol of `yolo val`, from 0 to 1."""

    precision: float
    recall: float
    map50: float | None
    """Null for a classifier."""
    map: float
    """The task's own metric: mAP50-95 of boxes, masks, poses or oriented boxes, or top-1 accuracy."""
    per_class: list[float | None]
    """That metric by class id; null for a class with no validation labels."""
    box_map: float | None = None
    """mAP50-95 of the boxes of a segment or pose model."""


class Cost(Value):
    flops: int
    """Twice the multiply-adds of convolutions and attention, for one image."""
    params: int
    file_bytes: int


class Sparsity(Value):
    """Shares of the prunable gammas that are under `DEAD_GAMMA` in magnitude."""

    overall: float
    sections: dict[Section, float]
    layers: dict[str, float]
    quantiles: dict[str, float]
    """Magnitude of gamma at the quantiles 0.1, 0.5, 0.9 and 1."""


class Histogram(Value):
    """Magnitudes of the prunable gammas, in bins of equal width from 0 to `top`. The last bin also holds any above."""

    top: float
    before: list[int]
    after: list[int]


class Epoch(Value):
    number: int
    """Counted from 1."""
    losses: dict[str, float]
    accuracy: Accuracy
    sparsity: Sparsity | None = None
    images_per_second: float
    seconds: float


class Width(Value):
    """Output channels of one convolution. One that went with its bottleneck has none after."""

    layer: str
    section: Section
    before: int
    after: int


class Latency(Value):
    """Milliseconds for one image."""

    median: float
    p10: float
    p90: float


class Timing(Value):
    """An export against the original in the same format, run in turns."""

    latency: Latency
    original_latency: Latency
    runtime: str
    """The runtime with its version, the precision that it computed in, batch, image size and threads."""
    machine: str

    @property
    def speedup(self) -> float:
        return self.original_latency.median / self.latency.median


class Exported(Value):
    name: str
    """The file or folder at the top of the output."""
    format: Format
    int8: bool = False
    title: str
    files: list[str]
    """Relative to the output: `name` itself, or the files in that folder."""
    file_bytes: int
    original_file_bytes: int | None = None
    precision: str | None = None
    """Of the floating-point work of the runtime that scored and timed it."""
    accuracy: Accuracy | None = None
    """In the format's own runtime, on square images."""
    timing: Timing | None = None
    unverified: str | None = None
    """Why it could not be run. It then has neither accuracy nor timing."""


class Box(Value):
    """A detection, in shares of the image's width and height. A classifier's covers the whole image."""

    x1: float
    y1: float
    x2: float
    y2: float
    confidence: float
    class_id: int
    outline: list[tuple[float, float]] = []
    """The mask's outline, or the corners of an oriented box."""
    keypoints: list[tuple[float, float]] = []
    """Those that the model takes to be visible."""


class Sample(Value):
    jpeg_base64: str
    width: int
    height: int
    teacher: list[Box]
    student: list[Box]


class Samples(Record):
    """Detections on a few validation images, for the report."""

    images: list[Sample]


class Setup(Value):
    """What `prepare` settles for all later stages."""

    task: TaskName = "detect"
    names: list[str]
    imgsz: int
    batch: int
    train_images: int
    val_images: int
    notes: list[str] = []
    """How the dataset was read, and what in it was skipped."""


class Findings(Value):
    """What a stage measured. Each fills in the fields that apply to it."""

    accuracy: Accuracy | None = None
    """Of the model that the stage hands on."""
    cost: Cost | None = None
    warnings: list[str] = []
    setup: Setup | None = None
    history: list[Epoch] = []
    kept_epoch: int | None = None
    """The epoch whose weights were handed on; 0 means those that training began with."""
    sparsity: Sparsity | None = None
    gammas: Histogram | None = None
    widths: list[Width] = []
    bottlenecks: list[str] = []
    """Those that were removed whole."""
    deepest: float | None = None
    """The smallest share of the original's FLOPs that prune could have reached."""
    exports: list[Exported] = []
    square_accuracy: Accuracy | None = None
    """In PyTorch, on the square images that exports take. `yolo val` pads to rectangles, so its figure differs."""


class StageResult(Findings, Record):
    """Written after a stage's files. A stage that has one is done."""

    stage: StageName
    key: str
    parent: str | None = None
    """The key of the stage whose model this one was given."""
    basis: str | None = None
    """The `folder` of the result whose model this stage was given, unless that is prepare's."""
    round: int = 0
    """From 1 in a search for the smallest model; else 0."""
    folder: str
    """Where the stage's files lie, relative to the work prefix."""
    device: str
    seconds: float


class Progress(Record):
    """Where a running stage stands."""

    stage: StageName
    round: int = 0
    """From 1 in a search for the smallest model; else 0."""
    activity: str
    """In words for the user, such as `scoring channels`."""
    done: int = 0
    total: int = 0
    """0 if the activity has no known length."""
    seconds_left: float | None = None
    epoch: int = 0
    """The epoch in progress, from 1; 0 outside training."""
    epochs: int = 0
    resumed_after: int = 0
    """The epochs that this attempt took from a checkpoint."""
    losses: dict[str, float] = {}
    images_per_second: float | None = None
    history: list[Epoch] = []
    """The finished epochs, without sparsity by layer."""
    warnings: list[str] = []
    updated: float = 0.0
    """Unix time."""


class Outcome(Record):
    """Why a worker raised. An attempt that ends without one lost its machine."""

    kind: Literal["refused", "failed", "transient"]
    message: str


class Claim(Record):
    """Marks an output as belonging to one job."""

    key: str


class Inputs(Value):
    """SHA-256 of the model's bytes, and of the dataset's classes and manifest."""

    model: str
    dataset: str


class Figures(Value):
    """One model as users compare it."""

    cost: Cost
    accuracy: Accuracy
    onnx_bytes: int
    latency: Latency
    """In the deployment runtime."""


class Round(Value):
    """Where one round of `target.smallest` ended."""

    number: int
    cost: Cost
    accuracy: Accuracy
    passed: bool
    chosen: bool


class Result(Record):
    """A finished job: `result.json`, and what `compress` returns."""

    key: str
    output: str
    misses: list[str]
    """The targets that were missed, in words. Empty on success."""
    setup: Setup
    before: Figures
    after: Figures
    speedup: float
    """Measured: the original's median latency over the result's."""
    runtime: str
    """The deployment runtime, in which `speedup` was measured: that of the first export that could run."""
    machine: str
    exports: list[Exported]
    on_device: str | None = None
    """A command that is left to run on the device, beside the delivered files."""
    recipe: dict[str, Any]
    inputs: Inputs
    versions: dict[str, str]
    stages: list[StageResult]
    """All that ran, in order."""
    rounds: list[Round] = []

    @property
    def met(self) -> bool:
        return not self.misses

    @property
    def files(self) -> list[str]:
        """Every file of the output, relative to it, with the result's own last."""
        exported = (file for export in self.exports for file in export.files)
        return ["model.pt", *exported, "report.html", "result.json"]

    @property
    def deployment(self) -> Exported:
        return next(export for export in self.exports if export.timing)

    @property
    def metric(self) -> str:
        return METRICS[self.setup.task]

    @property
    def lineage(self) -> list[StageResult]:
        """The stages that the delivered model went through, from prepare to export."""
        return lineage_of(self.stages, self.stages[-1].key)

    @property
    def map_drop(self) -> float:
        return self.before.accuracy.map - self.after.accuracy.map


def baseline_of(results: Sequence[StageResult]) -> StageResult:
    """The stage whose model is the teacher, and against which loss and gain are counted."""
    return [result for result in results if result.stage in ("prepare", "train")][-1]


def lineage_of(results: Sequence[StageResult], last: str) -> list[StageResult]:
    """The stages that the model of the stage with the key `last` went through, from prepare to that one."""
    by_key = {result.key: result for result in results}
    lineage = [by_key[last]]
    while lineage[0].stage != "prepare":
        # prepare's own key changes with the target, while later stages are reused.
        lineage.insert(0, by_key.get(lineage[0].parent or "", results[0]))
    return lineage


def map_of(findings: Findings) -> float:
    """mAP50-95, or 0 for a model that could not be scored on this dataset."""
    return findings.accuracy.map if findings.accuracy else 0.0
