"""From a model and a goal to the channels that should go."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from yoloprune.compute import Batch, Compute
from yoloprune.pruning import importance
from yoloprune.pruning.allocation import Options, Ranking, allowed_widths, finest
from yoloprune.pruning.goals import Aim
from yoloprune.pruning.groups import Choice, Family, Group, prunable
from yoloprune.recipe import Criterion, Prune
from yoloprune.results import DEAD_GAMMA
from yoloprune.yolo.anatomy import Model


class Selection(NamedTuple):
    choice: Choice
    rankings: Mapping[Group, Ranking]
    dead: bool
    """Only channels that do nothing were chosen."""


def options_by(
    criterion: Criterion,
    model: Model,
    families: Sequence[Family],
    settings: Prune,
    batches: Callable[[], Iterable[Batch]],
    compute: Compute,
) -> Options:
    rankings = importance.rank(model, prunable(families), criterion, batches, compute)
    return Options(families, settings, rankings, importance.COST_WEIGHT[criterion])


def choose(
    model: Model,
    families: Sequence[Family],
    settings: Prune,
    aim: Aim,
    batches: Callable[[], Iterable[Batch]],
    compute: Compute,
) -> Selection:
    def agreed(find: Callable[[], np.ndarray | None]) -> np.ndarray | None:
        """Workers would time a model differently, and disturb each other, so the first one decides."""
        return compute.gather(find() if compute.rank == 0 else None)[0]

    # If dead channels are enough for the goal, no criterion can do better, and none needs to be worked out.
    options = options_by("gamma", model, families, settings, batches, compute)
    removed = agreed(lambda: aim.within(model, options, _dead_cut(options)))
    if removed is not None:
        return Selection(options.choice(removed), options.rankings, dead=True)
    options = options_by(settings.criterion, model, families, settings, batches, compute)
    removed = agreed(lambda: aim.search(model, options))
    assert removed is not None
    return Selection(options.choice(removed), options.rankings, dead=False)


def _dead_cut(by_gamma: Options) -> np.ndarray:
    """The deepest cut that takes only dead channels."""
    settings = finest(by_gamma.settings)

    def count(family: Family) -> int:
        if family.lock:
            return 0
        dead = min(int((by_gamma.rankings[g].loss < DEAD_GAMMA).sum(1).min()) * g.heads for g in family.groups)
        return max(cut for width in allowed_widths(family, settings) if (cut := family.size - width) <= dead)

    return np.array([count(family) for family in by_gamma.families], float)
