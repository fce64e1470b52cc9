"""What the three training stages have in common."""

from collections.abc import Callable
from typing import Any

import torch

from yoloprune.recipe import Distill, Sparsify, Train
from yoloprune.results import Epoch, Findings, Sparsity, map_of
from yoloprune.stages.context import Context, Product
from yoloprune.stages.prepare import check_shareable
from yoloprune.training.learner import Learner
from yoloprune.training.loop import Course, Trained, train
from yoloprune.training.objective import Objective
from yoloprune.training.penalty import Penalty
from yoloprune.training.schedule import Schedule, default_epochs, default_rate
from yoloprune.workspace import MODEL_FILE
from yoloprune.yolo.anatomy import Model
from yoloprune.yolo.validation import predictor, validate

ADAPTER_IMAGES = 64


def schedule_for(
    context: Context, settings: Train | Sparsify | Distill, score: float = 0, usual: int = 0, least_steps: int = 0
) -> Schedule:
    """`score` is that of the model which training starts from."""
    setup = context.bench.setup
    check_shareable(setup.batch, context.compute.world)
    steps = setup.train_images // setup.batch
    epochs = settings.epochs or default_epochs(usual, least_steps, steps)
    lr = settings.lr or default_rate(settings.optimizer, score, map_of(context.baseline))
    return Schedule(epochs, steps, setup.batch, settings.optimizer, lr, context.recipe.seed)


def best_so_far(context: Context) -> Callable[[list[Epoch]], bool]:
    """Keeps the best epoch, or the weights that the stage was given if no epoch beats them."""
    return lambda history: history[-1].accuracy.map >= max(map_of(context.previous), *(e.accuracy.map for e in history))


def fit(
    context: Context,
    objective: Objective,
    schedule: Schedule,
    keeps: Callable[[list[Epoch]], bool],
    penalty: Penalty | None = None,
    begin: Callable[[], None] = lambda: None,
    sparsity: Callable[[Model], Sparsity | None] = lambda _: None,
) -> Trained:
    bench, compute, student = context.bench, context.compute, objective.student
    held_out = bench.images(bench.index.val, student, rect=True, cache=True)

    def before_first_step() -> None:
        begin()
        objective.fit_adapters(bench.calibration(student, ADAPTER_IMAGES, shared=False, activity="fitting adapters"))

    course = Course(
        images=bench.images(bench.index.train, student, augment=True, cache=True),
        checkpoints=context.workspace.checkpoints(context.step),
        begin=before_first_step,
        score=lambda model: (validate(predictor(model, compute), held_out, compute), sparsity(model)),
        keeps=keeps,
    )
    with torch.enable_grad():
        return train(Learner(objective, schedule, compute, penalty), course, context.reporter)


def product(context: Context, trained: Trained, **more: Any) -> Product:
    model, content, cost = context.bench.store(trained.model)
    accuracy = context.bench.accuracy(model, activity="checking the result")
    findings = Findings(accuracy=accuracy, cost=cost, history=trained.history, kept_epoch=trained.kept_epoch, **more)
    return Product(findings, {MODEL_FILE: content}, trained.resumed_seconds)
