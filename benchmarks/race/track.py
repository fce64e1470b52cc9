"""Running one contestant, in a process of its own, and scoring what it made by stock `yolo val`."""

import json
import math
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ultralytics import YOLO

from benchmarks.race import stock
from yoloprune.cli import MET, MISSED
from yoloprune.pruning.cost import count_flops
from yoloprune.results import Result, map_of
from yoloprune.yolo.anatomy import largest_stride


@dataclass(frozen=True)
class Track:
    """Each method returns the measured fields of an entry."""

    model: Path
    data: Path
    imgsz: int
    batch: int
    folder: Path

    def unpruned(self, keep: float) -> dict[str, Any]:
        """At the image size whose FLOPs are nearest to this share."""
        stride = largest_stride(YOLO(self.model).model)
        imgsz = max(1, round(self.imgsz * math.sqrt(keep) / stride)) * stride
        return {"settings": {"imgsz": imgsz}} | self._scores(self.model, imgsz)

    def by_ultralytics(self, name: str, keep: float, **settings: Any) -> dict[str, Any]:
        folder = self._fresh(name)
        order = {"model": str(self.model), "data": str(self._copy), "imgsz": self.imgsz, "batch": self.batch}
        order |= settings | {"distill_model": str(self.model) if settings.get("distill_model") else None}
        (folder / "order.json").write_text(json.dumps(order | {"keep_flops": keep, "began": time.time()}))
        seconds = _timed(folder, "benchmarks.race.rival", str(folder / "order.json"))
        curve = json.loads((folder / "curve.json").read_text())
        return {"settings": settings, "seconds": seconds, "curve": _rounded(curve)} | self._scores(folder / "model.pt")

    def by_yoloprune(self, name: str, settings: dict[str, Any]) -> dict[str, Any]:
        folder = self._fresh(name)
        given = {
            "model": self.model,
            "data": self.data,
            "imgsz": self.imgsz,
            "batch": self.batch,
            "output": folder / "job",
        }
        seconds = _timed(folder, "yoloprune", "run", *(f"{key}={value}" for key, value in (given | settings).items()))
        result = Result.load((folder / "job/result.json").read_bytes(), name)
        return {
            "settings": settings,
            "seconds": seconds,
            "curve": _rounded(_curve(result, seconds)),
            "stages": {stage.stage: round(stage.seconds, 1) for stage in result.stages},
            "epochs": {stage.stage: len(stage.history) for stage in result.stages if stage.history},
            "epoch_seconds": {
                stage.stage: round(sum(epoch.seconds for epoch in stage.history), 1)
                for stage in result.stages
                if stage.history
            },
            "speedup": round(result.speedup, 2),
        } | self._scores(folder / "job/model.pt")

    @cached_property
    def _copy(self) -> Path:
        """Of the dataset, since Ultralytics writes beside the labels."""
        copy = shutil.copytree(
            self.data.parent, self.folder / "data", copy_function=shutil.copyfile, dirs_exist_ok=True
        )
        return copy / self.data.name

    def _fresh(self, name: str) -> Path:
        """Empty, because a contestant that resumed would not be timed whole."""
        shutil.rmtree(folder := self.folder / name, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    def _scores(self, weights: Path, imgsz: int | None = None) -> dict[str, float]:
        imgsz = imgsz or self.imgsz
        kept = count_flops(YOLO(weights).model, imgsz) / count_flops(YOLO(self.model).model, self.imgsz)
        found = {
            split: stock.score(weights, self._copy, split, imgsz, self.folder / "val") for split in ("val", "test")
        }
        return {split: round(100 * score, 2) for split, score in found.items()} | {"flops_kept": round(kept, 4)}


def _timed(folder: Path, module: str, *words: str) -> float:
    began = time.monotonic()
    with (folder / "log.txt").open("w") as log:
        status = subprocess.run([sys.executable, "-m", module, *words], stdout=log, stderr=log).returncode
    if status not in (MET, MISSED):
        raise SystemExit(f"{folder.name} failed. See {log.name}.")
    return round(time.monotonic() - began, 1)


def _curve(result: Result, seconds: float) -> list[tuple[float, float]]:
    """Counted back from the exit, so that whatever lies outside the stages comes first."""
    now, points = seconds - sum(stage.seconds for stage in result.stages), []
    for stage in result.stages:
        now += stage.seconds
        if stage.stage == "prune":
            points.append((now, map_of(stage)))
        elif stage.stage == "distill":
            for epoch in stage.history:
                points.append((now - sum(later.seconds for later in stage.history[epoch.number :]), epoch.accuracy.map))
    return points


def _rounded(curve: list[tuple[float, float]]) -> list[tuple[float, float]]:
    return [(round(seconds, 1), round(100 * score, 2)) for seconds, score in curve]
