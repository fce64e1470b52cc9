"""The recipe: every setting of a job, declared once."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

Section = Literal["backbone", "neck", "head"]
Criterion = Literal["fisher", "gamma", "l1", "l2", "taylor", "lamp"]
Optimizer = Literal["muon", "adamw", "sgd"]
Format = Literal["onnx", "openvino", "ncnn", "tensorrt", "rknn"]
Profile = Literal["cpu", "gpu", "jetson", "rk3588", "mobile"]
SECTIONS: tuple[Section, ...] = ("backbone", "neck", "head")
GOALS = ("keep_flops", "keep_params", "speedup", "smallest")


def _share(value: Any) -> Any:
    """Takes `50%` for 0.5. A bare 50 is refused, because by the same habit 1 could mean all or 1%."""
    try:
        if isinstance(value, str) and value.rstrip().endswith("%"):
            return float(value.rstrip().removesuffix("%")) / 100
        number = float(value)
    except (TypeError, ValueError):
        return value
    if 1 < number < 100:
        raise ValueError(f"shares and mAP run from 0 to 1: write {number / 100:g} or {number:g}%")
    return number


def _map_points(value: Any) -> Any:
    if (share := _share(value)) == 1 and "%" not in str(value):
        raise ValueError("mAP runs from 0 to 1: write 0.01 or 1% for one point, or 99% for no limit")
    return share


def _device(value: Any) -> Any:
    name = str(value).lower()
    if name in ("0", "cuda:0", "gpu"):
        return "cuda"
    if name.removeprefix("cuda:").strip("[]' ")[:1].isdigit():
        raise ValueError(
            "write device=cuda, choose the cards with CUDA_VISIBLE_DEVICES and their count with num_workers"
        )
    return name


def _names(value: Any) -> Any:
    items = value if isinstance(value, list | tuple) else str(value).strip("[]").split(",")
    return [name for item in items if (name := str(item).strip("'\" "))]


def _formats(value: Any) -> Any:
    """`engine` is Ultralytics' word for TensorRT."""
    given = ["tensorrt" if name.lower() == "engine" else name.lower() for name in _names(value)]
    return list(dict.fromkeys([*given, "onnx"]))


Share = Annotated[float, BeforeValidator(_share), Field(ge=0, le=1)]
Kept = Annotated[float, BeforeValidator(_share), Field(gt=0, lt=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Goal(NamedTuple):
    """What one cut must reach, counted from the original."""

    key: Literal["keep_flops", "keep_params", "speedup"]
    value: float

    @property
    def counted(self) -> "Goal":
        """Where nothing is timed, a speed-up stands for that share of the FLOPs."""
        return Goal("keep_flops", 1 / self.value) if self.key == "speedup" else self


class Target(Settings):
    """How small the model must get, and how much accuracy that may cost. Give at most one of the first four keys."""

    keep_flops: Kept | None = None
    """Share of the original's FLOPs that is kept. The result is at or under it. With no goal at all: 0.5."""
    keep_params: Kept | None = None
    """Share of the original's parameters that is kept. The result is at or under it."""
    speedup: float | None = Field(None, gt=1, le=100)
    """Speed-up over the original, measured in the deployment runtime on the machine that runs the job."""
    smallest: bool = False
    """Search, in rounds, for the model with the fewest FLOPs that is inside `max_map_drop` and `min_map`."""
    rounds: int = Field(4, ge=1, le=12)
    """The budget of `smallest`: at most this many rounds of sparsify, prune and distill."""
    max_map_drop: Annotated[float, BeforeValidator(_map_points), Field(ge=0, lt=1)] = 0.02
    """Largest loss of the task's metric (mAP50-95, or top-1 accuracy) that counts as success; 0.02 is two points."""
    min_map: Share | None = None
    """Lowest value of that metric that counts as success."""
    device: Profile | None = None
    """Where the model will run: `cpu`, `gpu`, `jetson`, `rk3588` or `mobile`. Sets the width step and the formats."""

    @model_validator(mode="after")
    def _one_goal(self) -> Self:
        if len(given := [key for key in GOALS if getattr(self, key)]) > 1:
            raise ValueError(f"give one goal, not {' and '.join(given)}")
        return self

    @property
    def goal(self) -> Goal:
        """For `smallest`, that of the first round."""
        if self.speedup:
            return Goal("speedup", self.speedup)
        return Goal("keep_params", self.keep_params) if self.keep_params else Goal("keep_flops", self.keep_flops or 0.5)


class Train(Settings):
    """Ordinary training before anything else. Its result is the teacher and the baseline."""

    epochs: int = Field(0, ge=0)
    """0 skips the stage. Needed for a model YAML, and for a dataset whose classes differ from the model's."""
    optimizer: Optimizer = "adamw"
    """`adamw`, `muon` for the kernels with AdamW for the rest, or `sgd` with Nesterov momentum."""
    lr: float = Field(2e-3, gt=0)
    """Peak learning rate of the cosine schedule."""


class Sparsify(Settings):
    """Training with an L1 penalty on BatchNorm gamma."""

    epochs: int | None = Field(None, ge=0)
    """0 skips the stage. Unset: 3, or up to 30 on a small dataset, to make 360 steps."""
    optimizer: Optimizer = "muon"
    """`muon` for the kernels with AdamW for the rest, `adamw`, or `sgd` with Nesterov momentum."""
    lr: float | None = Field(None, gt=0)
    """Peak learning rate of the cosine schedule. Unset: it rises with the accuracy that the model has lost."""
    strength: float | None = Field(None, gt=0)
    """One L1 coefficient for all gammas; not with `prune.mode=soft`. Unset: each gets what the goal calls for."""
    headroom: float = Field(1.5, gt=1)
    """The model is first cut and refitted to this many times the goal. Needs `prune.repair=refit` and no `strength`."""
    warmup: Annotated[Share, Field(le=0.5)] = 0.05
    """Share of the steps, at the start, for which the penalty is a tenth as strong. A soft mask has none."""
    teacher: bool = True
    """Also distil from the original, with the weights of the `distill` section."""


class Limits(Settings):
    """The largest share of a layer's channels that may be cut, by section."""

    backbone: Share = 0.9
    """Limit for backbone layers."""
    neck: Share = 0.9
    """Limit for neck layers."""
    head: Share = 0.9
    """Limit for the layers of both head branches."""


class Prune(Settings):
    """Removing channels."""

    criterion: Criterion = "fisher"
    """How channels are ranked: `fisher`, `gamma`, `l1`, `l2`, `taylor` or `lamp`."""
    mode: Literal["hard", "soft"] = "hard"
    """`hard` settles at the start of sparsify which channels go. `soft` only masks them, so they can come back."""
    bottlenecks: bool = True
    """Remove a whole bottleneck where that costs less than narrowing. A section with a lowered `max_cut` keeps them."""
    step: int | None = Field(None, ge=1)
    """Every width that changes becomes a multiple of this. Unset: 16, or 8 for a share near the deepest cut at 16."""
    min_width: int = Field(8, ge=1)
    """No layer is cut below this many channels."""
    max_cut: Limits = Limits()
    """The largest share of a layer's channels that may be cut, by section."""
    protect: Annotated[list[str], BeforeValidator(_names)] = []
    """Layers whose outputs stay whole: numbers or names as `inspect` prints them, with `*` as a wildcard."""
    repair: Literal["refit", "batchnorm", "none"] = "refit"
    """`refit` solves the dense layers again by least squares, `batchnorm` renews statistics, `none` does neither."""


class Distill(Settings):
    """Fine-tuning the pruned model, with the original as a frozen teacher."""

    epochs: int | None = Field(None, ge=0)
    """0 skips the stage. Unset, for each halving of the FLOPs: 10, or up to 100 on small data to make 860 steps."""
    optimizer: Optimizer = "muon"
    """`muon` for the kernels with AdamW for the rest, `adamw`, or `sgd` with Nesterov momentum."""
    lr: float | None = Field(None, gt=0)
    """Peak learning rate of the cosine schedule. Unset: it rises with the accuracy that the model has lost."""
    freeze_epochs: int = Field(0, ge=0)
    """The backbone's weights stay fixed for this many epochs at the start."""
    scores: float = Field(1.0, ge=0)
    """Weight of the loss on the teacher's class scores or logits."""
    boxes: float = Field(1.0, ge=0)
    """Weight of the losses on the teacher's boxes, masks, keypoints and angles."""
    features: float = Field(1.0, ge=0)
    """Weight of the loss on the features that the teacher's head reads, and on those before its last layers."""


class Export(Settings):
    """Writing, scoring and timing the exports."""

    formats: Annotated[list[Format], BeforeValidator(_formats)] = ["onnx"]
    """`onnx` (always), `openvino`, `ncnn`, `tensorrt`, `rknn`. The first that can run is the deployment runtime."""
    int8: bool = False
    """Also write ONNX and OpenVINO in INT8, calibrated on the training images."""
    calibration: int = Field(300, ge=1)
    """At most this many training images calibrate INT8."""
    chip: str = Field("rk3588", pattern="^r[kv][0-9]{4}[a-z]?$")
    """The Rockchip processor that the RKNN file is for."""
    opset: int = Field(17, ge=12, le=20)
    """ONNX operator set."""
    threads: int = Field(1, ge=1)
    """Threads with which both models are timed on a CPU."""


PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "oneshot": {"sparsify": {"epochs": 0}, "distill": {"epochs": 0}},
    "slimming": {
        "sparsify": {"epochs": 80, "optimizer": "sgd", "lr": 0.01, "strength": 2e-3, "warmup": 0.25, "teacher": False},
        "prune": {
            "criterion": "gamma",
            "repair": "none",
            "bottlenecks": False,
            "max_cut": {"backbone": 0.75, "neck": 0.9, "head": 0.25},
        },
        "distill": {"epochs": 50, "optimizer": "sgd", "lr": 0.001, "freeze_epochs": 10},
    },
}
# docs/export.md says where each step comes from.
PROFILES: dict[str, dict[str, Any]] = {
    "cpu": {"prune": {"step": 16, "min_width": 16}, "export": {"formats": ["openvino", "onnx"]}},
    "gpu": {"prune": {"step": 32, "min_width": 32}, "export": {"formats": ["tensorrt", "onnx"]}},
    "jetson": {"prune": {"step": 32, "min_width": 32}, "export": {"formats": ["onnx"]}},
    "rk3588": {"prune": {"step": 16, "min_width": 16}, "export": {"formats": ["rknn", "onnx"]}},
    "mobile": {"prune": {"step": 8, "min_width": 8}, "export": {"formats": ["ncnn", "onnx"]}},
}


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, section by section."""
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both else value
    return merged


def _profile(given: dict[str, Any]) -> dict[str, Any]:
    target = given.get("target")
    return PROFILES.get(str(target.get("device") if isinstance(target, dict) else getattr(target, "device", None)), {})


class Recipe(Settings):
    """One compression job."""

    model: str = Field(min_length=1)
    """A checkpoint or a model YAML: a path, an `s3://` URI, or a stock name such as `yolov8n.pt`."""
    data: str = Field(min_length=1)
    """The dataset's YAML, folder or zip: a path, an `s3://` URI, or a stock name such as `coco128.yaml`."""
    output: str | None = Field(None, min_length=1)
    """A folder or an `s3://` URI. Unset: a folder under `runs/`, named after the model and the job."""
    overwrite: bool = False
    """Replace a different job that `output` holds."""
    preset: Literal["default", "oneshot", "slimming"] = "default"
    """`default`, `oneshot` (no training) or `slimming` (the classic recipe). Any other key overrides it."""
    imgsz: int | None = Field(None, ge=32, le=8192)
    """Image size for training, scoring and export. Unset: the checkpoint's."""
    batch: int | None = Field(None, ge=2)
    """Images in a step, over all workers together. Unset: the checkpoint's, lowered on a small dataset."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the order of images, augmentation and new weights."""
    device: Annotated[Literal["auto", "cpu", "cuda"], BeforeValidator(_device)] = "auto"
    """`cpu`, `cuda`, or `auto` for a GPU where there is one."""
    amp: bool = True
    """Mixed precision, on devices that gain from it."""
    num_workers: int = Field(1, ge=1)
    """Training processes, one for each GPU. More than one runs on Ray Train."""
    ray_address: str | None = None
    """Train on this Ray cluster, not on a local Ray."""
    cache_gb: float = Field(2.0, ge=0)
    """Memory that each worker may spend on decoded images, in GiB."""
    metrics_port: int | None = Field(None, ge=1, le=65535)
    """Serve Prometheus metrics on this port while the job runs."""
    metrics_host: str = "127.0.0.1"
    """The address on which metrics are served."""
    target: Target = Target()
    train: Train = Train()
    sparsify: Sparsify = Sparsify()
    prune: Prune = Prune()
    distill: Distill = Distill()
    export: Export = Export()

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return merge(merge(PRESETS.get(str(given.get("preset")), {}), _profile(given)), given)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.from_yaml and not self.train.epochs:
            raise ValueError(f"{self.model} describes a model with no weights. Add train.epochs=100 to train it first")
        if self.prune.mode == "soft" and self.sparsify.epochs == 0:
            raise ValueError("prune.mode=soft masks channels during sparsify, which is off. Set sparsify.epochs")
        if self.prune.mode == "soft" and self.sparsify.strength:
            raise ValueError("prune.mode=soft uses no L1 penalty, so it takes no sparsify.strength or preset=slimming")
        return self

    @property
    def from_yaml(self) -> bool:
        return is_yaml(self.model)


class Inspection(Settings):
    """What `yoloprune inspect` takes."""

    model: str = Field(min_length=1)
    """A checkpoint or a model YAML: a path, an `s3://` URI, or a stock name such as `yolov8n.yaml`."""
    imgsz: int | None = Field(None, ge=32, le=8192)
    """Image size at which FLOPs are counted. Unset: the checkpoint's."""
    target: Target = Target()
    prune: Prune = Prune()

    @model_validator(mode="before")
    @classmethod
    def _apply_profile(cls, given: Any) -> Any:
        return merge({"prune": _profile(given).get("prune", {})}, given) if isinstance(given, dict) else given
