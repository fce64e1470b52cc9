import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

from tests.display.records import FAST, SLOW
from tests.models import noise, untrained
from tests.yolo.tasks import CPU, HEADS, SIZE, fitted, index_of, tiny
from yoloprune.conclusion import EXPORT_TOLERANCE
from yoloprune.errors import Refused
from yoloprune.progress import Reporter
from yoloprune.recipe import Export, Recipe
from yoloprune.results import Setup
from yoloprune.stages.context import Bench
from yoloprune.stages.deployment import Stopwatch, deployments, try_exports
from yoloprune.stages.export import Calibration, deliver, in_runtime
from yoloprune.store import at
from yoloprune.yolo import rknn
from yoloprune.yolo.validation import predictor, validate

EVERY = {"formats": ["onnx", "openvino", "ncnn"], "int8": True, "calibration": 32}


def recipe(**export):
    return Recipe(model="best.pt", data="data.yaml", export=export)


def bench_for(data, task, **export):
    index = index_of(data, task)
    setup = Setup(task=task, names=[], imgsz=SIZE, batch=16, train_images=len(index.train), val_images=len(index.val))
    return Bench(index, setup, recipe(**export), CPU, Reporter("export", lambda _: None))


@pytest.mark.parametrize("head", ["Segment26", "Pose", "OBB26", "Classify"])
def test_every_export_of_every_task_scores_like_pytorch_and_loads_in_ultralytics(head, shapes_for, tmp_path):
    from ultralytics import YOLO

    task = HEADS[head][0]
    bench = bench_for(shapes_for(task), task, **EVERY)
    model = fitted(tiny(head), bench.index, 12)
    squares = bench.images(bench.index.val, model, cache=True)
    in_torch = validate(predictor(model, CPU), squares, CPU).map
    assert in_torch > 0.1
    for deployment in deployments(bench.recipe.export, SIZE):
        files = deployment.make(model, Calibration(bench, model))
        score = validate(in_runtime(deployment.open(files)), squares, CPU).map
        # On forty images one object is worth points. An export that is wrong loses nearly all.
        exact = deployment.kind.title == "ONNX"
        assert score == pytest.approx(in_torch, abs=EXPORT_TOLERANCE if exact else in_torch / 4), deployment.kind.title
        for name, content in files.items():
            (at(tmp_path) / name).write(content)
        loaded = YOLO(tmp_path / deployment.kind.name, task=task)
        assert loaded.predict(np.zeros((SIZE, SIZE, 3), np.uint8), device="cpu", verbose=False)[0].names == model.names


def test_export_is_scored_and_timed_against_the_original_in_its_format(trained, shapes):
    bench = bench_for(at(shapes), "detect", formats="ncnn", threads=2)
    squares = bench.images(bench.index.val, trained)
    record, files = deliver(deployments(bench.recipe.export, SIZE)[0], bench, tiny("Pose"), trained, squares)
    assert record.files == [
        f"model_ncnn_model/{name}" for name in ("metadata.yaml", "model.ncnn.bin", "model.ncnn.param")
    ]
    assert 5 * record.original_file_bytes < record.file_bytes == sum(map(len, files.values()))
    assert record.accuracy.map == pytest.approx(validate(predictor(trained, CPU), squares, CPU).map, abs=0.01)
    assert record.timing.runtime.startswith("NCNN") and record.timing.runtime.endswith("batch 1, 64 px, 2 threads")
    assert record.timing.latency.p10 <= record.timing.latency.median <= record.timing.latency.p90
    assert record.timing.machine and not record.unverified


def test_int8_covers_the_convolutions_but_not_those_that_give_boxes_and_scores(trained, shapes):
    bench = bench_for(at(shapes), "detect", int8=True, calibration=24)
    images, squares = Calibration(bench, trained), bench.images(bench.index.val, trained)
    deployment = deployments(bench.recipe.export, SIZE)[1]
    files = deployment.make(trained, images)
    nodes = onnx.load_from_string(files["model_int8.onnx"]).graph.node
    restored = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    floating = [node.name for node in nodes if node.op_type == "Conv" and node.input[1] not in restored]
    assert len(floating) == 6 and all(name.endswith(".2/Conv") for name in floating)
    score = validate(in_runtime(deployment.open(files)), squares, CPU).map
    assert score > validate(predictor(trained, CPU), squares, CPU).map - 0.03


def test_calibration_takes_only_training_images(trained, shapes):
    bench = bench_for(at(shapes), "detect", calibration=24)
    train = bench.images(bench.index.train, trained)
    known = {train[number, 0, False]["img"].numpy().tobytes() for number in range(len(train))}
    chosen = {image.numpy().tobytes() for image in Calibration(bench, trained)}
    assert len(chosen) == 24 and chosen < known


def test_ncnn_agrees_with_pytorch_through_attention_and_leaves_the_working_directory_alone(
    tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "debug.bin").write_text("mine")
    model, images = untrained("yolo26n.yaml").eval(), (noise() * 255).byte()
    deployment = deployments(Export(formats="ncnn"), SIZE)[0]
    runner = deployment.open(deployment.make(model))
    tolerance = 1e-3 if runner.precision == "float32" else 0.5
    torch.testing.assert_close(in_runtime(runner)(images), predictor(model, CPU)(images), atol=tolerance, rtol=1e-3)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("debug.bin", "mine")]
    assert capfd.readouterr() == ("", "")


def test_stopwatch_measures_in_the_first_format_that_can_run(monkeypatch):
    monkeypatch.setenv(rknn.PYTHON, sys.executable)
    timed = []

    def timer(runners, shape):
        timed.extend(runner.runtime.split()[0] for runner in runners)
        return [SLOW, FAST]

    monkeypatch.setattr("yoloprune.runtime.time_side_by_side", timer)
    model = tiny("Pose")
    assert Stopwatch(model, SIZE, recipe(formats="rknn,openvino")).speedup(model) == SLOW.median / FAST.median
    assert timed == ["OpenVINO", "OpenVINO"]


@pytest.mark.parametrize(
    ("export", "absent", "advice"),
    [
        ({"formats": "ncnn,openvino"}, ["pnnx", "openvino"], r"pip install 'yoloprune\[ncnn,openvino\]'"),
        ({"formats": "openvino", "int8": True}, ["nncf"], r"pip install 'yoloprune\[openvino\]'"),
        ({"formats": "tensorrt"}, [], "sees no GPU.*target.device=jetson"),
        ({"formats": "rknn"}, [], f"rknn-toolkit2.*{rknn.PYTHON}"),
    ],
)
def test_what_a_format_lacks_is_named(export, absent, advice, monkeypatch):
    monkeypatch.delenv(rknn.PYTHON, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for package in absent:
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(Refused, match=advice):
        try_exports(tiny("Pose"), SIZE, recipe(**export))


def test_python_without_rockchips_toolkit_fails_in_the_trial(monkeypatch):
    monkeypatch.setenv(rknn.PYTHON, sys.executable)
    with pytest.raises(Refused, match=r"trial RKNN export.*No module named 'rknn'"):
        try_exports(tiny("Pose"), SIZE, recipe(formats="rknn"))


def test_openvino_neither_calls_home_nor_writes_to_the_home_folder(tmp_path, pytestconfig):
    code = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo", "urllib.Request") and os._exit(9))
from tests.yolo.tasks import tiny
from yoloprune.recipe import Recipe
from yoloprune.stages.deployment import try_exports
try_exports(tiny("Pose"), 64, Recipe(model="a", data="b", export={"formats": "openvino", "int8": True}))
"""
    # Any of these would turn the telemetry off by itself.
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("CI", "OPENVINO", "NNCF"))}
    done = subprocess.run(
        [sys.executable, "-c", code], env=kept | {"HOME": str(tmp_path)}, cwd=pytestconfig.rootpath, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert not list(tmp_path.glob("intel*"))
