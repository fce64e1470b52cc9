"""A job that runs every stage in a few seconds, and a short course of training on what it made."""

import copy
from pathlib import Path

import torch

from tests.models import bench_of, stage_file
from yoloprune.demo import write_shapes
from yoloprune.progress import Reporter
from yoloprune.pruning.groups import find_families, prunable
from yoloprune.results import Accuracy
from yoloprune.training.learner import Learner
from yoloprune.training.loop import Course, train
from yoloprune.training.objective import Objective
from yoloprune.training.penalty import Steered
from yoloprune.training.schedule import Schedule
from yoloprune.yolo import checkpoint

EPOCHS = {"train": 6, "sparsify": 3, "distill": 3}
SETTINGS = ["imgsz=64", "batch=8", "device=cpu", "train.lr=0.01", "target.max_map_drop=0.99"]
SCORE = Accuracy(precision=1, recall=1, map50=1, map=1, per_class=[])


def job_words(folder, longer=1):
    """Puts the job's model and data into the store, and returns its command line, without an output.

    `longer` multiplies the epochs of sparsify and distill.
    """
    (folder / "tiny.yaml").write(Path(__file__).with_name("tiny.yaml").read_bytes())
    data = write_shapes(folder / "shapes", train=96, val=32, size=64)
    epochs = [f"{stage}.epochs={count * (1 if stage == 'train' else longer)}" for stage, count in EPOCHS.items()]
    return [f"model={folder / 'tiny.yaml'}", f"data={data}", *SETTINGS, *epochs]


def model_of(job, stage="train"):
    return checkpoint.load(stage_file(job, stage).read_bytes(), stage)


class Lesson:
    """Sparse training with a teacher. Hooks on `stem` see every batch that the student does."""

    def __init__(self, job, folder, compute=None, **changes):
        self.bench = bench = bench_of(job, compute)
        self.teacher = model_of(job)
        self.student = student = bench.compute.place(copy.deepcopy(self.teacher))
        usual = {"epochs": 3, "steps_per_epoch": 2, "batch": 8, "optimizer": "adamw", "lr": 1e-3, "seed": 0}
        schedule = Schedule(**usual | changes)
        self.families = find_families(student)
        penalty = Steered(student, prunable(self.families), schedule, 0)
        self.learner = Learner(Objective(student, bench.compute, self.teacher), schedule, bench.compute, penalty)
        self.stem, self.folder, self.begun = student.model[0], folder, 0
        self.reporter = Reporter("sparsify", lambda _: None)
        chosen = bench.index.train.take(range(schedule.steps_per_epoch * schedule.batch))
        self.images = bench.images(chosen, student, augment=True, cache=True)

    def begin(self):
        self.begun += 1
        self.learner.penalty.steer({self.families[1].groups[0]: torch.arange(16)})
        self.learner.objective.fit_adapters(self.bench.calibration(self.student, 16, shared=False, activity=""))

    def before_steps(self, act):
        """`act` gets the step's number, counted over the whole course."""
        step = self.learner.step

        def announced(parts, number, *more):
            act(number)
            return step(parts, number, *more)

        self.learner.step = announced
        return self

    def stop_at(self, last):
        def stop(number):
            if number == last:
                raise KeyboardInterrupt

        return self.before_steps(stop)

    def spoil(self, bad):
        """Every feature is NaN in the steps whose number `bad` accepts."""
        now = [False]
        self.before_steps(lambda number: now.append(bad(number)))
        self.stem.register_forward_pre_hook(lambda _, inputs: inputs[0] * torch.nan if now[-1] else None)
        return self

    def limit_memory(self, images):
        """The device has room for the gradients of `images()` images."""

        def allocate(_, __, features):
            if features.requires_grad and len(features) > images():
                raise torch.OutOfMemoryError

        self.student.model[-2].register_forward_hook(allocate)
        return self

    def freeze_norms(self):
        for norm in self.student.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.register_forward_pre_hook(lambda module, _: setattr(module, "training", False))
        return self

    def run(self, keep=None):
        keeps = lambda history: keep in (None, len(history))  # noqa: E731
        course = Course(self.images, self.folder, self.begin, lambda _: (SCORE, None), keeps)
        return train(self.learner, course, self.reporter)


def assert_same(one, other, atol=0):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), atol=atol, rtol=0)
