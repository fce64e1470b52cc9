import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models import untrained
from yoloprune.compute import Compute
from yoloprune.training.optimizers import MUON_RATE, Muon, evened, optimizers
from yoloprune.training.schedule import Schedule


def random(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def move_of(weights, gradients):
    kernels = [torch.nn.Parameter(weight.clone()) for weight in weights]
    muon = Muon(kernels, 0.01, torch.float32)
    muon.found_inf = torch.zeros(())
    for kernel, gradient in zip(kernels, gradients, strict=True):
        kernel.grad = gradient
    muon.step()
    return [kernel.detach() - weight for kernel, weight in zip(kernels, weights, strict=True)]


@settings(max_examples=30)
@given(
    rows=st.integers(1, 40), columns=st.integers(1, 40), scale=st.sampled_from([1e-6, 1, 1e6]), seed=st.integers(0, 99)
)
def test_evening_out_keeps_the_singular_vectors_and_brings_their_values_near_one(rows, columns, scale, seed):
    left, _, right = torch.linalg.svd(random(rows, columns, seed=seed), full_matrices=False)
    matrix = left * torch.logspace(0, -2, len(right)) * scale @ right
    inner = left.T @ evened(matrix[None], torch.float32)[0] @ right.T
    assert inner.diagonal().min() > 0.65 and inner.diagonal().max() < 1.25
    torch.testing.assert_close(inner, inner.diagonal().diag(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (32, 8, 1, 1), (8, 4, 1, 5)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_each_kernel_moves_against_its_own_gradient_by_a_share_of_its_own_size(shape, layout):
    weights = [(scale * random(*shape)).contiguous(memory_format=layout) for scale in (0.01, 10)]
    gradients = [random(*shape, seed=1) * 100, random(*shape, seed=2) / 100]
    for weight, gradient, move in zip(weights, gradients, move_of(weights, gradients), strict=True):
        assert float(move.norm() / weight.norm()) == pytest.approx(0.01 * MUON_RATE, rel=0.3)
        assert torch.cosine_similarity(move.flatten(), gradient.flatten(), dim=0) < -0.85


def test_a_kernel_of_zeros_learns_and_one_with_no_gradient_stays():
    zeros = torch.zeros(8, 8, 3, 3)
    learning, frozen, idle = move_of([zeros, zeros + 1, zeros + 1], [random(8, 8, 3, 3), None, zeros])
    assert learning.any() and not frozen.any() and not idle.any()


@pytest.mark.parametrize("name", ["muon", "adamw", "sgd"])
def test_every_weight_has_one_optimizer(name):
    weights = list(untrained("yolo11n.yaml").parameters())
    made = optimizers(weights, Schedule(1, 1, 2, name, 1e-3, 0), Compute(torch.device("cpu")))
    held = [weight for one in made for group in one.param_groups for weight in group["params"]]
    assert sorted(map(id, held)) == sorted(map(id, weights)) and len(made) == 1 + (name == "muon")
