"""Training and scoring by Ultralytics' own code, on all cores."""

import time
from pathlib import Path
from typing import Any

import torch
from ultralytics import YOLO
from ultralytics.utils import USER_CONFIG_DIR

from yoloprune.compute import cores
from yoloprune.yolo.anatomy import Model

(USER_CONFIG_DIR / "Arial.ttf").touch()  # Or it would be downloaded.


def fine_tune(
    source: YOLO, model: Model, folder: Path, began: float, **settings: Any
) -> tuple[Path, list[tuple[float, float]]]:
    """The best epoch's file, and after each epoch the seconds since `began` and the mAP on val."""
    usual = {
        "model": source.ckpt_path,
        "project": str(folder),
        "name": "train",
        "exist_ok": True,
        "optimizer": "AdamW",
        "nbs": settings["batch"],  # A step after every batch. By default there is one for every 64 images.
        "cos_lr": True,
        "warmup_epochs": 1,
        "warmup_bias_lr": 0.0,
        "amp": "bf16" if torch.cuda.is_available() else False,  # It refuses mixed precision on a CPU.
        "cache": "ram",
        "workers": min(12, cores()),
        "deterministic": False,
        "plots": False,
    }
    trainer = source.task_map[source.task]["trainer"](overrides=usual | settings)
    trainer.model = model  # Given a file, the trainer would grow the model back to its full width.
    curve: list[tuple[float, float]] = []
    trainer.add_callback("on_pretrain_routine_start", _use_all_cores)
    trainer.add_callback("on_train_epoch_start", _use_all_cores)
    trainer.add_callback("on_model_save", lambda _: curve.append((time.time() - began, float(trainer.fitness))))
    trainer.train()
    return trainer.best, curve


def score(weights: Path, data: Path, split: str, imgsz: int, folder: Path) -> float:
    model = YOLO(weights)
    model.add_callback("on_val_start", _use_all_cores)
    found = model.val(data=str(data), split=split, imgsz=imgsz, project=str(folder), plots=False, verbose=False)
    return float(found.box.map)


def _use_all_cores(_: object) -> None:
    torch.set_num_threads(cores())  # Left alone, it would use one core fewer.
