"""How long distill trains, how fast, and for how long with its teacher."""

from types import SimpleNamespace as Bag

import pytest

from yoloprune.recipe import Recipe
from yoloprune.stages.distill import schedule_for


def schedule(kept, **settings):
    """For a cut that has lost a quarter of the accuracy, with 100 steps in an epoch."""
    whole = Bag(stage="prepare", cost=Bag(flops=1000), accuracy=Bag(map=0.8))
    cut = Bag(stage="prune", cost=Bag(flops=1000 * kept), accuracy=Bag(map=0.6))
    return schedule_for(
        Bag(
            recipe=Recipe(model="best.pt", data="data.yaml", distill=settings),
            bench=Bag(setup=Bag(batch=16, train_images=1600)),
            compute=Bag(world=1),
            baseline=whole,
            previous=cut,
            earlier=[whole, cut],
        )
    )


@pytest.mark.parametrize(
    ("kept", "settings", "epochs", "taught"),
    [
        (0.7, {}, 10, 10),
        (0.247, {}, 20, 20),
        (0.12, {"epochs": 30}, 30, 15),
        (0.01, {"epochs": 2}, 2, 1),
        (0.5, {"teacher_epochs": 3}, 10, 3),
        (0.1, {"epochs": 5, "teacher_epochs": 50}, 5, 5),
    ],
)
def test_a_deep_cut_trains_longer_and_its_teacher_leaves_early(kept, settings, epochs, taught):
    found = schedule(kept, **settings)
    assert (found.epochs, found.epochs - found.untaught_epochs) == (epochs, taught)


def test_too_few_epochs_raise_the_rate_unless_it_is_given():
    assert [schedule(0.5, **given).lr for given in ({}, {"epochs": 2}, {"epochs": 2, "lr": 1e-3})] == [2e-3, 4e-3, 1e-3]
