"""What must hold for every family, task and variant."""

import copy
import functools
import json
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models import SIZE, noise, raw, untrained
from tests.pruning.choices import kill, random_options
from tests.yolo.stock import run_stock
from tests.yolo.tasks import CPU, images_of, index_of
from yoloprune.demo import CLASSES
from yoloprune.pruning.allocation import allowed_widths
from yoloprune.pruning.cost import PARAMS, CostModel, count_flops, count_params
from yoloprune.pruning.cut import cut
from yoloprune.pruning.groups import find_families
from yoloprune.recipe import Prune
from yoloprune.runtime import open_onnx
from yoloprune.training.learner import Learner
from yoloprune.training.objective import Objective
from yoloprune.training.schedule import Schedule
from yoloprune.yolo import architecture, checkpoint, heads
from yoloprune.yolo.anatomy import SECOND_HEAD, attention_widths, layers, task_of
from yoloprune.yolo.data import shuffled
from yoloprune.yolo.export import to_onnx
from yoloprune.yolo.tracing import OUTPUT

# The larger scales are here for blocks that the nano ones lack.
STOCK = [
    *("yolov5n", "yolov8n", "yolov8n-p2", "yolov8n-p6", "yolov8n-ghost", "yolov9t", "yolov9e", "yolov10n", "yolov10s"),
    *("yolo11n", "yolo11m", "yolo12n", "yolo12l", "yolo26n"),
    *("yolov8n-seg", "yolo11n-pose", "yolo12n-obb", "yolov8n-cls"),
    *("yolo26n-seg", "yolo26n-pose", "yolo26n-obb", "yolo26n-cls"),
]
VARIANTS = ["yolov8n-faster-gfpn", "yolov8n-ghost-hgnetv2", "yolov8n-convnextv2"]
CLASS_COUNTS = {"yolov8n-p2": 1, "yolov8n-p6": 2, "yolo11n": 80}
# A dead channel still counts towards a LayerNorm's mean and spread. The cut makes up for that only on average.
LAYER_NORM_TOLERANCE = {"yolov8n-convnextv2": 0.25}
FINE = Prune(step=4, min_width=4)


def model_of(name):
    model = untrained(f"{name}.yaml", len(CLASSES) if name.endswith("cls") else CLASS_COUNTS.get(name, 3))
    if task_of(model) == "pose":
        model = untrained(f"{name}.yaml", 3, (5, 3))
    return model


@functools.cache
def families_of(name):
    return find_families(model_of(name))


def halved(name):
    model, options = model_of(name), random_options(families_of(name))
    cost = CostModel(model, options.families, 640)
    return model, options.choice(options.allocate(cost, cost.full / 2))


def cut_dead(name, model, choice):
    alive = raw(model)
    kill(model, families_of(name), choice)
    small, dead = cut(model, choice, noise()), raw(model)
    assert (dead - alive).abs().max() > 0.05, "the channels mattered before they were killed"
    if share := LAYER_NORM_TOLERANCE.get(name):
        assert (raw(small) - dead).norm() < share * (alive - dead).norm()
    else:
        torch.testing.assert_close(raw(small), dead, atol=1e-5, rtol=1e-5)
    return small


def check_reload_and_export(small):
    """Returns the file."""
    content = checkpoint.dump(small)
    reloaded = checkpoint.load(content, "the cut")
    torch.testing.assert_close(raw(reloaded), raw(small), atol=0.05, rtol=0.01)  # The file holds float16.
    with torch.no_grad():
        expected = heads.predict(heads.frozen_copy(reloaded, CPU), noise(), CPU)
    exported = open_onnx({"cut.onnx": to_onnx(reloaded, SIZE, 17)}, 1)(noise().numpy())
    torch.testing.assert_close(list(map(torch.from_numpy, exported)), list(expected), atol=2e-3, rtol=1e-4)
    return content


def check_training_step(small, teacher, shapes_for):
    student, teacher = copy.deepcopy(small), copy.deepcopy(teacher)
    index = index_of(shapes_for(task_of(student)), task_of(student))
    for model in (student, teacher):
        model.args |= {"imgsz": SIZE}
        if len(model.names) < len(index.names):
            architecture.adopt_classes(model, index.names, SIZE)
    images = images_of(index, student, augment=True, cache_bytes=0)
    learner = Learner(Objective(student, CPU, teacher), Schedule(1, 1, 4, "adamw", 1e-3, 0), CPU, None)
    learner.start_epoch(0)
    stem = next(student.parameters())
    before = stem.detach().clone()
    stepped = learner.step(list(images.batches(shuffled(len(images), 4, 0, 0)[:1], CPU)), 0)
    assert not stepped.lost and not torch.equal(stem, before)
    assert stepped.losses["teacher_scores"] > 0


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Numbered, since Ultralytics takes a file called yolov5n.pt for one that it should download."""
    folder = tmp_path_factory.mktemp("halved")
    return {name: folder / f"{number}.pt" for number, name in enumerate(STOCK + VARIANTS)}


@pytest.mark.parametrize("name", STOCK + VARIANTS)
def test_a_model_is_halved_exactly_and_still_trains_reloads_and_exports(name, shapes_for, files):
    (model, choice), families = halved(name), families_of(name)
    assert {family.lock for family in families} == {None, OUTPUT}
    assert {layer for family in families for layer in family.layers} == set(layers(model))
    nothing = {group: torch.empty(0, dtype=torch.long) for family in families for group in family.groups}
    assert torch.equal(raw(cut(model, nothing, noise())), raw(model))

    small = cut_dead(name, model, choice)
    assert 0.48 <= count_flops(small, 640) / count_flops(model, 640) <= 0.5
    widths = {layer: own.width for layer, own in layers(small).items()}
    assert all(width == widths[layer.replace(SECOND_HEAD, "")] for layer, width in widths.items())
    check_training_step(small, model_of(name), shapes_for)
    files[name].write_bytes(check_reload_and_export(small))


def test_stock_ultralytics_loads_and_runs_every_stock_model_that_was_cut(files, tmp_path):
    expected = {}
    for name in STOCK:
        if not (file := files[name]).exists():
            file.write_bytes(checkpoint.dump(cut(*halved(name), noise())))
        ours = checkpoint.load(file.read_bytes(), name)
        head = ours.model[-1]
        expected[name] = [task_of(ours), len(ours.names), count_params(ours), getattr(head, "kpt_shape", None)]
    code = f"""
import json, numpy
from ultralytics import YOLO
found = {{}}
for name, path in {[(name, str(files[name])) for name in STOCK]}:
    yolo = YOLO(path)
    count, head = sum(weight.numel() for weight in yolo.model.parameters()), yolo.model.model[-1]
    found[name] = [yolo.task, len(yolo.names), count, getattr(head, "kpt_shape", None)]
    assert len(yolo.predict(numpy.zeros((64, 64, 3), "uint8"), imgsz=64, device="cpu")) == 1
    if hasattr(head, "one2one_cv2"):
        assert len(YOLO(path).predict(numpy.zeros((64, 64, 3), "uint8"), imgsz=64, device="cpu", nms=False))
print(json.dumps(found))
"""
    assert json.loads(run_stock(code, tmp_path)) == json.loads(json.dumps(expected))


def random_cut(name, seed):
    generator, families = random.Random(seed), families_of(name)
    removed = np.array([family.size - generator.choice(allowed_widths(family, FINE)) for family in families])
    return removed, random_options(families, FINE, seed).choice(removed)


@pytest.mark.parametrize("name", STOCK + VARIANTS)
@settings(max_examples=2)
@given(seed=st.integers(0, 1000))
def test_at_any_widths_dead_channels_go_unnoticed_and_the_cost_is_as_predicted(name, seed):
    model, families, (removed, choice) = model_of(name), families_of(name), random_cut(name, seed)
    small = cut_dead(name, model, choice)
    assert count_flops(small, 320) == CostModel(model, families, 320)(removed) < count_flops(model, 320)
    assert count_params(small) == CostModel(model, families, 320, PARAMS)(removed)
    assert {family.lock for family in find_families(small)} == {None, OUTPUT}, "it can be cut again"
    torch.testing.assert_close(
        *(one(noise())[0] for one in (copy.deepcopy(small).fuse(verbose=False), small)), atol=2e-3, rtol=1e-4
    )


@settings(max_examples=8)
@given(name=st.sampled_from([name for name in STOCK + VARIANTS if "n" in name]), seed=st.integers(0, 1000))
def test_at_any_widths_a_model_trains_reloads_and_exports(shapes_for, name, seed):
    model = model_of(name)
    small = cut(model, random_cut(name, seed)[1], noise())
    check_training_step(small, model, shapes_for)
    check_reload_and_export(small)


@pytest.mark.parametrize("name", ["yolov10n", "yolo11n", "yolo12n", "yolo26n"])
def test_attention_is_pruned_inside(name):
    model, families = model_of(name), families_of(name)
    removed = np.array([family.size // 2 * any(group.attends for group in family.groups) for family in families])
    small = cut_dead(name, model, random_options(families).choice(removed))
    before, after = attention_widths(model), attention_widths(small)
    assert before and all(after[layer][0] == width // 2 for layer, (width, _) in before.items())
