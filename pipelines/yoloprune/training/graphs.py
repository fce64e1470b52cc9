"""Replaying a model's kernels from CUDA graphs. Launching them one by one takes longer than a GPU needs to run them."""

import copy
import gc
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from yoloprune.compute import Compute
from yoloprune.yolo import heads
from yoloprune.yolo.anatomy import Model


class _Plain(nn.Module):
    """A graph takes and gives only tensors, in plain containers."""

    def __init__(self, model: Model, compute: Compute) -> None:
        super().__init__()
        self.model, self._compute = model, compute

    def forward(self, images: Tensor) -> tuple[list[dict[str, Tensor]], list[Tensor], list[Tensor]]:
        outputs = heads.run(self.model, images, self._compute)
        return outputs.heads, outputs.features, outputs.hidden


def captured(model: Model, like: Tensor, compute: Compute) -> Callable[[Tensor], heads.Outputs]:
    """`heads.run`, with its backward pass, for batches shaped `like` this one and the model's present mode.

    Each call overwrites the outputs of the call before.
    """
    # Capturing runs the model a few times, which must not count towards BatchNorm's statistics.
    statistics = copy.deepcopy(dict(model.named_buffers()))
    gc.collect()  # Freeing an older graph in the middle of a capture would break it.
    # The graph's gradients are made on a side stream, which is as it should be.
    warnings.filterwarnings("ignore", "The AccumulateGrad node's stream does not match")
    replay: Any = torch.cuda.make_graphed_callables(_Plain(model, compute), (like.clone(),), allow_unused_input=True)
    model.load_state_dict(statistics, strict=False)
    return lambda images: heads.Outputs(*replay(images))
