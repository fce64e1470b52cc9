"""Time and peak memory of the prune stage on a large model, with 80 classes, at 640 px.

    python -m benchmarks.large_model yolov8x.yaml

The weights are random and the images are the demo's shapes, so only the cost means anything. There are enough images
to fill the refit's memory. Scoring takes fewer than on a real dataset, which saves time and no memory.
"""

import argparse
import json
import tempfile

from benchmarks.large_dataset import Watch, peak_mib
from yoloprune import demo, plan
from yoloprune.compute import Compute
from yoloprune.progress import Reporter
from yoloprune.pruning.repair import recalibrate
from yoloprune.recipe import Recipe
from yoloprune.sources import read_sources
from yoloprune.stages import prune
from yoloprune.stages.context import Context
from yoloprune.stages.execution import execute
from yoloprune.store import at
from yoloprune.workspace import MODEL_FILE, Workspace
from yoloprune.yolo import checkpoint

CLASSES = 80


def measure(model: str, imgsz: int, images: int, amp: bool, scratch: str) -> dict:
    data = demo.write_shapes(at(scratch) / "shapes", train=images, val=4, size=imgsz)
    splits = {"train": "images/train", "val": "images/val"}
    data.write(json.dumps(splits | {"names": [f"class {number}" for number in range(CLASSES)]}).encode())
    recipe = Recipe(model=model, data=str(data), imgsz=imgsz, preset="oneshot", train={"epochs": 1})
    sources, workspace, watch = read_sources(recipe), Workspace(at(scratch) / "work"), Watch()
    first, _, cut, _ = plan.steps(recipe, sources.inputs)
    execute(plan.task(recipe, first, []), workspace, "auto", Reporter("prepare", watch.progressed), sources)

    prepared, reporter = workspace.result(first), Reporter("prune", watch.progressed)
    context = Context(recipe, workspace, cut, recipe.target.goal, [prepared], Compute.start("auto", amp), reporter)
    _enliven(context)
    prune.run(context)
    each = {activity: [round(seconds, 1), watch.peaks[activity]] for activity, seconds in watch.seconds.items()}
    return {"peak_mib": peak_mib(), "seconds_and_peak_mib": each}


def _enliven(context: Context) -> None:
    """In place of training. With fresh statistics the signal fades out, and arithmetic on such numbers is slow."""
    model = context.model(context.previous)
    batch = next(context.bench.calibration(model, 2, shared=False, activity="measuring BatchNorm"))
    recalibrate(model, [batch], context.compute)
    context.workspace.file(context.previous, MODEL_FILE).write(checkpoint.dump(model))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--images", type=int, default=16, help="each is used up to four times")
    parser.add_argument("--amp", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(vars(options) | measure(**vars(options), scratch=folder)))
