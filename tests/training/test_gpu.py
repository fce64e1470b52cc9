import copy
import dataclasses

import pytest
import torch

from tests.models import bench_of
from tests.training.tiny import model_of
from tests.training.two_workers import on_two_workers
from yoloprune.compute import Compute
from yoloprune.training.objective import Objective

pytestmark = pytest.mark.gpu


def on_gpu(finished, dtype):
    return bench_of(finished, dataclasses.replace(Compute.start("cuda", amp=False), dtype=dtype))


def test_graphs_give_the_losses_and_gradients_of_plain_execution(finished, trained):
    bench = on_gpu(finished, torch.float32)
    plain = Objective(copy.deepcopy(trained).requires_grad_(), bench.compute, trained).train()
    graphed = Objective(copy.deepcopy(trained).requires_grad_(), bench.compute, trained).train()
    graphed.load_state_dict(plain.state_dict())
    batches = [bench.compute.load(batch) for batch in bench.calibration(trained, 32, shared=False, activity="")]
    graphed.capture(batches[0]["img"])
    for batch in batches:
        found = []
        for objective in (plain, graphed):
            objective.zero_grad()
            losses = objective(batch)
            sum(losses.values()).backward()
            found.append((losses, objective.student.model[1].conv.weight.grad, dict(objective.named_buffers())))
        torch.testing.assert_close(*found, atol=2e-3, rtol=2e-2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_mixed_precision_trains_and_resumes(lesson, tiny_job, dtype, optimizer):
    settings = {"compute": on_gpu(tiny_job, dtype).compute, "epochs": 6, "steps_per_epoch": 12, "lr": 1e-4}
    settings["optimizer"] = optimizer
    with pytest.raises(KeyboardInterrupt):
        lesson(**settings).stop_at(13).run()
    resumed = lesson(**settings)
    result = resumed.run()
    assert len(result.history) == 6 and resumed.reporter.warnings == []
    assert resumed.bench.accuracy(result.model).map > 0.05


def test_a_batch_that_exhausts_the_device_is_split(lesson, tiny_job):
    tight = lesson(compute=on_gpu(tiny_job, torch.bfloat16).compute)

    def allocate(_, __, features):
        if features.requires_grad and len(features) > 2:
            features.new_empty(1 << 50)

    tight.stem.register_forward_hook(allocate)
    assert len(tight.run().history) == 3 and "micro-batches of 2" in tight.reporter.warnings[-1]


@pytest.mark.parametrize("piece", ["plain", "tight", "large_batch"], ids=["SyncBatchNorm", "split", "BatchNorm"])
def test_two_ranks_on_gpus_stay_in_step(tiny_job, tmp_path, piece):
    """Over gloo, since NCCL wants a card for each rank."""
    first, second = (found[piece]["weights"] for found in on_two_workers(tiny_job, tmp_path, "cuda", [piece]))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert not torch.equal(first["model.1.conv.weight"].cpu(), model_of(tiny_job).model[1].conv.weight)
