from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.training.tiny import assert_same
from yoloprune.training.schedule import Schedule

COURSE = {"epochs": 6, "steps_per_epoch": 3, "repeats": 3}


def images_seen(module):
    """A list that gains each batch of 8 which the module is given."""
    seen = []
    module.register_forward_pre_hook(lambda _, given: seen.append(given[0].clone()) if len(given[0]) == 8 else None)
    return seen


@given(epochs=st.integers(1, 400), repeats=st.integers(1, 20))
def test_epochs_fall_into_the_fewest_runs_that_are_short_enough_and_nearly_equal(epochs, repeats):
    schedule = Schedule(epochs, 1, 2, "adamw", 1e-3, 0, repeats=repeats)
    firsts = [schedule.drawn_in(epoch) for epoch in range(epochs)]
    lengths = Counter(firsts)
    assert firsts == sorted(firsts) and all(firsts.index(first) == first for first in lengths)
    assert len(lengths) == -(-epochs // repeats)
    assert max(lengths.values()) <= min(repeats, min(lengths.values()) + 1)


def test_the_teacher_sees_each_batch_once_and_the_student_in_every_epoch_of_a_run(lesson):
    course = lesson(**COURSE)
    taught, learned = images_seen(course.learner.objective.teacher.model.model[0]), images_seen(course.stem)
    course.run()
    assert (len(taught), len(learned)) == (6, 18)
    order = [next(n for n, one in enumerate(taught) if torch.equal(one, batch)) for batch in learned]
    epochs = [order[start : start + 3] for start in range(0, 18, 3)]
    assert [sorted(epoch) for epoch in epochs] == [[0, 1, 2]] * 3 + [[3, 4, 5]] * 3
    assert len(set(map(tuple, epochs))) > 2


def test_the_room_for_lessons_changes_how_often_the_teacher_runs_and_not_the_result(lesson):
    roomy = lesson("roomy", **COURSE)
    expected = roomy.run().model
    size = roomy.learner.objective.teacher.lesson({"img": torch.zeros(8, 3, 64, 64)}).size
    for room, runs in ((0, 18), (size, 14)):
        tight = lesson(str(room), budget=room, **COURSE)
        taught = images_seen(tight.learner.objective.teacher.model.model[0])
        assert_same(tight.run().model, expected)
        assert len(taught) == runs


def test_a_resume_inside_a_run_of_epochs_ends_with_the_same_weights(lesson):
    with pytest.raises(KeyboardInterrupt):
        lesson(**COURSE).stop_at(4).run()
    assert_same(lesson(**COURSE).run().model, lesson("whole", **COURSE).run().model)
