"""Several processes that share a cache fetch one split. A relay before the real S3 server counts their requests."""

import multiprocessing
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.dataset.samples import picture, plain, put, read, zipped
from tests.store.outage import unreliable
from yoloprune.dataset import copies
from yoloprune.store import at

CONTENTS = plain() | {f"images/train/{side}.jpg": picture(size=(side, side)) for side in range(20, 28)}
KEYS = sorted(key for key in CONTENTS if key.startswith("images/train/"))
WORKERS = 3
fork = multiprocessing.get_context("fork")


@pytest.fixture
def relay(s3_server, monkeypatch):
    with unreliable(s3_server, monkeypatch) as started:
        yield started


@pytest.fixture(params=["folder", "zip"])
def split(request, s3, relay, monkeypatch, tmp_path):
    """In several parts, and not in the cache."""
    if request.param == "zip":
        (data := at(s3) / "pets.zip").write(zipped(CONTENTS))
    else:
        data = put(at(s3), CONTENTS)
    train = read(data).train
    monkeypatch.setenv("YOLOPRUNE_CACHE", str(tmp_path))
    monkeypatch.setattr(copies, "PART_IMAGES", 3)
    return train


def worker(split, keys=KEYS, ready=lambda: None):
    def fetch():
        ready()
        assert [Path(path).read_bytes() for path in split.fetch()] == [CONTENTS[key] for key in keys]

    process = fork.Process(target=fetch, daemon=True)
    process.start()
    return process


def succeeds(process):
    process.join(60)
    process.kill()
    return process.exitcode == 0


@pytest.mark.parametrize("step", [1, WORKERS], ids=["all images each", "a share each"])
def test_workers_download_each_object_once_between_them(split, relay, step):
    asked, together = [], fork.Barrier(WORKERS)
    # Slow answers, so that no worker is done before the others begin.
    relay.fault = lambda _, path: asked.append(path) or time.sleep(0.3)
    shares = [slice(rank % step, None, step) for rank in range(WORKERS)]
    workers = [worker(split.take(range(len(split))[share]), KEYS[share], together.wait) for share in shares]

    assert [succeeds(process) for process in workers] == [True] * WORKERS
    files = [split.archive] if split.archive else split.images
    assert Counter(asked) == {file.uri.removeprefix("s3:/"): 1 for file in files}


@pytest.fixture
def holder(split, relay):
    """A worker whose first download never ends."""
    stalls, stalled = ["stall"], threading.Event()

    def fault(*_):
        try:
            return stalls.pop()
        except IndexError:
            return None
        finally:
            stalled.set()

    relay.fault = fault
    process = worker(split)
    assert stalled.wait(60)
    yield process
    process.kill()
    process.join()


def test_a_killed_worker_holds_up_no_other(split, holder):
    other = worker(split)
    holder.kill()
    assert succeeds(other)


def test_a_worker_that_hangs_is_not_waited_for_without_end(split, holder, monkeypatch):
    monkeypatch.setattr(copies, "WAIT_SECONDS", 0.1)
    assert succeeds(worker(split)) and holder.is_alive()
