import copy

import pytest
import torch

from tests.training.tiny import assert_same, model_of
from yoloprune.recipe import Distill
from yoloprune.training import checkpoints, loop
from yoloprune.training.objective import Objective


def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(lesson, store_root):
    phases = {"mosaic_epochs": 2, "frozen_epochs": 2}
    whole = lesson(**phases).run()
    with pytest.raises(KeyboardInterrupt):
        lesson(store_root, **phases).stop_at(3).run()
    second = lesson(store_root, **phases)
    resumed = second.run()

    assert_same(resumed.model, whole.model)
    assert [epoch.losses for epoch in resumed.history] == [epoch.losses for epoch in whole.history]
    assert second.begun == 0 and resumed.resumed_seconds == resumed.history[0].seconds
    assert len(list(store_root.walk())) == 2 and checkpoints.latest(store_root).position.epoch == 3


@pytest.mark.parametrize("optimizer", ["muon", "adamw", "sgd"])
def test_a_long_epoch_is_resumed_from_its_middle_with_the_same_weights(lesson, monkeypatch, optimizer):
    def long(folder):
        made = lesson(folder, epochs=2, steps_per_epoch=24, batch=2, optimizer=optimizer, frozen_epochs=1)
        dropout = lambda block, _, features: torch.dropout(features, 0.1, block.training)  # noqa: E731
        made.stem.register_forward_hook(dropout)
        return made

    whole = long("whole").run()
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        long("broken").stop_at(24 + 13).run()
    taken = []
    resumed = long("broken").before_steps(taken.append).run()

    assert taken == list(range(24 + 10, 48))
    assert_same(resumed.model, whole.model)
    assert [epoch.losses for epoch in resumed.history] == [epoch.losses for epoch in whole.history]


def test_the_teacher_never_changes_and_all_three_of_its_losses_count(lesson, tiny_job):
    taught = lesson()
    result = taught.run()
    assert_same(taught.teacher, model_of(tiny_job))
    assert all(result.history[-1].losses[f"teacher_{term}"] > 0 for term in ("scores", "boxes", "features"))


def test_a_teacher_whose_losses_are_all_off_does_not_run(lesson):
    made, runs = lesson(), []
    bench = made.bench
    made.teacher.model[0].register_forward_hook(lambda *_: runs.append(1))
    batch = bench.compute.load(next(bench.calibration(made.student, 8, shared=False, activity="")))
    for boxes in (0, 1):
        Objective(made.student, bench.compute, made.teacher, Distill(scores=0, boxes=boxes, features=0))(batch)
        assert len(runs) == boxes


def test_the_feature_loss_reaches_both_branches_of_the_head_but_not_their_last_layers(lesson):
    made = lesson()
    bench, head = made.bench, made.student.model[-1]
    batch = next(bench.calibration(made.student, 8, shared=False, activity=""))
    made.learner.start_epoch(0)
    made.learner.objective(bench.compute.load(batch))["teacher_features"].backward()
    for branch in (*head.cv2, *head.cv3):
        assert all(weight.grad.any() for weight in branch[-2].parameters() if weight.ndim > 1)
        assert branch[-1].weight.grad is None


def test_a_student_equal_to_its_teacher_has_nothing_to_learn_from_it(lesson, tiny_job):
    bench, teacher = lesson().bench, model_of(tiny_job)
    objective = Objective(copy.deepcopy(teacher), bench.compute, teacher)
    batches = list(bench.calibration(teacher, 96, shared=False, activity=""))
    objective.fit_adapters(batches)
    losses = objective.eval()(bench.compute.load(batches[0]))
    assert abs(losses["teacher_scores"]) < 1e-4 and abs(losses["teacher_boxes"]) < 1e-4
    assert losses["teacher_features"] < 0.01


def test_a_frozen_backbone_keeps_its_weights_and_the_kept_epoch_is_handed_on(lesson, tiny_job):
    first, last = (lesson(str(keep), frozen_epochs=1).run(keep) for keep in (1, 3))
    start = model_of(tiny_job)
    assert (first.kept_epoch, last.kept_epoch) == (1, 3)
    assert torch.equal(first.model.model[1].conv.weight, start.model[1].conv.weight)
    assert not torch.equal(first.model.model[4].conv.weight, start.model[4].conv.weight)
    assert not torch.equal(last.model.model[1].conv.weight, start.model[1].conv.weight)
