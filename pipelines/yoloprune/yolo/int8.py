"""INT8 for ONNX Runtime: convolutions only, with a scale for each output channel."""

import contextlib
import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from torch import Tensor


class _Reader(CalibrationDataReader):
    def __init__(self, name: str, images: Iterable[Tensor]) -> None:
        self._feeds = ({name: (image[None] / 255).numpy()} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantize_onnx(content: bytes, images: Iterable[Tensor]) -> bytes:
    model = onnx.load_from_string(content)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        # The quantiser warns through the root logger, which would give itself a handler for good.
        logging.root.addHandler(mute := logging.NullHandler())
        stack.callback(logging.root.removeHandler, mute)
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(content)
        quantize_static(
            source,
            target,
            _Reader(model.graph.input[0].name, images),
            per_channel=True,
            activation_type=QuantType.QUInt8,
            op_types_to_quantize=["Conv"],
            nodes_to_exclude=_decoding(model.graph),
        )
        return target.read_bytes()


def _decoding(graph: onnx.GraphProto) -> list[str]:
    """The last convolution of each branch and all after it. There boxes in pixels and scores would share one scale."""
    feeding: set[str] = set()
    names = []
    for node in reversed(graph.node):
        inner = not feeding.isdisjoint(node.output)
        if inner or node.op_type in ("Conv", "Gemm"):
            feeding.update(node.input)
        if not inner:
            names.append(node.name)
    return names
