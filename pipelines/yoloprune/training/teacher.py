"""The frozen original, and its lessons on the batches that will come again."""

import functools
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from yoloprune.compute import Batch, Compute
from yoloprune.training.graphs import captured
from yoloprune.yolo import heads
from yoloprune.yolo.anatomy import Model

LEFT_FREE = 0.25  # Of a GPU's memory.


class Teacher:
    """A lesson that there was no room for is worked out again, so `budget` changes the time and never the result."""

    def __init__(self, model: Model, compute: Compute, budget: int = 0) -> None:
        """`budget` is in bytes."""
        self.model, self._compute, self._budget = heads.teacher_copy(model, compute), compute, budget
        self.release()

    def lesson(self, batch: Batch) -> heads.Lesson:
        """A batch is known again by its `draws`."""
        key = batch.get("draws")
        if key in self._kept:
            return self._kept[key]
        lesson = heads.lesson_of(self._run(batch["img"]), self.model)
        if key and lesson.size <= self._room and not self._crowded():
            self._kept[key] = lesson
            self._room -= lesson.size
        return lesson

    def forget(self) -> None:
        self._kept: dict[Hashable, heads.Lesson] = {}
        self._room = self._budget

    def capture(self, like: Tensor) -> None:
        """From here on, runs from a CUDA graph, on batches of this one shape."""
        self._run: Callable[[Tensor], heads.Outputs] = captured(self.model, like, self._compute)

    def release(self) -> None:
        """Frees the lessons, and from here on runs kernel by kernel."""
        self._run = functools.partial(heads.run, self.model, compute=self._compute)
        self.forget()

    def _crowded(self) -> bool:
        if not self._compute.on_gpu:
            return False
        free, total = torch.cuda.mem_get_info(self._compute.device)
        return free < LEFT_FREE * total
