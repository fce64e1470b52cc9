import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ultralytics.nn.modules import Conv

from tests.models import noise, raw, untrained
from tests.yolo.tasks import CPU, HEADS, images_of, index_of, tiny
from yoloprune.recipe import Distill
from yoloprune.training.learner import Learner
from yoloprune.training.local_ray import LOOPBACK
from yoloprune.training.objective import Objective
from yoloprune.training.schedule import Schedule
from yoloprune.yolo import heads

every_head = pytest.mark.parametrize("head", HEADS)
BACKGROUND = 4  # The one image of these batches that has no object.


@pytest.fixture
def batch_of(shapes_for):
    def batch(model, numbers=range(5), load=CPU.load):
        index = index_of(shapes_for(model.task), model.task)
        train = index.train.take(range(5))
        if model.task != "classify":
            train = replace(train, starts=np.minimum(train.starts, train.starts[BACKGROUND]))
        images = images_of(replace(index, train=train), model, augment=True)
        return load(next(images.batches([[(number, number, False) for number in numbers]], CPU)))

    return batch


def lively(head, seed=0):
    """In a fresh model the signal fades out, and all anchors would be alike."""
    model = tiny(head, seed)
    torch.optim.swa_utils.update_bn([noise(4)], model)
    return model


def gradients(objective, parts):
    objective.zero_grad()
    tally = sum(objective.tally(part) for part in parts)
    losses = sum(torch.stack(list(objective(part, tally).values())) for part in parts)
    losses.sum().backward()
    return losses, {name: weight.grad for name, weight in objective.named_parameters() if ".dfl." not in name}


@every_head
@pytest.mark.parametrize("epoch", [0, 2, 4])
def test_the_loss_and_its_gradients_are_those_of_ultralytics(batch_of, head, epoch):
    model = lively(head).requires_grad_().train()
    model.args |= {"epochs": 5, "overlap_mask": epoch != 2}
    stock, batch = copy.deepcopy(model), batch_of(model)
    stock.args = SimpleNamespace(**model.args)
    criterion = stock.init_criterion()
    for _ in range(epoch * hasattr(criterion, "update")):
        criterion.update()
    expected = criterion(stock(batch["img"]), batch)[0].sum() / (1 if head == "Classify" else 5)
    if head == "Segment26":
        # Ultralytics also counts the semantic loss with the second head, where it has no gradient.
        expected = (
            expected - criterion.o2o * criterion.one2one.loss(stock(batch["img"])["one2one"], batch)[1]["sem_loss"]
        )
    expected.backward()

    objective = Objective(model, CPU, first_epochs=5)
    objective.start_epoch(epoch)
    losses, found = gradients(objective, [batch])
    torch.testing.assert_close(losses.sum(), expected)
    for name, weight in stock.named_parameters():
        if weight.grad is not None:
            assert (found[f"student.{name}"] - weight.grad).norm() <= 1e-3 * weight.grad.norm() + 1e-6, name


def test_fine_tuning_weighs_two_heads_as_the_end_of_training_does(batch_of):
    model = lively("Detect26")
    batch, first, later = batch_of(model), Objective(model, CPU, first_epochs=5), Objective(model, CPU)
    assert first(batch)["box"] != later(batch)["box"]
    first.start_epoch(4)
    torch.testing.assert_close(first(batch), later(batch))


@every_head
def test_losses_and_gradients_do_not_depend_on_how_a_batch_is_shared(batch_of, head):
    student = lively(head).requires_grad_()
    objective = Objective(student, CPU, lively(head, seed=1)).eval()
    whole = gradients(objective, [batch_of(student)])
    shared = gradients(objective, [batch_of(student, part) for part in ([0], [1, 2, 3], [BACKGROUND])])
    torch.testing.assert_close(shared, whole, atol=1e-4, rtol=1e-3)
    assert (whole[0] > 0).all()


def stepped(head, batch, compute):
    """Two steps, since DDP only misses a gradient in the step after. BatchNorm would depend on the shard."""
    objective = Objective(lively(head), compute, lively(head, seed=1))
    learner = Learner(objective, Schedule(1, 2, 5, "sgd", 0.01, 0), compute, None)
    learner.start_epoch(0)
    objective.eval()
    for step in range(2):
        learner.step([batch], step)
    learner.end_epoch()
    return objective.student.state_dict()


def one_rank(rank, shards, folder):
    torch.distributed.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    compute = replace(CPU, rank=rank, world=2)
    torch.save({head: stepped(head, both[rank], compute) for head, both in shards.items()}, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_workers_take_the_steps_of_one_even_if_one_sees_no_object(batch_of, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    tried = ["Segment26", "Pose26", "OBB26", "Classify"]
    shards = {
        head: [batch_of(tiny(head), part, load=dict) for part in (range(BACKGROUND), [BACKGROUND])] for head in tried
    }
    torch.multiprocessing.spawn(one_rank, (shards, tmp_path), nprocs=2)
    alone = {head: stepped(head, batch_of(tiny(head), load=dict), CPU) for head in tried}
    for rank in "01":
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), alone, atol=1e-5, rtol=1e-4)
    for head in tried:
        assert (alone[head]["model.0.conv.weight"] - lively(head).model[0].conv.weight).abs().max() > 1e-4


def test_the_flow_loss_is_floored_for_the_whole_batch(batch_of):
    objective = Objective(lively("Pose26"), CPU)
    batch = batch_of(objective.student)
    tally = objective.tally(batch)
    assert objective(batch, tally)["flow"] > 0
    tally[1] *= -1  # As if the other workers' parts outweighed this one.
    assert objective(batch, tally)["flow"] == 0


@every_head
def test_every_weight_gets_a_gradient_from_a_batch_without_objects(batch_of, head):
    """Or DDP would wait for it."""
    student = lively(head).requires_grad_()
    losses, found = gradients(Objective(student, CPU).train(), [batch_of(student, [BACKGROUND])])
    assert losses.isfinite().all()
    assert [name for name, gradient in found.items() if gradient is None or not gradient.isfinite().all()] == []


@every_head
def test_every_output_of_every_head_is_drawn_to_the_teachers(head):
    teacher = heads.teacher_copy(lively(head), CPU)
    taught = heads.run(teacher, noise(), CPU)
    distance = lambda outputs: sum(term.total for term in heads.teacher_terms(outputs, taught, teacher, Distill()))  # noqa: E731
    assert abs(distance(taught)) < 1e-4
    for number, outputs in enumerate(taught.heads):
        for name in outputs.keys() - {"kpts_sigma"}:
            off = copy.deepcopy(taught)
            moved = off.heads[number][name] = (outputs[name] + torch.randn_like(outputs[name])).requires_grad_()
            assert distance(off) > 1e-3, (number, name)
            assert (torch.autograd.grad(distance(off), moved)[0] * (moved - outputs[name])).sum() > 0, (number, name)


@every_head
def test_predictions_are_those_of_an_export(head):
    model = lively(head)
    stock = copy.deepcopy(model).fuse(verbose=False)
    stock.model[-1].export = True
    expected = stock(noise())
    found = heads.predict(heads.frozen_copy(model, CPU), noise(), CPU)
    torch.testing.assert_close(found, expected if isinstance(expected, tuple) else (expected,), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("head", ["Segment26", "Pose26", "v10Detect"])
def test_a_fused_model_trains_with_what_it_has_left(batch_of, head):
    fused = lively(head).fuse(verbose=False).requires_grad_()
    losses, found = gradients(Objective(fused, CPU, fused).train(), [batch_of(fused)])
    assert losses.isfinite().all() and all(gradient is not None for gradient in found.values())


@pytest.mark.parametrize("name", ["yolo26n-seg.yaml", "yolov9t.yaml"])
def test_a_frozen_copy_keeps_every_block_and_output(name):
    model = untrained(name)
    frozen = heads.frozen_copy(model, CPU)
    blocks = [[name for name, block in one.named_modules() if isinstance(block, Conv)] for one in (model, frozen)]
    assert blocks[0] == blocks[1]
    assert not any(isinstance(block, torch.nn.BatchNorm2d) for block in frozen.modules())
    torch.testing.assert_close(raw(frozen), raw(model), atol=1e-3, rtol=1e-3)
