"""Time and peak memory of a job, through prepare and to its first training step, for datasets of growing size.

    python benchmarks/large_dataset.py 20000 200000

The images are the demo's shapes at 96 pixels, repeated as hard links, and a tenth of them validate. So they come from
the page cache: this measures what each image costs beside its bytes. Each size runs in a new process, and its memory is
that process's peak, without its data loaders. The default model is a YAML, which has no baseline to measure. Pass a
checkpoint of `yoloprune demo` as --model to include that.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import resource
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from yoloprune import demo, runner
from yoloprune.recipe import Recipe, is_yaml
from yoloprune.store import at

ORIGINALS = 200


class FirstStep(Exception):
    pass


class Watch:
    """An observer that notes when each activity ends, and stops the job after one training step."""

    def __init__(self) -> None:
        self.began = self.last = time.monotonic()
        self.activity = "finding the model, listing and hashing"
        self.seconds: dict[str, float] = {}
        self.peaks: dict[str, int] = {}
        self.marks: dict[str, float] = {}

    def planned(self, steps, output) -> None:
        pass

    def progressed(self, progress) -> None:
        now = time.monotonic()
        self.seconds[self.activity] = self.seconds.get(self.activity, 0) + now - self.last
        self.peaks[self.activity] = peak_mib()
        self.activity, self.last = f"{progress.stage}: {progress.activity}", now
        if progress.activity == "training" and progress.done:
            self.mark("first_step")
            raise FirstStep

    def finished(self, result, reused) -> None:
        self.mark(result.stage)

    def mark(self, name: str) -> None:
        self.marks[f"{name}_seconds"] = round(time.monotonic() - self.began, 1)
        self.marks[f"{name}_peak_mib"] = peak_mib()


def peak_mib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def generate(scratch: Path, images: int) -> Path:
    originals, folder = scratch / "originals", scratch / "dataset"
    description = demo.write_shapes(at(originals), train=ORIGINALS, val=0)
    for kind in ("images", "labels"):
        files = sorted((originals / kind / "train").iterdir())
        for split, count in {"train": images - images // 10, "val": images // 10}.items():
            (folder / kind / split).mkdir(parents=True)
            for number in range(count):
                original = files[number % ORIGINALS]
                (folder / kind / split / f"{number:07}{original.suffix}").hardlink_to(original)
    return Path(shutil.copy(str(description), folder))


def measure(model: str, data: str, scratch: Path) -> dict:
    os.environ["YOLOPRUNE_CACHE"] = str(scratch / "cache")
    training = {"train": {"epochs": 1}} if is_yaml(model) else {}
    recipe = Recipe(model=model, data=data, output=str(scratch / "output"), imgsz=demo.SIZE, batch=16, **training)
    watch = Watch()
    with contextlib.suppress(FirstStep):
        runner.run(recipe, [watch])
    return watch.marks | {"seconds": {activity: round(seconds, 1) for activity, seconds in watch.seconds.items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", type=int, nargs="*", default=[20_000, 200_000])
    parser.add_argument("--model", default="yolov8n.yaml")
    parser.add_argument("--zip", action="store_true", help="give the job a zip of the dataset")
    options = parser.parse_args()
    for images in options.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            description = generate(Path(scratch), images)
            folder = str(description.parent)
            data = shutil.make_archive(folder, "zip", folder) if options.zip else str(description)
            with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
                measured = process.submit(measure, options.model, data, Path(scratch)).result()
        print(json.dumps({"images": images} | measured), flush=True)


if __name__ == "__main__":
    main()
