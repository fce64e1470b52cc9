"""Which stages a recipe needs, under which keys, and which comes next. Pure, so every runner orders stages alike."""

import hashlib
import json
import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from yoloprune.recipe import Goal, Recipe, Target
from yoloprune.results import Inputs, StageName, StageResult, lineage_of, map_of

# Raise a stage's number when the same settings would give another result, so that stored stages are not reused.
ALGORITHM: dict[StageName, int] = {"prepare": 1, "train": 1, "sparsify": 4, "prune": 3, "distill": 4, "export": 2}
TRAINING: tuple[StageName, ...] = ("train", "sparsify", "distill")
ROUND: tuple[StageName, ...] = ("sparsify", "prune", "distill")
# The settings of `distill` that sparsify does not share with it.
SCHEDULE = ("epochs", "optimizer", "lr", "freeze_epochs")
# Two shares of the FLOPs that are nearer than this factor are not worth a round between them.
LEAST_GAP = 1.1


@dataclass(frozen=True)
class Step:
    stage: StageName
    key: str
    round: int = 0
    """From 1 in a search for the smallest model; else 0."""
    keep: float | None = None
    """The share of the original's FLOPs that this round keeps."""
    parent: str | None = None
    """The key of the step whose model this one starts from."""

    @property
    def folder(self) -> str:
        return f"{self.stage}-{self.key}"


@dataclass(frozen=True)
class Task:
    """A step, with all that a process needs to run it."""

    recipe: Recipe
    step: Step
    earlier: list[StageResult]
    """The stages that this step's model went through. The last one has the model that it starts from."""

    @property
    def goal(self) -> Goal:
        return Goal("keep_flops", self.step.keep) if self.step.keep else self.recipe.target.goal


@dataclass(frozen=True)
class Probe:
    """What one round taught the search."""

    keep: float
    deepest: float
    """The smallest share that the round could have reached; 0 if unknown."""
    passed: bool

    @property
    def share(self) -> float:
        return max(self.keep, self.deepest)


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def job_key(recipe: Recipe, inputs: Inputs) -> str:
    """Covers all that shapes the job's model and exports, and is known before any stage has run."""
    target = recipe.target
    last = steps(recipe, inputs)[-1]
    if not target.smallest:
        return last.key
    return digest(_export(recipe, last).key, target.rounds, target.max_map_drop, target.min_map)[:16]


def steps(recipe: Recipe, inputs: Inputs, results: Iterable[StageResult] = ()) -> list[Step]:
    """The steps in order, as far as the results determine them. The list only grows, and is whole once it has export.

    A key covers all that shapes the stage's result, back to the model and the dataset.
    """
    values, target = recipe.model_dump(mode="json"), recipe.target
    own = [recipe.imgsz, recipe.batch, recipe.seed, recipe.amp, bool(recipe.train.epochs)]
    key = _key(digest(inputs.model, inputs.dataset), "prepare", own)
    # prepare also tries the cut and the export, and notes where the images lie. None of that shapes a later result,
    # so it stays out of the chain: a new target reuses a finished `train`, and a moved dataset resumes.
    trial = digest(key, _cut(recipe, target.goal), target.smallest, values["export"], recipe.data)[:16]
    planned = [Step("prepare", trial)]
    if recipe.train.epochs:
        key = _key(key, "train", values["train"])
        planned.append(Step("train", key, parent=trial))
    if not target.smallest:
        planned += _round(recipe, key, planned[-1].key)
        return [*planned, _export(recipe, planned[-1])]
    return _search(recipe, planned, key, {result.key: result for result in results})


def next_step(planned: Sequence[Step], done: Container[str]) -> Step | None:
    """The first stage whose key has no result, or None when the job is finished."""
    return next((step for step in planned if step.key not in done), None)


def finished(recipe: Recipe, inputs: Inputs, read: Callable[[Step], StageResult | None]) -> list[StageResult]:
    """The job's results in order, up to the first step for which `read` finds none."""
    done: dict[str, StageResult] = {}
    while (step := next_step(steps(recipe, inputs, done.values()), done)) and (result := read(step)):
        done[step.key] = result
    return list(done.values())


def task(recipe: Recipe, step: Step, results: Sequence[StageResult]) -> Task:
    return Task(recipe, step, lineage_of(results, step.parent) if step.parent else [])


def passes(target: Target, baseline: float, score: float) -> bool:
    """Whether a model with this score is inside the accuracy gates."""
    return baseline - score <= target.max_map_drop and score >= (target.min_map or 0)


def next_keep(probes: Sequence[Probe]) -> float | None:
    """The share of the FLOPs that the round after these keeps, or None if no further round is worth its time."""
    best = min((probe for probe in probes if probe.passed), key=lambda probe: probe.share, default=Probe(1, 0, True))
    failing = max((probe.share for probe in probes if not probe.passed), default=0)
    if best.share < LEAST_GAP * max(failing, best.deepest):
        return None
    # Rounded, because the share goes into keys, which must come out alike on every machine.
    return float(f"{math.sqrt(best.share * failing) if failing else best.share / 2:.4g}")


def _search(recipe: Recipe, planned: list[Step], chain: str, done: dict[str, StageResult]) -> list[Step]:
    baseline = planned[-1].key
    passing: Step | None = None
    probes: list[Probe] = []
    ends: list[Step] = []
    while len(probes) < recipe.target.rounds and (keep := next_keep(probes)):
        start = (passing.key, passing.key) if passing else (chain, baseline)
        own = _round(recipe, *start, len(probes) + 1, keep)
        # With a fixed strength, sparsify knows nothing of the cut, so rounds that start from one model share it.
        known = {step.key for step in planned}
        planned = planned + [step for step in own if step.key not in known]
        if next_step(planned, done):
            return planned
        deepest = next(done[step.key].deepest for step in own if step.stage == "prune")
        passed = passes(recipe.target, map_of(done[baseline]), map_of(done[own[-1].key]))
        probes.append(Probe(keep, deepest or 0, passed))
        ends.append(own[-1])
        passing = own[-1] if passed else passing
    return [*planned, _export(recipe, passing or max(ends, key=lambda end: map_of(done[end.key])))]


def _round(recipe: Recipe, chain: str, parent: str, number: int = 0, keep: float | None = None) -> list[Step]:
    """One cut, with the training around it. `chain` differs from `parent` only after prepare."""
    values = recipe.model_dump(mode="json")
    cut = _cut(recipe, Goal("keep_flops", keep) if keep else recipe.target.goal)
    teaching = {name: value for name, value in values["distill"].items() if name not in SCHEDULE}
    steered = recipe.sparsify.strength is None
    settings: dict[StageName, Any] = {
        "sparsify": [
            values["sparsify"],
            recipe.sparsify.teacher and teaching,
            cut if steered else recipe.prune.protect,
        ],
        "prune": cut,
        "distill": values["distill"],
    }
    planned = []
    for stage in ROUND:
        if stage not in TRAINING or values[stage]["epochs"] != 0:
            chain = _key(chain, stage, settings[stage])
            planned.append(Step(stage, chain, number, keep, parent))
            parent = chain
    return planned


def _cut(recipe: Recipe, goal: Goal) -> list[Any]:
    """A speed-up is measured in the runtime that the export settings name."""
    runtime = recipe.export.model_dump(mode="json") if goal.key == "speedup" else None
    return [goal, recipe.prune.model_dump(mode="json"), runtime]


def _export(recipe: Recipe, last: Step) -> Step:
    return Step("export", _key(last.key, "export", recipe.export.model_dump(mode="json")), parent=last.key)


def _key(chain: str, stage: StageName, own: Any) -> str:
    return digest(chain, stage, ALGORITHM[stage], own)[:16]
