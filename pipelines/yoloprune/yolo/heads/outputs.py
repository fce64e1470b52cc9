"""Running a model up to its heads' raw outputs, and decoding them."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Classify, Conv, Detect, Segment
from ultralytics.nn.modules.block import Proto26
from ultralytics.utils.torch_utils import fuse_conv_and_bn

from yoloprune.compute import Compute
from yoloprune.yolo.anatomy import Model
from yoloprune.yolo.hooks import watching

Head = dict[str, Tensor]


@dataclass(frozen=True)
class Outputs:
    heads: list[Head]
    """One head's outputs, or the one-to-many head's and then the one-to-one head's, under Ultralytics' names.

    `boxes`, `scores`, `mask_coefficient`, `kpts`, `kpts_sigma` and `angle` are image, value, anchor. `proto` and
    `semantic` are maps. A classifier has only `scores`: image, class.
    """
    features: list[Tensor]
    """What the head reads at each level."""
    hidden: list[Tensor]
    """What the first head's last layers read: at each level for the boxes, and then at each for the classes."""

    def stock(self, number: int = 0) -> dict[str, Any]:
        """One head's outputs as Ultralytics' losses and decoders take them."""
        head = self.heads[number]
        # Ultralytics makes its anchors in the type of `feats`, and bf16 cannot count past 256 in halves.
        return head | {"feats": [head["scores"].new_empty(0, 0, *level.shape[2:]) for level in self.features]}


def run(model: Model, images: Tensor, compute: Compute) -> Outputs:
    """The raw outputs in float32, with those that only training uses, in whichever mode the model is.

    As in Ultralytics, the one-to-one head passes no gradient to the shared layers while the model trains.
    """
    head = model.model[-1]
    hidden: dict[str, Tensor] = {}
    with compute.autocast(), watching(ends := _last_layers(head), hidden.setdefault, inputs=True):
        features = _features(model, images)
        if isinstance(head, Classify):
            with _mode(head, training=True):  # Its own flag only decides whether it takes the softmax.
                heads = [{"scores": head(features[0] if len(features) == 1 else features)}]
        else:
            heads = _dense_heads(head, features)
    heads = [{name: value.float() for name, value in one.items()} for one in heads]
    return Outputs(heads, features, [hidden[name] for name in ends])


def predict(model: Model, images: Tensor, compute: Compute) -> tuple[Tensor, ...]:
    """What an export gives. For a classifier, probabilities: image, class.

    Otherwise image, value, anchor, where the values are a box, the classes' scores and then mask coefficients,
    keypoints or an angle. A segmenter's prototypes follow.
    """
    outputs = run(model, images, compute)
    first = outputs.heads[0]
    if isinstance(model.model[-1], Classify):
        return (first["scores"].softmax(1),)
    decoded = decode(model.model[-1], outputs, 0)
    return (decoded, first["proto"]) if "proto" in first else (decoded,)


def decode(head: Detect, outputs: Outputs, number: int) -> Tensor:
    """Boxes are centre and size, in pixels, provided that `head` belongs to a `frozen_copy`."""
    head.shape = None  # Its cached anchors may be float16, from the checkpoint.
    return head._inference(outputs.stock(number))


@torch.no_grad()
def frozen_copy(model: Model, compute: Compute) -> Model:
    """A copy for inference only, with BatchNorm folded in and weights already in the working precision.

    Unlike `fuse()`, it keeps both heads, and every block under its name.
    """
    folded = copy.deepcopy(model).eval()
    for block in folded.modules():
        if type(block).forward is Conv.forward and isinstance(
            getattr(block, "bn", None), nn.modules.batchnorm._NormBase
        ):
            block.conv = fuse_conv_and_bn(block.conv, block.bn)
            del block.bn
            block.forward = block.forward_fuse
    head = folded.model[-1]
    if isinstance(head, Detect):
        head.end2end = head.xyxy = False
    compute.place(folded).requires_grad_(False)
    for name, layer in folded.named_modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and ".dfl." not in name:  # Decoding is always in float32.
            layer.to(compute.dtype)
    return folded


def teacher_copy(model: Model, compute: Compute) -> Model:
    """A `frozen_copy` without the semantic branch, which only serves the loss on labels."""
    folded = frozen_copy(model, compute)
    if isinstance(proto := getattr(folded.model[-1], "proto", None), Proto26):
        proto.fuse()
    return folded


def _features(model: Model, images: Tensor) -> list[Tensor]:
    """Runs every layer but the last, and returns that one's inputs."""
    *layers, head = model.model
    kept: list[Any] = []
    last = images

    def inputs(sources: int | list[int]) -> Any:
        return (
            [inputs(one) for one in sources] if isinstance(sources, list) else last if sources == -1 else kept[sources]
        )

    for layer in layers:
        last = layer(inputs(layer.f))
        kept.append(last if layer.i in model.save else None)
    return inputs(head.f if isinstance(head.f, list) else [head.f])


def _last_layers(head: nn.Module) -> dict[str, nn.Module]:
    branches = [*head.cv2, *head.cv3] if isinstance(head, Detect) else []
    return {str(number): branch[-1] for number, branch in enumerate(branches)}


def _dense_heads(head: Detect, features: list[Tensor]) -> list[Head]:
    shared = Tensor.detach if head.training else lambda tensor: tensor
    branches = [(head.one2many, features)]
    if getattr(head, "one2one_cv2", None) is not None:
        branches.append((head.one2one, [shared(level) for level in features]))
    # Here the flag only decides whether YOLO26 gives its keypoints' spread, which a fused model has lost.
    with _mode(head, training=all(part is not None for parts, _ in branches for part in parts.values())):
        heads = [head.forward_head(given, **parts) for parts, given in branches]
    for one in heads:
        del one["feats"]
    if isinstance(head, Segment):
        heads[0] |= _prototypes(head.proto, features)
        for other in heads[1:]:
            other["proto"] = shared(heads[0]["proto"])
    return heads


def _prototypes(proto: nn.Module, features: list[Tensor]) -> Head:
    if not isinstance(proto, Proto26):
        return {"proto": proto(features[0])}
    with _mode(proto, training=proto.semseg is not None):  # Its own flag only decides whether that branch runs.
        made = proto(features)
    return dict(zip(("proto", "semantic"), made, strict=True)) if isinstance(made, tuple) else {"proto": made}


@contextlib.contextmanager
def _mode(module: nn.Module, *, training: bool) -> Iterator[None]:
    """Sets the module's own flag, and not its children's."""
    before, module.training = module.training, training
    try:
        yield
    finally:
        module.training = before
