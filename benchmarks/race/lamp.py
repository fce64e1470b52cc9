"""The peer's cut: Torch-Pruning's global LAMP, with the rewrite of split blocks that its YOLO example needs."""

import copy

import torch
import torch_pruning as tp
from torch import Tensor, nn
from ultralytics.nn.modules import C2PSA, DFL, C2f, Conv, Detect
from ultralytics.nn.modules.block import Attention

from yoloprune.pruning.cost import count_flops
from yoloprune.yolo.anatomy import Model

STEP = 8
MOST_CUT = 0.9  # Of one layer, as in yoloprune.
BISECTIONS = 8


class TwoEntries(nn.Module):
    """A C2f or C2PSA whose first convolution is two, since Torch-Pruning cannot follow channels through a split."""

    def __init__(self, block: C2f | C2PSA) -> None:
        super().__init__()
        self.left, self.right = (_without(block.cv1, range(start, start + block.c)) for start in (block.c, 0))
        self.m, self.cv2, self.keeps_each = block.m, block.cv2, isinstance(block, C2f)
        self.f, self.i, self.type = block.f, block.i, block.type

    def forward(self, features: Tensor) -> Tensor:
        parts = [self.left(features), self.right(features)]
        if self.keeps_each:
            parts.extend(bottleneck(parts[-1]) for bottleneck in self.m)
        else:
            parts[1] = self.m(parts[1])
        return self.cv2(torch.cat(parts, 1))


def _without(block: Conv, channels: range) -> Conv:
    half = copy.deepcopy(block)
    tp.prune_conv_out_channels(half.conv, list(channels))
    tp.prune_batchnorm_out_channels(half.bn, list(channels))
    return half


def cut(original: Model, keep_flops: float, imgsz: int) -> Model:
    """The largest cut model that is at or under the goal."""
    whole = copy.deepcopy(original).eval().requires_grad_()
    for number, block in enumerate(whole.model):
        if isinstance(block, C2f | C2PSA):
            whole.model[number] = TwoEntries(block).eval()
    goal, low, high, best = keep_flops * count_flops(original, imgsz), 0.0, 1.0, None
    for _ in range(BISECTIONS):
        ratio = (low + high) / 2
        small = _at_ratio(whole, ratio)
        if count_flops(small, imgsz) <= goal:
            best, high = small, ratio
        else:
            low = ratio
    if best is None:
        raise SystemExit(f"LAMP cannot cut this model to {keep_flops:.0%} of its FLOPs.")
    return best


def _at_ratio(whole: Model, ratio: float) -> Model:
    model = copy.deepcopy(whole)
    head = model.model[-1]
    assert isinstance(head, Detect)
    # The head is pruned too, but for its outputs.
    outputs = [branch[-1] for branches in head.children() if isinstance(branches, nn.ModuleList) for branch in branches]
    tp.pruner.BasePruner(
        model,
        torch.zeros(1, 3, 64, 64),
        importance=tp.importance.LAMPImportance(),
        global_pruning=True,
        pruning_ratio=ratio,
        max_pruning_ratio=MOST_CUT,
        round_to=STEP,
        ignored_layers=outputs + [part for part in model.modules() if isinstance(part, DFL | Attention)],
    ).step()
    head.shape = None
    return model
