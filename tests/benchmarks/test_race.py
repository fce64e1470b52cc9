"""The race's peer and its arithmetic. Nothing here is timed."""

from types import SimpleNamespace

import pytest
import torch

from benchmarks.race import lamp
from benchmarks.race.field import LOSSES, contestants, epochs_for
from benchmarks.race.record import Entry
from benchmarks.race.verdict import verdict
from tests.models import untrained
from yoloprune.pruning.cost import count_flops


def entry(kind, variant, val, test, seconds=0, keep=0.1, **more):
    return Entry(kind=kind, variant=variant, keep=keep, flops_kept=keep, val=val, test=test, seconds=seconds, **more)


@torch.no_grad()
@pytest.mark.parametrize("number", [2, 10])
def test_the_peers_rewrite_of_a_split_block_computes_the_same(number):
    block = untrained("yolo11n.yaml").model[number].eval()
    features = torch.randn(1, block.cv1.conv.in_channels, 8, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(lamp.TwoEntries(block)(features), block(features))


def test_the_peer_gets_nearly_all_the_flops_that_it_may_keep():
    model = untrained("yolov8n.yaml")
    assert 0.23 < count_flops(lamp.cut(model, 0.25, 64), 64) / count_flops(model, 64) <= 0.25


def test_contestants_are_chosen_on_val_and_judged_on_test():
    entries = [
        entry("original", "", 50, 49, keep=1),
        entry("trained_on", "", 51, 52),
        entry("peer", "slow", 41, 40, 900),
        entry("peer", "slow", 43, 42, 1100, seed=1),
        entry("peer", "lucky on test", 40, 45, 500),
        entry("peer", "another goal", 48, 48, 500, keep=0.25),
        entry("yoloprune", "level on val alone", 43, 40, 50),
        entry("yoloprune", "quick", 44, 43, 200),
        entry("yoloprune", "long", 48, 47, 950),
        entry("yoloprune", "too long", 49, 49, 1001),
    ]
    found = verdict(entries, 0.1)
    assert (found.reference, found.peer, found.peer_runs, found.peer_loss) == (52, "slow", 2, 11)
    assert (found.quickest, found.time_share, found.best, found.loss) == ("quick", 0.2, "long", 5)
    assert verdict(entries[:6], 0.1).time_share is None and verdict(entries, 0.5) is None


def test_epochs_are_scaled_to_the_time_that_the_other_stages_leave():
    stages, epochs = {"sparsify": 100, "distill": 400}, {"sparsify": 4, "distill": 20}
    default = entry("yoloprune", "default", 0, 0, 550, epoch_seconds=stages, epochs=epochs)
    assert epochs_for(300, default, ["sparsify", "distill"]) == {"sparsify.epochs": 2, "distill.epochs": 10}
    assert epochs_for(550, default, ["distill"]) == {"sparsify.epochs": 0, "distill.epochs": 25}
    assert epochs_for(110, default, ["distill"], fixed=30) == {"sparsify.epochs": 0, "distill.epochs": 4}


def test_the_peer_distils_at_its_better_rate_and_the_ablations_get_the_time_of_the_whole_recipe():
    def by_ultralytics(_, keep, **settings):
        return {"val": {0.002: 40, 0.005: 45}.get(settings["lr0"], 0), "seconds": 500, "settings": settings}

    def by_yoloprune(_, settings):
        counts = (
            {"sparsify": 0, "distill": 0} if settings.get("preset") == "oneshot" else {"sparsify": 8, "distill": 80}
        )
        counts = {stage: settings.get(f"{stage}.epochs", count) for stage, count in counts.items()}
        pace = 10 if any(settings.get(f"distill.{loss}", 1) for loss in LOSSES) else 5
        spent = {stage: pace * count for stage, count in counts.items()}
        return {"val": 0, "seconds": 20 + sum(spent.values()), "epochs": counts, "epoch_seconds": spent}

    track = SimpleNamespace(unpruned=lambda _: {"val": 50}, by_ultralytics=by_ultralytics, by_yoloprune=by_yoloprune)
    done = {}
    for one in contestants(track, done, [0.1], [0.002, 0.005], [0]):
        done[one.name] = entry(one.kind, one.variant, test=0, keep=one.keep, **one.run(one.name))
    assert [name for name in done if "distilled" in name] == ["peer-10-lr0.005-distilled"]
    seconds = {entry.variant: entry.seconds for entry in done.values()}
    assert 100 < seconds["quarter-time"] <= 125 and 450 < seconds["peer-time"] <= 500
    assert seconds["no-teacher"] < seconds["no-teacher-longer"] == seconds["no-sparsify"] == seconds["peer-time"]
