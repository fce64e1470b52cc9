"""Exports through Ultralytics' exporter, so that they carry the metadata with which Ultralytics loads them."""

import contextlib
import copy
import os
import tempfile
from collections.abc import Iterable, Iterator
from io import StringIO
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from ultralytics.engine.exporter import Exporter
from ultralytics.nn.modules import DFL
from ultralytics.utils.callbacks import get_default_callbacks

from yoloprune.formats import Kind
from yoloprune.recipe import Export
from yoloprune.yolo import int8, rknn
from yoloprune.yolo.anatomy import Model, task_of
from yoloprune.yolo.quiet import silenced


class _Exporter(Exporter):
    def __init__(self, arguments: dict[str, Any], calibration: Iterable[Tensor]) -> None:
        super().__init__(overrides={"batch": 1, "device": "cpu", **arguments})
        self.callbacks = get_default_callbacks()  # Drops analytics, which are on if the caller imported first.
        self._calibration = calibration

    def get_int8_calibration_dataloader(self, prefix: str = "") -> Iterable[Tensor]:
        """The stock loader would download a dataset, or write caches beside the user's labels."""
        return self._calibration


class _Distances(nn.Module):
    """Ultralytics' DFL without a Softmax, which ONNX Runtime works out for one side of one box at a time.

    No cut makes that part smaller, so it would take up to a quarter of a pruned model's time.
    """

    def __init__(self, stock: DFL) -> None:
        super().__init__()
        self.values = nn.Parameter(stock.conv.weight.detach().view(1, -1), requires_grad=False)

    def forward(self, logits: Tensor) -> Tensor:
        logits = logits.view(-1, self.values.shape[1], logits.shape[2])
        odds = (logits - logits.amax(1, keepdim=True)).exp()
        return (self.values @ odds / (torch.ones_like(self.values) @ odds)).view(-1, 4, logits.shape[2])


def to_onnx(model: Model, imgsz: int, opset: int) -> bytes:
    """One image of a fixed size, in float32, with BatchNorm folded in."""
    if type(stock := getattr(model.model[-1], "dfl", None)) is DFL:
        model = copy.deepcopy(model)
        model.model[-1].dfl = _Distances(stock)
    return _stock_onnx(model, imgsz, opset)


def _stock_onnx(model: Model, imgsz: int, opset: int) -> bytes:
    with _written(model, {"format": "onnx", "imgsz": imgsz, "opset": opset}) as path:
        return path.read_bytes()


def export(
    model: Model, imgsz: int, kind: Kind, settings: Export, calibration: Iterable[Tensor] = ()
) -> dict[str, bytes]:
    """The export's files, by their paths in the output. `calibration` holds uint8 images for INT8."""
    if kind.format == "onnx":
        content = to_onnx(model, imgsz, settings.opset)
        return {kind.name: int8.quantize_onnx(content, calibration) if kind.int8 else content}
    if kind.format == "rknn":
        files = rknn.convert(_stock_onnx(model, imgsz, min(settings.opset, rknn.NEWEST_OPSET)), settings.chip)
        return {f"{kind.name}/{name}": content for name, content in files.items()}
    arguments: dict[str, Any] = {"format": kind.format, "imgsz": imgsz}
    if kind.int8:
        arguments |= {"quantize": 8, "data": "the training images"}
    if kind.format == "tensorrt":
        arguments |= {"quantize": 16, "opset": settings.opset, "device": torch.cuda.current_device()}
    with _written(model, arguments, calibration) as path:
        if path.is_file():
            return {kind.name: path.read_bytes()}
        # pnnx leaves a test script that names the temporary folder.
        files = {file.name: file.read_bytes() for file in path.iterdir() if file.is_file() and file.suffix != ".py"}
        return {f"{kind.name}/{name}": files[name] for name in sorted(files)}


@contextlib.contextmanager
def _written(model: Model, arguments: dict[str, Any], calibration: Iterable[Tensor] = ()) -> Iterator[Path]:
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        exported = copy.deepcopy(model).cpu().to(memory_format=torch.contiguous_format)
        exported.pt_path, exported.task = str(Path(folder, "model.pt")), task_of(model)
        try:
            with (
                silenced(),
                contextlib.nullcontext() if arguments["format"] == "onnx" else _contained(folder),
                # The exporter takes anything under 0.1 MB for corrupt, and a deep cut can be smaller.
                patch("ultralytics.engine.exporter.file_size", return_value=1.0),
            ):
                written = _Exporter(arguments, calibration)(model=exported)
        finally:
            torch.set_num_threads(threads)  # The exporter sets its own count, from the host's cores.
        yield Path(written)


@contextlib.contextmanager
def _contained(folder: str) -> Iterator[None]:
    """The converters log from native code, and that for NCNN writes and deletes `debug.*` in the working directory."""
    with Path(os.devnull).open("w") as nowhere, contextlib.chdir(folder), contextlib.redirect_stdout(StringIO()):
        kept = {number: os.dup(number) for number in (1, 2)}
        try:
            for number in kept:
                os.dup2(nowhere.fileno(), number)
            yield
        finally:
            for number, original in kept.items():
                os.dup2(original, number)
                os.close(original)
