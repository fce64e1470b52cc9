"""Training images a second on one worker with one core and on two with a core each, and what checkpoints take.

    python benchmarks/scaling.py MODEL DATA.yaml [KEY=VALUE ...]

Both jobs distil the same cut model with the same global batch. The first epoch, which fills caches, is not counted.
Checkpoints are timed by themselves, copying and writing together, though a job writes them in the background.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from yoloprune.cli import MET, MISSED
from yoloprune.results import Result
from yoloprune.store import at
from yoloprune.training import checkpoints


def measure(words: list[str], workers: int, output: Path) -> dict[str, float]:
    cores = sorted(os.sched_getaffinity(0))[:workers]
    command = [sys.executable, "-m", "yoloprune", "run", *words, f"num_workers={workers}", f"output={output}"]
    job = subprocess.Popen(command, stdout=sys.stderr, preexec_fn=lambda: os.sched_setaffinity(0, cores))
    kept = output.with_suffix(".checkpoints")
    kept.mkdir()
    while job.poll() is None:  # The stage removes its checkpoints as it ends.
        if not any(kept.iterdir()) and (found := next(output.glob(".yoloprune/distill-*/checkpoints/try-*"), None)):
            (kept / found.name).hardlink_to(found)
        time.sleep(0.5)
    if job.returncode not in (MET, MISSED):
        raise SystemExit("The job failed.")
    result = Result.load((output / "result.json").read_bytes(), "result.json")
    epochs = next(stage for stage in result.stages if stage.stage == "distill").history[1:]
    checkpoint, began = checkpoints.latest(at(kept)), time.monotonic()
    checkpoints.copied([checkpoint.learner, checkpoint.kept])
    checkpoints.save(at(kept), checkpoint)
    return {
        "images_per_second": round(statistics.median(epoch.images_per_second for epoch in epochs), 1),
        "checkpoint_share": round((time.monotonic() - began) / statistics.median(epoch.seconds for epoch in epochs), 4),
    }


if __name__ == "__main__":
    model, data, *more = sys.argv[1:]
    words = [f"model={model}", f"data={data}", "device=cpu", "sparsify.epochs=0", "distill.epochs=3", *more]
    with tempfile.TemporaryDirectory() as folder:
        one, two = (measure(words, workers, Path(folder, str(workers))) for workers in (1, 2))
    print(json.dumps({"one": one, "two": two, "gain": round(two["images_per_second"] / one["images_per_second"], 2)}))
