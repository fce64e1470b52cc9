import onnx
import pytest
import torch

from tests.formats.samples import MODEL
from tests.models import noise
from tests.yolo.tasks import tiny
from yoloprune.runtime import open_onnx
from yoloprune.yolo import architecture
from yoloprune.yolo.export import to_onnx


def test_a_model_under_a_tenth_of_a_megabyte_is_exported():
    content = to_onnx(architecture.build(MODEL, "small.yaml"), 32, 17)
    onnx.checker.check_model(content)
    assert len(content) < 100_000


@pytest.mark.parametrize("scale", [1, 1000], ids=["usual", "logits that would overflow"])
def test_boxes_decoded_without_a_softmax_are_those_of_ultralytics(scale):
    model = tiny("Detect").eval()
    for branch in model.model[-1].cv2:
        branch[-1].bias.data = scale * torch.randn(len(branch[-1].bias), generator=torch.Generator().manual_seed(0))
    image = noise(1)
    content = to_onnx(model, image.shape[-1], 17)
    assert "Softmax" not in {node.op_type for node in onnx.load_from_string(content).graph.node}
    (found,) = open_onnx({"model.onnx": content}, 1)(image.numpy())
    torch.testing.assert_close(torch.from_numpy(found), model(image)[0], atol=1e-3, rtol=1e-4)
