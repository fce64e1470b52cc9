"""How long distill trains, and at what rate."""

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


@pytest.mark.parametrize(("kept", "epochs"), [(0.7, 10), (0.5, 10), (0.25, 20), (0.1, 33)])
def test_each_halving_gets_ten_epochs(kept, epochs):
    assert schedule(kept).epochs == epochs


def test_too_few_epochs_raise_the_rate_unless_it_is_given():
    assert [schedule(0.5, **given).lr for given in ({}, {"epochs": 2}, {"epochs": 2, "lr": 1e-3})] == [2e-3, 4e-3, 1e-3]
