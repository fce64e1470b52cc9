"""Fixed pieces of work for one worker and, when run as a module, for one rank of two."""

import contextlib
import copy
import os
import subprocess
import sys
from pathlib import Path

import torch

from tests.training.tiny import Lesson
from yoloprune.compute import Compute
from yoloprune.pruning import importance
from yoloprune.results import Result
from yoloprune.store import at
from yoloprune.training import loop
from yoloprune.training.local_ray import LOOPBACK

# An odd batch, so that the shards differ in size.
PLAIN = {"optimizer": "sgd", "batch": 7, "epochs": 2, "frozen_epochs": 1, "mosaic_epochs": 1}
LONG = PLAIN | {"steps_per_epoch": 12, "epochs": 1, "frozen_epochs": 0, "lr": 1e-4}


def lesson(job, folder, compute=None, **changes):
    made = Lesson(job, at(folder), compute, **PLAIN | changes)
    # BatchNorm's statistics are the one thing that depends on the shard. Only GPUs share them.
    return made if made.bench.compute.on_gpu else made.freeze_norms()


def outcome(lesson):
    result = lesson.run()
    found = {"weights": result.model.state_dict(), "losses": result.history[-1].losses}
    return found | {"warnings": lesson.reporter.warnings, "begun": lesson.begun}


def plain(job, folder, compute, **changes):
    made = lesson(job, folder, compute, **changes)
    bench, student, group = made.bench, made.student, made.families[1].groups[0]
    shared = lambda: bench.calibration(student, 64, shared=True, activity="")  # noqa: E731
    found = {"accuracy": bench.accuracy(student).map, "start": copy.deepcopy(student.state_dict())}
    found["scores"] = importance.rank(student, [group], "fisher", shared, compute)[group].loss
    return found | outcome(made)


def with_muon(job, folder, compute):
    return outcome(lesson(job, folder, compute, optimizer="muon"))


def large_batch(job, folder, compute):
    return plain(job, folder, compute, batch=16)


def tight(job, folder, compute):
    return outcome(lesson(job, folder, compute).limit_memory(lambda: 1 if compute.rank == 1 else 7))


def one_bad_batch(job, folder, compute):
    return outcome(lesson(job, folder, compute).spoil(lambda number: number == 2 and compute.rank == compute.world - 1))


def diverging(job, folder, compute):
    pending = [2, 3] if compute.rank == compute.world - 1 else []
    return outcome(lesson(job, folder, compute).spoil(lambda number: number in pending and bool(pending.pop(0))))


def long(job, folder, compute):
    return outcome(lesson(job, folder, compute, **LONG))


def stopped_midway(job, folder, compute):
    """One worker's clock alone asks for the checkpoint."""
    usual = loop.CHECKPOINT_SECONDS
    loop.CHECKPOINT_SECONDS = 0 if compute.rank == compute.world - 1 else usual
    with contextlib.suppress(KeyboardInterrupt):
        lesson(job, folder, compute, **LONG).stop_at(11).run()
    loop.CHECKPOINT_SECONDS = usual


def on_two_workers(job, folder, device, pieces):
    """For each rank, what each piece returned. A piece's checkpoints are in the folder of its name."""
    (folder / "result.json").write_bytes(job.dump())
    environment = os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK, "LOCAL_WORLD_SIZE": "2"}
    command = [sys.executable, "-m", "tests.training.two_workers", folder, device]
    ranks = [
        subprocess.Popen([*command, rank, *pieces], env=environment, cwd=Path(__file__).parents[2]) for rank in "01"
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in "01"]


if __name__ == "__main__":
    folder, device, rank, names = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.argv[4:]
    torch.distributed.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    job, team = Result.load((folder / "result.json").read_bytes(), "result"), Compute.start(device, amp=False)
    torch.save({name: globals()[name](job, folder / name, team) for name in names}, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()
