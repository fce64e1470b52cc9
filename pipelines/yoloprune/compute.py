"""The device, precision and fellow workers of one process."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import joblib
import torch
import torch.distributed as dist
from torch import Tensor, nn

from yoloprune.errors import Refused

M = TypeVar("M", bound=nn.Module)
T = TypeVar("T")
Batch = dict[str, Any]
LABELS = ("batch_idx", "cls", "bboxes", "masks", "sem_masks", "keypoints")


def cores() -> int:
    """This worker's share of the cores that affinity and container limits leave to the process."""
    return max(1, joblib.cpu_count(only_physical_cores=True) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


@dataclass(frozen=True)
class Compute:
    device: torch.device
    dtype: torch.dtype = torch.float32
    """The type of mixed precision; float32 means none."""
    rank: int = 0
    world: int = 1

    @classmethod
    def start(cls, device: str, amp: bool) -> "Compute":
        """Chooses the device and precision, sets torch's threads, and joins the process group if there is one."""
        torch.set_num_threads(cores())
        if device == "cuda" and not torch.cuda.is_available():
            raise Refused("device=cuda, but torch sees no GPU. Check the driver and torch's build, or use device=cpu.")
        if device != "cpu" and torch.cuda.is_available():
            place = torch.device("cuda", torch.cuda.current_device())
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            low = torch.bfloat16 if native else torch.float16
        else:
            # Emulated bf16 is several times slower than float32.
            place = torch.device("cpu")
            low = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
        team = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        return cls(place, low if amp else torch.float32, *team)

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> torch.autocast:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed, cache_enabled=False)

    def place(self, module: M) -> M:
        return module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def pixels(self, images: Tensor) -> Tensor:
        """Bytes to a model's input. The bytes travel, which is a quarter of the traffic."""
        return images.to(self.device, non_blocking=True).contiguous(memory_format=torch.channels_last) / 255

    def load(self, batch: Mapping[str, Any]) -> Batch:
        labels = {key: batch[key].to(self.device, non_blocking=True) for key in LABELS if key in batch}
        return {"img": self.pixels(batch["img"]), **labels}

    def total(self, values: Tensor) -> Tensor:
        """Sums over all workers, in place."""
        if self.world > 1:
            dist.all_reduce(values)
        return values

    def gather(self, value: T) -> list[T]:
        """Every worker's value, in order of rank."""
        values = [value] * self.world
        if self.world > 1:
            dist.all_gather_object(values, value)
        return values
