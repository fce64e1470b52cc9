"""Batches that are not finite, and runs that blow up."""

import pytest
import torch

from tests.training.tiny import assert_same
from yoloprune.compute import Compute
from yoloprune.errors import Failed
from yoloprune.training import checkpoints


def first_batch(lesson):
    lesson.learner.penalty = None  # It moves gammas whatever the batch.
    lesson.learner.start_epoch(0)
    return [next(lesson.bench.calibration(lesson.student, 8, shared=False, activity=""))]


def nan_features(lesson):
    return lesson.stem.register_forward_hook(lambda _, __, features: features * torch.nan)


def nan_gradient(lesson):
    return lesson.stem.conv.weight.register_hook(lambda gradient: gradient * torch.nan)


def overflowing_statistics(lesson):
    def overflow(norm, *_):
        norm.running_var.data.fill_(torch.inf)

    return lesson.stem.bn.register_forward_hook(overflow)


@pytest.mark.parametrize("optimizer", ["muon", "adamw", "sgd"])
@pytest.mark.parametrize("fault", [nan_features, nan_gradient, overflowing_statistics])
def test_a_bad_batch_leaves_no_trace_in_weights_average_statistics_or_optimizer(lesson, fault, optimizer):
    clean, spoiled = lesson(optimizer=optimizer), lesson(optimizer=optimizer)
    spoiled.learner.load_state_dict(checkpoints.copied(clean.learner.state_dict()))
    batch, _ = first_batch(clean), first_batch(spoiled)
    with fault(spoiled):
        assert spoiled.learner.step(batch, 0).lost
    for one in (clean, spoiled):
        assert not any(one.learner.step(batch, step).lost for step in (1, 2))
    for mine, theirs in ((spoiled.student, clean.student), (spoiled.learner.ema, clean.learner.ema)):
        floats = [{k: v for k, v in one.state_dict().items() if v.is_floating_point()} for one in (mine, theirs)]
        torch.testing.assert_close(*floats, atol=0, rtol=0)


def test_skipped_batches_are_counted_and_left_out_of_the_losses(lesson):
    spoiled = lesson(steps_per_epoch=4).spoil(lambda number: number in (1, 11))
    result = spoiled.run()
    assert spoiled.reporter.warnings == ["2 of 12 batches were skipped, because their loss or gradient was not finite."]
    assert all(0 < loss < 10 for epoch in result.history for loss in epoch.losses.values())


def test_overflows_while_float16_finds_its_loss_scale_are_no_fault(lesson):
    scaled = lesson(
        compute=Compute(torch.device("cpu"), torch.float16), optimizer="muon", epochs=1, steps_per_epoch=16, batch=2
    )
    result = scaled.run()
    assert scaled.learner.scaler.get_scale() < torch.GradScaler("cpu").get_scale() and scaled.reporter.warnings == []
    assert not torch.equal(result.model.model[4].conv.weight, scaled.teacher.model[4].conv.weight)


def test_a_run_that_diverges_goes_back_with_a_lower_rate_which_a_resume_keeps(lesson):
    def unstable(folder):
        made, pending = lesson(folder, epochs=4), {5}

        def blow_up(number):
            if number in pending:
                pending.clear()
                made.stem.conv.weight.data.mul_(1e30)

        return made.before_steps(blow_up)

    whole = unstable("whole")
    result = whole.run()
    said = ["Training diverged in epoch 3, so it went back to the start of epoch 2 with 1/4 of the learning rate."]
    assert whole.reporter.warnings == said and len(result.history) == 4 and whole.learner.sound()
    assert whole.learner.optimizers[0].param_groups[0]["lr"] == whole.learner.schedule.rate(7) / 4

    with pytest.raises(KeyboardInterrupt):
        unstable("broken").stop_at(7).run()
    resumed = lesson("broken", epochs=4)
    assert_same(resumed.run().model, result.model)
    assert resumed.reporter.warnings == said


@pytest.mark.parametrize("how", ["nan", "rate"])
def test_a_run_that_keeps_diverging_fails_and_saves_nothing_that_is_not_finite(lesson, how):
    doomed = lesson().spoil(lambda number: number >= 4) if how == "nan" else lesson(lr=1e30)
    with pytest.raises(Failed, match=r"stopped being finite in epoch \d, even at 1/64 of the learning rate"):
        doomed.run()
    saved = checkpoints.latest(doomed.folder)
    for weights in (saved.kept, saved.learner["ema"], saved.learner["objective"]):
        assert all(values.half().isfinite().all() for values in weights.values())


def test_a_model_that_comes_in_broken_is_neither_trained_nor_saved(lesson):
    broken = lesson()
    broken.stem.conv.weight.data[0] = torch.nan
    with pytest.raises(Failed, match="weights that are not finite"):
        broken.run()
    assert not list(broken.folder.walk())
