import pytest
import torch

from tests.models import untrained
from yoloprune.compute import Compute
from yoloprune.pruning import gammas
from yoloprune.pruning.allocation import Ranking
from yoloprune.pruning.groups import find_families, prunable
from yoloprune.training import learner as learning
from yoloprune.training.objective import Objective
from yoloprune.training.penalty import Soft, Steered, Uniform
from yoloprune.training.schedule import MOMENTUM, Schedule, default_epochs, default_rate, haste
from yoloprune.yolo.anatomy import layers


@pytest.mark.parametrize("steps", [1, 30, 2000])
def test_a_steered_penalty_zeroes_the_chosen_channels_in_any_number_of_steps(steps):
    model = untrained("yolov8n.yaml")
    families = [family for family in find_families(model) if family.layers == ["model.3"]]
    norm = layers(model)["model.3"].norm
    norm.weight[0] = -9
    before = norm.weight.clone(), norm.bias.clone()
    penalty = Steered(model, prunable(families), Schedule(1, steps, 16, "adamw", 1e-3, 0), 0.05)
    penalty.steer({families[0].groups[0]: torch.arange(16)})
    path = []
    for step in range(steps):
        penalty.step(step)
        path.append(float(norm.weight[0]))

    for now, then in zip((norm.weight, norm.bias), before, strict=True):
        assert not now[:16].any() and torch.equal(now[16:], then[16:])
    assert path == sorted(path)
    if steps > 1:
        assert -9 < path[0] < -8.8, "it starts gently"


def test_the_uniform_penalty_shortens_the_filters_of_a_layer_with_no_batchnorm():
    model = untrained("yolov8n-convnextv2.yaml")
    masks = gammas.prunable_masks(model, find_families(model))
    layer = next(layer for name, layer in layers(model).items() if name in masks and layer.norm is None)
    before = layer.gamma
    Uniform(model, masks, Schedule(1, 1, 16, "sgd", 1, 0), float(before.median()) * (1 - MOMENTUM), 0).step(0)
    torch.testing.assert_close(layer.gamma, (before - before.median()).clamp(min=0))


def softly(model):
    group = next(family.groups[0] for family in find_families(model) if family.layers == ["model.3"])
    ranking, schedule = Ranking.by_score(group, torch.arange(group.size)), Schedule(1, 100, 16, "adamw", 1e-3, 0)
    mask = Soft(model, [group], schedule, 0)
    mask.steer({group: ranking.first(16)}, {group: ranking})
    return mask, layers(model)["model.3"].norm


def test_a_softly_masked_channel_that_keeps_growing_comes_back_in_place_of_the_weakest():
    model = untrained("yolov8n.yaml")
    mask, norm = softly(model)
    before, masked = norm.weight.clone(), []
    for step in range(100):
        norm.weight[3] += 4e-3 * (30 <= step < 40)  # As the optimizer would, once the mask has closed.
        mask.step(step)
        masked.append(norm.weight[3] == 0)

    assert any(masked) and float(norm.weight[3]) == pytest.approx(float(before[3]) + 0.04, abs=1e-5)
    assert (norm.weight == 0).nonzero().flatten().tolist() == [number for number in range(17) if number != 3]
    assert torch.equal(norm.bias == 0, norm.weight == 0)
    torch.testing.assert_close(norm.weight[17:], before[17:])


def test_a_soft_mask_resumes_where_it_stopped():
    (first, norm), (second, resumed) = softly(untrained("yolov8n.yaml")), softly(untrained("yolov8n.yaml"))
    for step in range(100):
        if step == 20:
            second.load_state_dict(first.state_dict())
            resumed.load_state_dict(norm.state_dict())
        for mask, own in [(first, norm), (second, resumed)][: 1 + (step >= 20)]:
            own.weight += 2e-3 * torch.randn(64, generator=torch.Generator().manual_seed(step))
            mask.step(step)
    assert torch.equal(resumed.weight, norm.weight) and int((norm.weight == 0).sum()) == 16


@pytest.mark.parametrize(("dtype", "clip"), [(torch.float32, 1e9), (torch.float32, 1e-3), (torch.bfloat16, 10)])
def test_gamma_moves_by_the_same_step_whatever_the_precision_or_clipping(bench, trained, monkeypatch, dtype, clip):
    monkeypatch.setattr(learning, "MAX_GRADIENT_NORM", clip)
    compute, schedule = Compute(torch.device("cpu"), dtype), Schedule(1, 10, 16, "sgd", 1e-9, 0)
    masks = gammas.prunable_masks(trained, find_families(trained))
    before = gammas.joined(gammas.magnitudes(trained, masks).values())
    learner = learning.Learner(
        Objective(trained, compute), schedule, compute, Uniform(trained, masks, schedule, 1e6, 0)
    )
    learner.start_epoch(0)
    learner.step([next(bench.calibration(trained, 16, shared=False, activity=""))], 0)
    moved = before - gammas.joined(gammas.magnitudes(trained, masks).values())
    torch.testing.assert_close(moved, torch.full_like(moved, 1e-3 / (1 - MOMENTUM)), atol=1e-6, rtol=0)


@pytest.mark.parametrize(("steps_per_epoch", "epochs"), [(6250, 4), (100, 4), (31, 13), (2, 40)])
def test_small_datasets_get_more_epochs(steps_per_epoch, epochs):
    assert default_epochs(4, 400, steps_per_epoch) == epochs


@pytest.mark.parametrize(("steps", "factor"), [(5000, 1), (900, 1), (400, 1.5), (225, 2), (1, 2)])
def test_a_run_with_too_few_steps_gets_up_to_twice_the_rate(steps, factor):
    assert haste(steps, 900) == pytest.approx(factor)


def test_the_default_rate_rises_with_the_share_of_accuracy_that_is_lost():
    rates = [default_rate("muon", score, 0.5) for score in (0.6, 0.5, 0.45, 0.25, 0)]
    assert 0 < rates[0] == rates[1] < rates[2] < rates[3] < rates[4] == default_rate("muon", 0, 0)
    assert default_rate("muon", 0.09, 0.1) == rates[2]
