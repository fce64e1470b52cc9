"""A cut with no data behind it, which shows in seconds whether a model can be cut, saved and run."""

from collections.abc import Sequence

import torch

from yoloprune.compute import Compute
from yoloprune.errors import Failed
from yoloprune.pruning.cut import cut
from yoloprune.pruning.goals import Aim, Share, Speedup
from yoloprune.pruning.groups import Family
from yoloprune.pruning.selection import options_by
from yoloprune.recipe import Goal, Recipe
from yoloprune.stages.deployment import Stopwatch
from yoloprune.yolo import checkpoint, heads
from yoloprune.yolo.anatomy import Model, probe


def aim_at(goal: Goal, original: Model, imgsz: int, recipe: Recipe) -> Aim:
    if goal.key == "speedup":
        return Speedup(goal.value, imgsz, lambda: Stopwatch(original, imgsz, recipe).speedup)
    return Share.of(original, goal, imgsz)


def trial_cut(model: Model, families: Sequence[Family], recipe: Recipe, imgsz: int, compute: Compute) -> Model:
    """Refuses a goal that is out of reach, but for a search, which goes as far as it can."""
    goal, options = recipe.target.goal, options_by("l2", model, families, recipe.prune, list, compute)
    if not recipe.target.smallest:
        aim_at(goal, model, imgsz, recipe).check_reachable(model, options)
    small = cut(model, options.choice(Share.of(model, goal.counted, imgsz).search(model, options)), probe(model))
    reloaded = compute.place(checkpoint.load(checkpoint.dump(small), "The trial cut"))
    check_outputs(reloaded, model)
    return reloaded


@torch.no_grad()
def check_outputs(small: Model, original: Model) -> None:
    images = probe(original)
    mine, theirs = (
        [value for head in heads.run(model, images, Compute(images.device)).heads for value in head.values()]
        for model in (small, original)
    )
    for one, other in zip(mine, theirs, strict=True):
        if one.shape != other.shape:
            raise Failed(f"The cut changed an output's shape from {tuple(other.shape)} to {tuple(one.shape)}.")
        if not one.isfinite().all():
            raise Failed("The cut model's outputs are not finite.")
