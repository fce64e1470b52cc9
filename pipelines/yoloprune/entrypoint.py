"""`python -m yoloprune.entrypoint`: one attempt at one stage of a cluster's job, as its RayJob runs it."""

import os
import sys
import time
from dataclasses import dataclass, replace

from yoloprune import conclusion, output, plan, promotion
from yoloprune.assignment import MOST_CHANGES, VARIABLE, Assignment, Delivery, Pin, delivery_file, pin_file, unsettled
from yoloprune.dataset.index import Index
from yoloprune.display.lines import printable
from yoloprune.display.terminal import Terminal, print_summary
from yoloprune.errors import Failed, Refused
from yoloprune.progress import Reporter
from yoloprune.recipe import Recipe
from yoloprune.results import Claim, Outcome, StageResult
from yoloprune.sources import Sources, read_sources
from yoloprune.store import Location, at
from yoloprune.worker import outcome_of, record, reporting, work
from yoloprune.workspace import INDEX_FILE, Workspace, read_record


@dataclass(frozen=True)
class Pod:
    assignment: Assignment
    workspace: Workspace
    terminal: Terminal

    @property
    def recipe(self) -> Recipe:
        return self.assignment.recipe

    @property
    def output(self) -> Location:
        return at(str(self.recipe.output))


def main() -> int:
    if VARIABLE not in os.environ:
        print(f"{VARIABLE} is not set. The controller runs this module; by hand, use `yoloprune run`.", file=sys.stderr)
        return 2
    outcome = run(Assignment.decode(os.environ[VARIABLE]))
    return 0 if outcome is None else 2 if outcome.kind == "refused" else 1


def run(assignment: Assignment) -> Outcome | None:
    """Returns why the attempt failed, if it did, which is then also in the workspace."""
    step = assignment.step
    pod = Pod(assignment, Workspace(at(assignment.work)), Terminal(sys.stdout))
    try:
        for key in ("model", "data", "output"):
            if not str(value := getattr(pod.recipe, key)).startswith("s3://"):
                raise Refused(f"{key}={value}: a cluster takes only s3:// URIs. `yoloprune submit` uploads files.")
        if step.stage == "prepare":
            _prepare(pod)
            return None
        outcome = _continue(pod)
    except Exception as error:
        outcome = outcome_of(error)
        if not isinstance(error, Refused | Failed | ConnectionError):
            sys.excepthook(type(error), error, error.__traceback__)
    if outcome:
        print(printable(f"{step.stage} failed: {outcome.message}"), flush=True)
        record(pod.workspace, step, assignment.attempt, outcome)
    return outcome


def _prepare(pod: Pod) -> None:
    with reporting(pod.workspace, pod.assignment.step, pod.terminal.progressed) as reporter:
        sources = _settled_sources(pod, reporter)
        steps, key = plan.steps(pod.recipe, sources.inputs), plan.job_key(pod.recipe, sources.inputs)
        _check_output(pod, key)
        pod.terminal.planned(steps, str(pod.output))
        stored = pod.workspace.result(steps[0])
        reused = stored is not None and _still_there(pod.workspace, stored, sources)
        if not reused:
            _execute(pod, plan.task(pod.recipe, steps[0], []), reporter, sources)
    pod.terminal.finished(_result(pod.workspace, steps[0]), reused)
    _own_claim(pod).write(Claim(key=key).dump())
    output.claim(pod.output, key)
    pin_file(pod.workspace.root, pod.assignment.job).write(Pin(inputs=sources.inputs, reused=reused).dump())


def _settled_sources(pod: Pod, reporter: Reporter) -> Sources:
    """Another upload may have begun since a schedule saw the dataset hold still."""
    reporter.start("listing the dataset")
    sources, settled = read_sources(pod.recipe), pod.assignment.settled
    if settled is None or sources.inputs.dataset.startswith(settled.dataset):
        return sources
    for _ in range(MOST_CHANGES):
        advance = reporter.start("waiting for the dataset to settle")
        for second in range(settled.seconds):
            time.sleep(1)
            advance(second + 1, settled.seconds)
        earlier, sources = sources.inputs, read_sources(pod.recipe)
        if sources.inputs == earlier:
            return sources
    raise Failed(unsettled(str(pod.recipe.data), settled.seconds))


def _own_claim(pod: Pod) -> Location:
    return pin_file(pod.workspace.root, pod.assignment.job).parent / "claim.json"


def _check_output(pod: Pod, key: str) -> None:
    """An attempt that died before its pin may have claimed the output for inputs that have changed since."""
    mine = read_record(Claim, _own_claim(pod))
    output.check_free(pod.output, pod.recipe, mine.key if mine and output.claimed(pod.output) == mine else key)


def _still_there(workspace: Workspace, prepared: StageResult, sources: Sources) -> bool:
    """A stage's key ignores where the images lie, and an earlier job may have read them from a folder that is gone."""
    file = workspace.file(prepared, INDEX_FILE)
    try:
        index = Index.load(file.read(), str(file))
    except FileNotFoundError:
        return False
    listed = {pair.image.uri for pair in sources.manifest.train + sources.manifest.val}
    return all(image.uri in listed for image in index.train.images + index.val.images)


def _continue(pod: Pod) -> Outcome | None:
    assignment, workspace, step = pod.assignment, pod.workspace, pod.assignment.step
    pin = read_record(Pin, file := pin_file(workspace.root, assignment.job))
    if pin is None:
        raise Failed(f"{file} was removed while the job ran. Submit the job again.")
    done = plan.finished(pod.recipe, pin.inputs, lambda each: None if each == step else _result(workspace, each))
    steps = plan.steps(pod.recipe, pin.inputs, done)
    if step not in steps:
        raise Failed("The controller and the worker image plan different stages. Install the same version of both.")
    task, setup = plan.task(pod.recipe, step, done), done[0].setup
    assert setup is not None
    pod = replace(pod, terminal=Terminal(sys.stdout, task=setup.task))
    pod.terminal.planned(steps, str(pod.output))
    reused = workspace.result(step) is not None
    if step.stage in plan.TRAINING:
        if not reused and (outcome := _train(pod, task)):
            return outcome
        pod.terminal.finished(_result(workspace, step), reused)
        return None
    with reporting(workspace, step, pod.terminal.progressed) as reporter:
        if not reused:
            _execute(pod, task, reporter)
        pod.terminal.finished(result := _result(workspace, step), reused)
        if step.stage == "export":
            _deliver(pod, pin, [*done, result], reused, reporter)
    return None


def _result(workspace: Workspace, step: plan.Step) -> StageResult:
    if (result := workspace.result(step)) is None:
        raise Failed(
            f"{workspace.root / step.folder} has no result. If it was removed, submit the job again. "
            "If not, install the same version of the controller and the worker image."
        )
    return result


def _execute(pod: Pod, task: plan.Task, reporter: Reporter, sources: Sources | None = None) -> None:
    from yoloprune.stages.execution import execute  # Loads torch, which a refusal or a reuse need not wait for.

    # `device` and `num_workers` speak of the training stages, which run on other pods.
    execute(replace(task, recipe=_on_cluster(task.recipe)), pod.workspace, "auto", reporter, sources)


def _train(pod: Pod, task: plan.Task) -> Outcome | None:
    from yoloprune.training.launcher import connect, following

    try:
        with connect(_on_cluster(pod.recipe)) as cluster, following(pod.workspace, task, pod.terminal.progressed):
            return cluster.attempt(work, task, pod.workspace, pod.assignment.attempt, _log)
    except Failed as error:  # Only joining raises this, and the next attempt gets a new cluster.
        return Outcome(kind="transient", message=str(error))


def _log(text: str) -> None:
    print(*map(printable, text.splitlines()), sep="\n", flush=True)


def _on_cluster(recipe: Recipe) -> Recipe:
    return recipe.model_copy(update={"ray_address": "auto"})


def _deliver(pod: Pod, pin: Pin, stages: list[StageResult], reused: bool, reporter: Reporter) -> None:
    reporter.start("publishing")
    concluded = conclusion.conclude(pod.recipe, pin.inputs, stages, pod.output)
    models = conclusion.models(concluded, pod.workspace)
    # Another job may have taken the output over since prepare.
    output.take(pod.output, pod.recipe, concluded.key, models)
    result = conclusion.publish(concluded, pod.workspace, pod.output, models)
    print_summary(result)
    delivery = Delivery(result=result, reused=reused)
    if candidacy := pod.assignment.candidacy:
        verdict = promotion.promote(candidacy, result, pod.workspace, reporter)
        print(printable(verdict.note), flush=True)
        delivery = Delivery(result=result, reused=reused, promoted=verdict.promoted, promotion_note=verdict.note)
    delivery_file(pod.workspace.root, pod.assignment.job).write(delivery.dump())


if __name__ == "__main__":
    sys.exit(main())
