"""The two ways to a goal: counting FLOPs or parameters, and measuring latency."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from yoloprune.errors import Refused
from yoloprune.pruning.allocation import Options, allowed_widths, deepest_cut, finest
from yoloprune.pruning.cost import FLOPS, PARAMS, TRAFFIC, CostModel, Prices, count_flops, count_params
from yoloprune.pruning.cut import narrowed
from yoloprune.recipe import Goal
from yoloprune.yolo.anatomy import Model

ADVICE = "Ease the target, or loosen prune.step, prune.min_width, prune.max_cut or prune.protect."
# Of the speed-up asked for. Timing is noisy, so the search aims above it, and stops anywhere between the outer two.
LEAST, AIMED, MOST = 1.035, 1.06, 1.085
SLACK = 0.02  # A cut that was found before may be this much further out, so that noise alone does not undo it.
ROOM = 2  # A goal under this many times the deepest cut leaves most layers one step wide, so the steps get finer.
TRIES = 7
TRUST_IN_FLOPS = 0.05  # How hard the fit of latency is pulled towards FLOPs alone.


class Aim(Protocol):
    def check_reachable(self, model: Model, options: Options) -> None: ...

    def within(self, model: Model, options: Options, dead: np.ndarray) -> np.ndarray | None:
        """A cut that meets the goal with no more than the `dead` cut takes, if there is one."""

    def search(self, model: Model, options: Options) -> np.ndarray: ...


@dataclass(frozen=True)
class Share:
    goal: Goal
    imgsz: int
    original: int

    @classmethod
    def of(cls, original: Model, goal: Goal, imgsz: int) -> "Share":
        return cls(goal, imgsz, count_params(original) if goal.key == "keep_params" else count_flops(original, imgsz))

    def check_reachable(self, model: Model, options: Options) -> None:
        deepest = self._cost(model, options)(deepest_cut(options.families, finest(options.settings))) / self.original
        if deepest > self.goal.value:
            raise Refused(
                f"target.{self.goal.key}={self.goal.value:g} is out of reach: "
                f"the deepest cut keeps {math.ceil(deepest * 1000) / 1000:g}. {ADVICE}"
            )

    def within(self, model: Model, options: Options, dead: np.ndarray) -> np.ndarray | None:
        if self._cost(model, options)(dead) > self.goal.value * self.original:
            return None
        removed = self.search(model, options)
        return removed if (removed <= dead).all() else None

    def search(self, model: Model, options: Options) -> np.ndarray:
        cost, limit = self._cost(model, options), self.goal.value * self.original
        if limit < ROOM * cost(deepest_cut(options.families, options.settings)):
            options = replace(options, settings=finest(options.settings))
        return options.allocate(cost, limit)

    def _cost(self, model: Model, options: Options) -> CostModel:
        return CostModel(model, options.families, self.imgsz, PARAMS if self.goal.key == "keep_params" else FLOPS)


@dataclass(frozen=True)
class Speedup:
    wanted: float
    imgsz: int
    stopwatch: Callable[[], Callable[[Model], float]]
    """Makes the function that measures a model's speed-up over the original."""

    @cached_property
    def _speedup_of(self) -> Callable[[Model], float]:
        return self.stopwatch()

    def check_reachable(self, model: Model, options: Options) -> None:
        fastest = self._measure(model, options, deepest_cut(options.families, options.settings))
        if fastest < self.wanted:
            raise Refused(
                f"target.speedup={self.wanted:g} is out of reach: "
                f"the deepest cut runs {math.floor(fastest * 100) / 100:g} times as fast on this machine. {ADVICE}"
            )

    def within(self, model: Model, options: Options, dead: np.ndarray) -> np.ndarray | None:
        fits = dead.any() and LEAST - SLACK <= self._measure(model, options, dead) / self.wanted <= MOST + SLACK
        return dead if fits else None

    def search(self, model: Model, options: Options) -> np.ndarray:
        """Narrows in on the limit of predicted latency at which the measured speed-up is the one asked for."""
        cost = CostModel(model, options.families, self.imgsz, self._prices(model, options))
        tried: list[tuple[float, np.ndarray]] = []
        limit, too_low, too_high = cost.full / (AIMED * self.wanted), 0.0, cost.full
        for _ in range(TRIES):
            removed = options.allocate(cost, limit)
            reached = self._measure(model, options, removed) / self.wanted
            tried.append((reached, removed))
            if LEAST <= reached <= MOST:
                break
            too_low, too_high = (limit, too_high) if reached > MOST else (too_low, limit)
            # Part of the latency does not shrink, so the cost must move by more than the speed-up is off.
            limit *= (reached / AIMED) ** 1.3
            limit = limit if too_low < limit < too_high else (too_low + too_high) / 2
        enough = [one for one in tried if one[0] >= LEAST]
        return (min(enough, key=lambda one: one[0]) if enough else max(tried, key=lambda one: one[0]))[1]

    def _prices(self, model: Model, options: Options) -> Prices:
        """Halves each third of the model in turn, and explains the time saved by FLOPs, weights and traffic."""
        costs = [CostModel(model, options.families, self.imgsz, unit) for unit in (FLOPS, PARAMS, TRAFFIC)]
        halved = np.array(
            [
                family.size - min(allowed_widths(family, options.settings), key=lambda w: abs(w - family.size / 2))
                for family in options.families
            ],
            float,
        )
        third = np.arange(len(halved)) * 3 // len(halved)
        cuts = [halved * (third == number) for number in range(3)]
        saved = np.array([[1 - cost(removed) / cost.full for cost in costs] for removed in cuts])
        time_saved = np.array([1 - 1 / self._measure(model, options, removed) for removed in cuts])
        shares = np.linalg.lstsq(
            np.vstack([saved, TRUST_IN_FLOPS * np.eye(3)]), np.append(time_saved, [TRUST_IN_FLOPS, 0, 0])
        )[0].clip([0.1, 0, 0])
        return Prices(*(share / cost.full for share, cost in zip(shares, costs, strict=True)))

    def _measure(self, model: Model, options: Options, removed: np.ndarray) -> float:
        return self._speedup_of(narrowed(model, options.choice(removed)))
