"""How wide each layer stays: the least important channels for their cost go first, until the limit is met."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from yoloprune.pruning.cost import CostModel
from yoloprune.pruning.groups import Choice, Family, Group
from yoloprune.recipe import Limits, Prune

USUAL_STEP, FINE_STEP = 16, 8  # The same FLOPs run faster in the usual steps, which fill a vector register.
OVERSHOOT = 0.005  # Of the model's cost. A step that lands further under the limit is taken only if all do.
REMOVAL = 2  # Multiplies the loss of a bottleneck's last channels, for which repair has no layer left to make up in.


@dataclass(frozen=True)
class Ranking:
    """A group's channels in the order in which they should go, and what losing each costs. One row for each head."""

    order: Tensor
    loss: Tensor

    @classmethod
    def by_score(cls, group: Group, scores: Tensor) -> "Ranking":
        loss, order = scores.double().cpu().view(group.heads, -1).sort(stable=True)
        return cls(order + torch.arange(group.size).view(group.heads, -1)[:, :1], loss)

    def first(self, count: int) -> Tensor:
        return self.order[:, : count // len(self.order)].flatten()


@dataclass(frozen=True)
class Options:
    """The cuts that the settings allow. A cut is how many channels each family loses."""

    families: Sequence[Family]
    settings: Prune
    rankings: Mapping[Group, Ranking]
    cost_weight: float
    """With 1 a step's loss is divided by the cost that it saves, and with 0 by its channels."""

    def allocate(self, cost: CostModel, limit: float) -> np.ndarray:
        """The cut that costs at most `limit` or, if there is none, the deepest."""
        stairs = [self._stairs(family) for family in self.families]
        removed, breadth = np.zeros(len(stairs)), np.array([len(family.groups) for family in self.families])
        while (excess := cost(removed) - limit) > 0:
            more, loss = np.array([steps[-1] if steps else (0, 0) for steps in stairs]).T
            saved = cost.savings(removed, more)
            fitting = (saved > 0) & (saved <= excess + OVERSHOOT * cost.full)
            if fitting.any():
                worth = (saved / saved.max()) ** self.cost_weight * (more * breadth) ** (1 - self.cost_weight)
                best = int(np.where(fitting, loss / np.maximum(worth, 1e-30), np.inf).argmin())
            elif saved.any():
                best = int(np.where(saved > 0, saved, np.inf).argmin())
            else:
                break
            removed[best] += stairs[best].pop()[0]
        return removed

    def choice(self, removed: np.ndarray) -> Choice:
        return {
            group: self.rankings[group].first(int(count))
            for family, count in zip(self.families, removed, strict=True)
            for group in family.groups
            if count
        }

    def _stairs(self, family: Family) -> list[tuple[int, float]]:
        """For each step down in width, the channels that go and their loss. The first step comes last."""
        counts = [family.size - width for width in allowed_widths(family, self.settings)]
        losses = [(self.rankings[group].loss, group.heads) for group in family.groups if len(counts) > 1]
        stairs = []
        for start, end in itertools.pairwise(counts):
            total = sum(float(loss[:, start // heads : end // heads].sum()) for loss, heads in losses)
            stairs.append((end - start, total * (REMOVAL if end == family.size else 1)))
        return stairs[::-1]


def allowed_widths(family: Family, settings: Prune) -> list[int]:
    """From the present width downwards. A width of 0 removes a bottleneck."""
    if family.lock:
        return [family.size]
    step = math.lcm(settings.step or USUAL_STEP, *(group.heads for group in family.groups))
    limit = getattr(settings.max_cut, family.section)
    floor = max(settings.min_width, family.whole * (1 - limit) - 1e-9)
    narrower = [width for width in range((family.size - 1) // step * step, 0, -step) if width >= floor]
    optional = family.bottleneck and settings.bottlenecks and limit >= getattr(Limits(), family.section)
    return [family.size, *narrower] + [0] * bool(optional)


def finest(settings: Prune) -> Prune:
    """With the smallest step that these settings can come to."""
    return settings.model_copy(update={"step": settings.step or FINE_STEP})


def deepest_cut(families: Sequence[Family], settings: Prune) -> np.ndarray:
    return np.array([family.size - allowed_widths(family, settings)[-1] for family in families], float)
