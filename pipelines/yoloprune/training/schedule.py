"""How long a training stage runs, and its learning rate at each step."""

import math
from dataclasses import dataclass

from yoloprune.recipe import Optimizer

MOMENTUM = 0.937
FINAL_RATE = 0.02
FULL_RATES: dict[Optimizer, float] = {"muon": 4e-3, "adamw": 4e-3, "sgd": 1e-2}  # For a model that has lost everything.
LEAST_LOST = 0.01
MOST_HASTE = 2.0


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps_per_epoch: int
    batch: int
    optimizer: Optimizer
    lr: float
    seed: int
    frozen_epochs: int = 0
    """The backbone does not learn in this many epochs at the start."""
    mosaic_epochs: int = 0
    """Mosaic is on in this many epochs at the start."""

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def rate(self, step: int) -> float:
        """A short linear warm-up, then a cosine."""
        warm = min(1.0, (step + 1) / min(500, max(1, 0.05 * self.steps)))
        return self.lr * warm * (FINAL_RATE + (1 - FINAL_RATE) * (1 + math.cos(math.pi * step / self.steps)) / 2)


def default_rate(optimizer: Optimizer, score: float, baseline: float) -> float:
    """A model that is nearly whole only gains noise from a high rate, while one that has lost much has far to go."""
    lost = max(LEAST_LOST, 1 - score / baseline) if baseline else 1.0
    return float(f"{FULL_RATES[optimizer] * math.sqrt(lost):.2g}")


def haste(steps: int, enough: int) -> float:
    """What the rate of a run is multiplied by if it has fewer steps than it needs, and so must get further in each."""
    return min(MOST_HASTE, math.sqrt(max(1, enough / steps)))


def default_epochs(usual: int, least_steps: int, steps_per_epoch: int) -> int:
    """What a model needs is steps, so a small dataset gets more epochs, up to ten times as many."""
    return min(10 * usual, max(usual, math.ceil(least_steps / steps_per_epoch)))
