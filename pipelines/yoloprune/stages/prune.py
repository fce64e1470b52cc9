"""prune: remove channels, repair the model without training, and check it."""

from collections.abc import Iterator, Sequence

from yoloprune.compute import Batch
from yoloprune.errors import Failed
from yoloprune.pruning import gammas, repair
from yoloprune.pruning.allocation import deepest_cut, finest
from yoloprune.pruning.cost import CostModel
from yoloprune.pruning.cut import cut
from yoloprune.pruning.groups import Choice, Family, find_families
from yoloprune.pruning.importance import BARELY_SPARSE
from yoloprune.pruning.selection import Selection, choose
from yoloprune.recipe import Goal
from yoloprune.results import Cost, Findings, Width, map_of
from yoloprune.stages.context import Context, Product
from yoloprune.stages.trial import aim_at, check_outputs
from yoloprune.workspace import MODEL_FILE
from yoloprune.yolo.anatomy import Model, layers

SCORING_IMAGES = 768
REPAIR_IMAGES = 320
QUICK_IMAGES = 100


def run(context: Context) -> Product:
    bench, settings, reporter = context.bench, context.recipe.prune, context.reporter
    model, original = context.model(context.previous), context.model(context.baseline)
    families = find_families(model, settings.protect, original)
    masks = gammas.prunable_masks(model, families)
    sparsity = gammas.sparsity(model, masks)
    if settings.criterion == "gamma" and sparsity.overall < BARELY_SPARSE:
        reporter.warn(
            f"Only {sparsity.overall:.1%} of the gammas are near zero, so cutting by gamma removes channels that "
            "matter. Use prune.criterion=fisher, or stronger sparse training."
        )
    small = cut_and_repair(context, model, select(context, model, original, families))
    small, content, cost = bench.store(small)
    check_outputs(small, model)
    whole = context.baseline.cost
    assert whole is not None
    _check_goal(context, cost, whole)
    val = bench.index.val
    if len(val) > QUICK_IMAGES:
        spread = val.take(number * len(val) // QUICK_IMAGES for number in range(QUICK_IMAGES))
        quick = bench.accuracy(small, spread, f"validating on {QUICK_IMAGES} images")
        if quick.map < map_of(context.baseline) / 2:
            reporter.warn(f"On {QUICK_IMAGES} images the cut model keeps under half of the baseline's accuracy.")

    left = gammas.prunable_masks(small, find_families(small))
    after = layers(small)
    deepest = CostModel(model, families, bench.setup.imgsz)(deepest_cut(families, finest(settings)))
    findings = Findings(
        accuracy=bench.accuracy(small),
        cost=cost,
        gammas=gammas.histogram(gammas.magnitudes(model, masks), gammas.magnitudes(small, left)),
        widths=[
            Width(layer=name, section=own.section, before=own.width, after=after[name].width if name in after else 0)
            for name, own in layers(original).items()
        ],
        bottlenecks=_missing_blocks(original, small),
        deepest=deepest / whole.flops,
    )
    return Product(findings, {MODEL_FILE: content})


def select(context: Context, model: Model, original: Model, families: Sequence[Family]) -> Selection:
    bench, recipe = context.bench, context.recipe
    activity = "timing candidates" if context.goal.key == "speedup" else "choosing widths"

    def batches() -> Iterator[Batch]:
        yield from bench.calibration(model, SCORING_IMAGES, shared=True, activity="scoring channels")
        context.reporter.start(activity)

    context.reporter.start(activity)
    return choose(
        model,
        families,
        recipe.prune,
        aim_at(context.goal, original, bench.setup.imgsz, recipe),
        batches,
        context.compute,
    )


def cut_and_repair(context: Context, model: Model, selection: Selection) -> Model:
    batch = next(context.bench.calibration(model, 16, shared=False, activity="cutting"))
    small = context.compute.place(cut(model, selection.choice, context.compute.pixels(batch["img"])))
    # Even a dead channel counts towards the mean and the spread of a LayerNorm.
    if not selection.dead or any(group.scales for group in selection.choice):
        _repair(context, small, model, selection.choice)
    return small


def share_kept(goal: Goal, cost: Cost, whole: Cost) -> float:
    return cost.params / whole.params if goal.key == "keep_params" else cost.flops / whole.flops


def _check_goal(context: Context, cost: Cost, whole: Cost) -> None:
    """A speed-up is confirmed on the export, and a round of a search goes as deep as it can."""
    key, value = context.goal
    share = share_kept(context.goal, cost, whole)
    if key != "speedup" and not context.step.round and share > value:
        raise Failed(f"The cut kept {share:.1%}, which is over target.{key}={value:g}.")


def _missing_blocks(original: Model, small: Model) -> list[str]:
    """The outermost ones."""
    left = dict(small.named_modules(remove_duplicate=False))
    missing = [name for name, _ in original.named_modules() if name not in left]
    return [name for name in missing if name.rpartition(".")[0] not in missing]


def _repair(context: Context, small: Model, model: Model, choice: Choice) -> None:
    bench, method = context.bench, context.recipe.prune.repair
    if method == "batchnorm":
        batches = bench.calibration(model, REPAIR_IMAGES, shared=False, activity="measuring BatchNorm again")
        repair.recalibrate(small, batches, context.compute)
    elif method == "refit":
        count = min(REPAIR_IMAGES, repair.affordable_images(small, bench.setup.imgsz, context.compute))
        images = list(bench.calibration(model, count, shared=False, activity="loading images"))
        repair.refit(small, model, choice, images, context.compute, context.reporter.start("refitting"))
