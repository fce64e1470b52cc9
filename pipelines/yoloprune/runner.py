"""Running a whole job from one machine."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from yoloprune import conclusion, lease, output, plan
from yoloprune.display.observer import Observer
from yoloprune.progress import Reporter
from yoloprune.recipe import Recipe
from yoloprune.results import Progress, Result, StageResult
from yoloprune.sources import Sources, read_sources
from yoloprune.worker import work
from yoloprune.workspace import WORK, Workspace


def run(recipe: Recipe, observers: Sequence[Observer]) -> Result:
    def show(progress: Progress) -> None:
        for observer in observers:
            observer.progressed(progress)

    show(Progress(stage="prepare", activity="reading the model and the dataset"))
    sources = read_sources(recipe)
    key = plan.job_key(recipe, sources.inputs)
    folder = output.locate(recipe, key)
    output.check_free(folder, recipe, key)
    workspace = Workspace(folder / WORK)
    located = _located(recipe, sources)

    with (
        lease.holding(folder, lambda activity: show(Progress(stage="prepare", activity=activity))) as tenure,
        _performer(workspace, sources, show, tenure) as perform,
    ):
        output.check_free(folder, recipe, key)  # Again, since a run that has just ended may have claimed it.
        announced: list[plan.Step] = []
        done: dict[str, StageResult] = {}
        while step := plan.next_step(steps := plan.steps(located, sources.inputs, done.values()), done):
            if steps != announced:
                announced = steps
                for observer in observers:
                    observer.planned(steps, str(folder))
            if (stored := workspace.result(step)) is None:
                perform(plan.task(recipe, step, list(done.values())))
            result = stored or workspace.result(step)
            assert result is not None
            if not done:
                output.claim(folder, key)  # Only now, so that a job that prepare refuses leaves the output free.
            done[step.key] = result
            for observer in observers:
                observer.finished(result, reused=stored is not None)
        concluded = conclusion.conclude(recipe, sources.inputs, list(done.values()), folder)
        tenure.confirm()
        models = conclusion.models(concluded, workspace)
        output.take(folder, recipe, key, models)
        return conclusion.publish(concluded, workspace, folder, models)


def _located(recipe: Recipe, sources: Sources) -> Recipe:
    """For planning. prepare notes where each image lies, so it runs again if they move, whatever `data` says."""
    images = [pair.image.uri for pair in sources.manifest.train + sources.manifest.val]
    return recipe.model_copy(update={"data": plan.digest(images)})


@contextlib.contextmanager
def _performer(
    workspace: Workspace, sources: Sources, show: Callable[[Progress], None], tenure: lease.Tenure
) -> Iterator[Callable[[plan.Task], None]]:
    """Yields the function that runs a stage, in this process or on Ray, which starts when it is first needed."""
    cluster = None

    def show_or_stop(progress: Progress) -> None:
        tenure.check()
        show(progress)

    def perform(task: plan.Task) -> None:
        nonlocal cluster
        recipe, step = task.recipe, task.step
        reporter = Reporter(step.stage, show_or_stop, round=step.round)
        reporter.start("starting")
        # Both imports take seconds, which a finished or refused job should not wait for.
        if step.stage in plan.TRAINING and (recipe.num_workers > 1 or recipe.ray_address):
            from yoloprune.training.launcher import connect

            cluster = cluster or stack.enter_context(connect(recipe))
            cluster.run(work, task, workspace, lambda progress: show(progress.model_copy(update={"round": step.round})))
        else:
            from yoloprune.stages.execution import execute

            # With a cluster, `device` speaks of the workers. This machine uses what it has.
            device = "auto" if recipe.ray_address and recipe.device == "cuda" else recipe.device
            execute(task, workspace, device, reporter, sources)
        tenure.confirm()

    with contextlib.ExitStack() as stack:
        yield perform
