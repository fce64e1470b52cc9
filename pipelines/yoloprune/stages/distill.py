"""distill: fine-tune the pruned model, with the original as a frozen teacher."""

import math
from dataclasses import replace

from yoloprune.results import map_of
from yoloprune.stages import fitting
from yoloprune.stages.context import Context, Product
from yoloprune.training.objective import Objective
from yoloprune.training.schedule import Schedule, haste

USUAL_EPOCHS, LEAST_STEPS = 10, 860  # For each halving of the FLOPs.


def run(context: Context) -> Product:
    student, teacher = context.model(context.previous), context.model(context.baseline)
    objective = Objective(student, context.compute, teacher, context.recipe.distill)
    trained = fitting.fit(context, objective, schedule_for(context), fitting.best_so_far(context))
    return fitting.product(context, trained)


def schedule_for(context: Context) -> Schedule:
    settings = context.recipe.distill
    length = (round(usual * _halvings(context)) for usual in (USUAL_EPOCHS, LEAST_STEPS))
    schedule = fitting.schedule_for(context, settings, map_of(context.previous), *length)
    if settings.epochs and not settings.lr:
        schedule = replace(schedule, lr=schedule.lr * haste(schedule.steps, LEAST_STEPS))
    return replace(schedule, frozen_epochs=settings.freeze_epochs)


def _halvings(context: Context) -> float:
    """At least one. In a search they count from the round before."""
    before = [result for result in context.earlier if result.stage in ("prepare", "train", "distill")][-1].cost
    assert before is not None and context.previous.cost is not None
    return max(1, math.log2(before.flops / context.previous.cost.flops))
