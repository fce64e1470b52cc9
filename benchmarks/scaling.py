"""Training images a second on one worker with one core and on two with a core each, and what checkpoints take.

    python benchmarks/scaling.py MODEL DATA.yaml [KEY=VALUE ...]

All jobs distil the same cut model. Two workers first share the lone worker's batch, and then each have one as large.
The first epoch, which fills caches, is not counted.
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

BATCH = 16


def measure(words: list[str], workers: int, batch: int, output: Path) -> dict[str, float]:
    cores = sorted(os.sched_getaffinity(0))[:workers]
    own = [f"num_workers={workers}", f"batch={batch}", f"output={output}"]
    command = [sys.executable, "-m", "yoloprune", "run", *words, *own]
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
    alone = None
    with tempfile.TemporaryDirectory() as folder:
        for workers, batch in ((1, BATCH), (2, BATCH), (2, 2 * BATCH)):
            found = measure(words, workers, batch, Path(folder, f"{workers}-{batch}"))
            alone = alone or found["images_per_second"]
            gain = round(found["images_per_second"] / alone, 2)
            print(json.dumps({"workers": workers, "batch": batch, "gain": gain} | found), flush=True)
