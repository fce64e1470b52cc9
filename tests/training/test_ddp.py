"""Two workers against one, with BatchNorm frozen."""

import pytest
import torch

from tests.training import two_workers
from yoloprune.compute import Compute

ALONE = Compute(torch.device("cpu"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("two")


@pytest.fixture(scope="module")
def ranks(tiny_job, folder):
    two_workers.stopped_midway(tiny_job, folder / "long", ALONE)
    pieces = ["plain", "with_muon", "tight", "one_bad_batch", "diverging", "long", "stopped_midway"]
    return two_workers.on_two_workers(tiny_job, folder, "cpu", pieces)


def assert_as_alone(found, alone):
    torch.testing.assert_close(found[0]["weights"], found[1]["weights"], atol=0, rtol=0)
    torch.testing.assert_close(found[0]["weights"], alone["weights"], atol=1e-5, rtol=0)
    assert found[0]["losses"] == found[1]["losses"] == pytest.approx(alone["losses"], rel=1e-3)


def test_two_workers_take_the_same_steps_and_measure_the_same_as_one(ranks, tiny_job, tmp_path):
    first, second = (found["plain"] for found in ranks)
    alone = two_workers.plain(tiny_job, tmp_path, ALONE)
    assert_as_alone([first, second], alone)
    assert (alone["weights"]["model.4.conv.weight"] - alone["start"]["model.4.conv.weight"]).abs().max() > 2e-4
    torch.testing.assert_close(first["scores"], alone["scores"], atol=0, rtol=0.02)
    assert first["accuracy"] == second["accuracy"] == pytest.approx(alone["accuracy"], abs=1e-4)


def test_muon_keeps_the_workers_weights_identical(ranks):
    first, second = (found["with_muon"]["weights"] for found in ranks)
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert not torch.equal(first["model.4.conv.weight"], ranks[0]["plain"]["start"]["model.4.conv.weight"])


@pytest.mark.parametrize(
    ("piece", "said"), [("tight", "micro-batches of 1"), ("one_bad_batch", "1 of 4"), ("diverging", "went back")]
)
def test_a_fault_on_one_worker_is_met_by_both(ranks, tiny_job, tmp_path, piece, said):
    first, second = (found[piece] for found in ranks)
    assert_as_alone([first, second], getattr(two_workers, piece)(tiny_job, tmp_path, ALONE))
    assert said in first["warnings"][-1] and first["warnings"] == second["warnings"]


def test_the_middle_of_an_epoch_is_resumed_with_another_worker_count(ranks, tiny_job, folder, tmp_path):
    whole = two_workers.long(tiny_job, tmp_path, ALONE)
    one_then_two = [found["long"] for found in ranks]
    two_then_one = two_workers.long(tiny_job, folder / "stopped_midway", ALONE)
    assert_as_alone(one_then_two, whole)
    assert_as_alone([two_then_one] * 2, whole)
    assert one_then_two[0]["begun"] == two_then_one["begun"] == 0
