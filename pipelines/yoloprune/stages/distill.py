"""distill: fine-tune the pruned model, with the original as a frozen teacher."""

import math
from dataclasses import replace

from yoloprune.results import StageResult, map_of
from yoloprune.stages import fitting
from yoloprune.stages.context import Context, Product
from yoloprune.training.objective import Objective
from yoloprune.training.schedule import Schedule, default_taught_epochs, haste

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
    taught = settings.teacher_epochs or default_taught_epochs(schedule.epochs, _flops_kept(context, context.baseline))
    return replace(schedule, frozen_epochs=settings.freeze_epochs, untaught_epochs=max(0, schedule.epochs - taught))


def _halvings(context: Context) -> float:
    """At least one. In a search they count from the round before."""
    before = [result for result in context.earlier if result.stage in ("prepare", "train", "distill")][-1]
    return max(1, -math.log2(_flops_kept(context, before)))


def _flops_kept(context: Context, before: StageResult) -> float:
    assert before.cost is not None and context.previous.cost is not None
    return context.previous.cost.flops / before.cost.flops
