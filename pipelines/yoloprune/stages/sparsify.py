"""sparsify: train with an L1 penalty on gamma, so that the channels to be cut no longer matter."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from torch import Tensor

from yoloprune.pruning import gammas
from yoloprune.pruning.groups import find_families, prunable
from yoloprune.recipe import Goal
from yoloprune.results import Epoch, map_of
from yoloprune.stages import fitting
from yoloprune.stages.context import Context, Product
from yoloprune.stages.prune import cut_and_repair, select, share_kept
from yoloprune.training.objective import Objective
from yoloprune.training.penalty import Soft, Steered, Uniform
from yoloprune.yolo import checkpoint
from yoloprune.yolo.anatomy import Model

USUAL_EPOCHS, LEAST_STEPS = 3, 360
START_FILE = "start.pt"
WORTH_CUTTING = 0.9  # A first cut must keep less than this share of the model that it is given.
COLLAPSE = 0.5  # Of the mAP that training starts from, which a deep first cut leaves far under the baseline.
LARGE_GAMMA = 5.0
STILL = 0.05  # Gammas did not move if their smallest tenth fell by less than this share.


def run(context: Context) -> Product:
    recipe, settings, reporter = context.recipe, context.recipe.sparsify, context.reporter
    original = context.model(context.baseline)
    model, score = _start(context, original)
    families = find_families(model, recipe.prune.protect, original)
    masks = gammas.prunable_masks(model, families)
    before = gammas.magnitudes(model, masks)
    schedule = fitting.schedule_for(context, settings, score, USUAL_EPOCHS, LEAST_STEPS)
    penalty = (
        Uniform(model, masks, schedule, settings.strength, settings.warmup)
        if settings.strength
        else (Soft if recipe.prune.mode == "soft" else Steered)(model, prunable(families), schedule, settings.warmup)
    )
    objective = Objective(model, context.compute, original if settings.teacher else None, recipe.distill)
    floor = COLLAPSE * score

    def begin() -> None:
        if isinstance(penalty, Steered):
            selection = select(context, model, original, families)
            penalty.steer(selection.choice, selection.rankings)

    def keeps(history: list[Epoch]) -> bool:
        if history[-1].accuracy.map < floor:
            reporter.warn("Accuracy has collapsed to under half of what it was. Such an epoch is never handed on.")
        return history[-1].accuracy.map >= floor

    trained = fitting.fit(context, objective, schedule, keeps, penalty, begin, lambda ema: gammas.sparsity(ema, masks))
    after = gammas.magnitudes(trained.model, masks)
    if trained.kept_epoch < schedule.epochs:
        source = f"epoch {trained.kept_epoch}" if trained.kept_epoch else "the model that it began with"
        reporter.warn(
            f"Sparse training ended collapsed, so {source} is handed on. "
            "Lower sparsify.strength or sparsify.lr, or raise sparsify.epochs."
        )
    for warning in _review(before, after, moved_expected=trained.kept_epoch > 0):
        reporter.warn(warning)
    sparsity = gammas.sparsity(trained.model, masks)
    return fitting.product(context, trained, sparsity=sparsity, gammas=gammas.histogram(before, after))


def _start(context: Context, original: Model) -> tuple[Model, float]:
    """The model to train, and its score. Channels whose loss a refit makes up for are cut first, and never trained."""
    model, goal = context.model(context.previous), _with_headroom(context)
    if goal is None:
        return model, map_of(context.previous)
    # Checkpoints fit only these widths, which another device or worker count might choose otherwise.
    file, compute = context.workspace.checkpoints(context.step) / START_FILE, context.compute
    if not all(compute.gather(file.is_file())):
        families = find_families(model, context.recipe.prune.protect, original)
        selection = select(replace(context, goal=goal), model, original, families)
        if compute.rank == 0:
            content = checkpoint.dump(cut_and_repair(context, model, selection))
            if not file.is_file():  # Another job with this stage may have been quicker.
                file.write(content)
    content = compute.gather(file.read() if compute.rank == 0 else b"")[0]
    model = compute.place(checkpoint.load(content, str(file)))
    return model, context.bench.accuracy(model).map


def _with_headroom(context: Context) -> Goal | None:
    """The goal of the first cut, if there is to be one."""
    settings, goal = context.recipe.sparsify, context.goal.counted
    if settings.strength or context.recipe.prune.repair != "refit":
        return None
    now, whole = context.previous.cost, context.baseline.cost
    assert now is not None and whole is not None
    wanted = goal.value * settings.headroom
    return Goal(goal.key, wanted) if wanted < WORTH_CUTTING * share_kept(goal, now, whole) else None


def _review(before: Mapping[str, Tensor], after: Mapping[str, Tensor], moved_expected: bool) -> Iterator[str]:
    start, end = gammas.joined(before.values()), gammas.joined(after.values())
    if (
        moved_expected
        and end.quantile(0.1) > (1 - STILL) * start.quantile(0.1)
        and (end == 0).sum() <= (start == 0).sum()
    ):
        yield "The gammas hardly moved. Raise sparsify.strength or sparsify.epochs, or leave the strength unset."
    if large := [name for name, values in after.items() if values.max() > LARGE_GAMMA]:
        yield (
            f"{int((end > LARGE_GAMMA).sum())} gammas are above {LARGE_GAMMA:g}, up to {float(end.max()):.1f}, in "
            f"{', '.join(large[:4])}{' and others' * (len(large) > 4)}; {int((start > LARGE_GAMMA).sum())} were before "
            "sparse training. Large gammas can cost accuracy in INT8."
        )
