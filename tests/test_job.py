"""Whole jobs, through the command line and the Python API."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import yoloprune
from tests.models import bench_of, stage_file
from tests.yolo.stock import run_stock, stock_map
from yoloprune import cli
from yoloprune.results import Result
from yoloprune.stages import sparsify
from yoloprune.yolo import architecture, checkpoint
from yoloprune.yolo.anatomy import layers

TOP = [".yoloprune", "model.onnx", "model.pt", "report.html", "result.json"]


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in Path(folder).rglob("*") if path.is_file()}


def stage(result, name):
    return next(done for done in result.stages if done.stage == name)


def widths(path):
    return {name: layer.conv.weight.shape for name, layer in layers(checkpoint.load(path.read_bytes(), "")).items()}


@pytest.fixture
def job(teacher, shapes, tmp_path):
    return {"model": teacher, "data": shapes, "output": tmp_path / "out", "preset": "oneshot"}


def command(job, *words):
    return cli.main(["run", *(f"{key}={value}" for key, value in job.items()), *words])


def test_a_job_halves_the_flops_keeps_the_accuracy_and_writes_its_four_files(finished):
    output = Path(finished.output)
    assert sorted(path.name for path in output.iterdir()) == TOP
    assert [done.stage for done in finished.stages] == ["prepare", "train", "sparsify", "prune", "distill", "export"]
    assert 0.48 <= finished.after.cost.flops / finished.before.cost.flops <= 0.5
    assert finished.before.accuracy.map > 0.5 and finished.map_drop < 0.1
    assert Result.load((output / "result.json").read_bytes(), "") == finished
    assert finished.after.cost.file_bytes == (output / "model.pt").stat().st_size
    assert widths(output / "model.pt") == widths(stage_file(finished, "prune")) != widths(stage_file(finished, "train"))
    assert all(width.after % 16 == 0 for width in stage(finished, "prune").widths if width.after != width.before)
    assert not list(output.rglob("checkpoints/*"))


def test_sparse_training_makes_the_cut_free(finished):
    sparse = stage(finished, "sparsify")
    assert 0.73 <= sparse.cost.flops / finished.before.cost.flops <= 0.75, "it trains only what the first cut left"
    assert sparse.sparsity.overall > 0.1 and sparse.gammas.before[0] == 0 < sparse.gammas.after[0]
    assert set(sparse.history[-1].sparsity.sections) == {"backbone", "neck", "head"}
    assert stage(finished, "prune").accuracy.map == pytest.approx(sparse.accuracy.map, abs=1e-3)


def test_the_export_scores_like_pytorch_and_its_speedup_is_the_measured_one(finished):
    onnx = finished.deployment
    assert onnx.accuracy.map == pytest.approx(stage(finished, "export").square_accuracy.map, abs=1e-3)
    assert finished.speedup == finished.before.latency.median / finished.after.latency.median
    latency = onnx.timing.latency
    assert latency.p10 <= latency.median <= latency.p90 and "64 px" in finished.runtime


def test_stock_ultralytics_validates_predicts_and_exports_the_result(finished, shapes, tmp_path):
    for name in ("model.pt", "model.onnx"):
        shutil.copy(Path(finished.output, name), tmp_path / f"ours{Path(name).suffix}")
    assert stock_map(tmp_path / "ours.pt", shapes.parent, tmp_path, 64) == pytest.approx(
        finished.after.accuracy.map, abs=2e-3
    )
    code = f"""
from ultralytics import YOLO
image = {str(shapes.parent / "images/val/00000.jpg")!r}
found = [YOLO(name).predict(image, device="cpu")[0] for name in ("ours.pt", "ours.onnx")]
found.append(YOLO(YOLO("ours.pt").export(format="onnx", device="cpu")).predict(image, device="cpu")[0])
import json; print(json.dumps([[one.names[int(c)] for c in one.boxes.cls] for one in found]))
"""
    first, *others = json.loads(run_stock(code, tmp_path))
    assert first and set(first) <= {"triangle", "square", "disc"} and others == [first, first]


def test_the_documented_way_to_train_further_keeps_the_pruned_widths(finished, shapes, tmp_path, pytestconfig):
    page = (pytestconfig.rootpath / "docs/results.md").read_text()
    code = next(block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "Trainer" in block)
    shutil.copytree(shapes.parent, tmp_path, dirs_exist_ok=True)
    shutil.copytree(finished.output, tmp_path / "runs/half")
    best = run_stock(
        code.replace("epochs=20", "epochs=1, plots=False, device='cpu'") + "print(model.trainer.best)", tmp_path
    )
    assert widths(tmp_path / best) == widths(Path(finished.output, "model.pt"))


def test_an_output_belongs_to_one_job(job, capsys):
    inputs = snapshot(job["data"].parent) | snapshot(job["model"].parent)
    assert command(job, "target.max_map_drop=0.99") == cli.MET
    assert "ONNX latency" in capsys.readouterr().out
    files = snapshot(job["output"])

    assert command(job, "target.max_map_drop=0.99", "num_workers=2") == cli.MET
    assert command(job, "target.keep_flops=0.6") == cli.REFUSED
    assert "overwrite=true" in capsys.readouterr().err
    assert snapshot(job["output"]) == files

    assert command(job, "target.min_map=0.999") == cli.MISSED
    assert "target.min_map" in json.loads((job["output"] / "result.json").read_text())["misses"][0]
    assert sorted(path.name for path in job["output"].iterdir()) == TOP

    assert command(job, "target.keep_flops=0.15", "prune.repair=none", "overwrite=true") == cli.MISSED
    replaced = Result.load((job["output"] / "result.json").read_bytes(), "")
    assert "target.max_map_drop" in replaced.misses[0] and "On 100 images" in stage(replaced, "prune").warnings[0]
    assert (job["output"] / "model.pt").stat().st_size == replaced.after.cost.file_bytes
    assert snapshot(job["data"].parent) | snapshot(job["model"].parent) == inputs


def test_files_of_others_are_never_overwritten(job, capsys):
    job["output"].mkdir()
    shutil.copy(job["model"], job["output"] / "model.pt")
    files = snapshot(job["output"])
    assert command(job, "overwrite=true") == command(job | {"model": job["output"] / "model.pt"}) == cli.REFUSED
    errors = capsys.readouterr().err
    assert "did not write" in errors and "would replace the model" in errors
    assert snapshot(job["output"]) == files


def test_a_share_of_the_parameters_is_reached_by_soft_pruning(job):
    result = yoloprune.compress(**job, target={"keep_params": 0.4}, prune={"mode": "soft"}, sparsify={"epochs": 2})
    assert 0.38 <= result.after.cost.params / result.before.cost.params <= 0.4
    assert result.after.accuracy.map == pytest.approx(stage(result, "sparsify").accuracy.map, abs=5e-3)
    assert result.map_drop < 0.15


def test_a_speedup_is_judged_on_the_export_and_names_its_machine(job):
    result = yoloprune.compress(**job, target={"speedup": 1.3, "max_map_drop": 0.99}, prune={"criterion": "lamp"})
    assert result.after.cost.flops < result.before.cost.flops and result.machine
    assert result.met == (result.speedup >= 1.3)


def test_a_fused_model_is_pruned_and_its_result_prunes_again(job, trained, tmp_path):
    (tmp_path / "fused.pt").write_bytes(checkpoint.dump(trained.fuse(verbose=False)))
    first = yoloprune.compress(**job | {"model": tmp_path / "fused.pt"}, sparsify={"epochs": 1}, distill={"epochs": 1})
    again = {"model": job["output"] / "model.pt", "output": tmp_path / "again"}
    second = yoloprune.compress(**job | again, target={"keep_flops": 0.8})
    assert second.before.cost == first.after.cost
    assert 0.38 <= second.after.cost.flops / first.before.cost.flops <= 0.4
    assert second.after.accuracy.map > 0.8 * first.before.accuracy.map


def renamed(job, tmp_path, names):
    folder = shutil.copytree(job["data"].parent, tmp_path / "renamed")
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {names}\n")
    return job | {"data": folder / "data.yaml"}


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("model=missing.pt", "does not exist"),
        ("data=missing.yaml", "does not exist"),
        ("target.keep_flops=0.01", "out of reach"),
        ("target.keep_params=0.001", "out of reach"),
        ("target.speedup=100", "out of reach"),
        ("prune.protect=head", "matches no layer"),
        ("num_workers=17", "cannot be shared among 17"),
        ("imgsz=640", "near zero"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_output(job, capsys, word, message):
    assert command(job, word) == cli.REFUSED
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not job["output"].exists()


def test_other_classes_are_refused_with_both_lists_unless_training_comes_first(job, tmp_path):
    job = renamed(job, tmp_path, "[triangle, square, ring, star]")
    with pytest.raises(
        yoloprune.Refused, match=r"\['triangle', 'square', 'disc'\].*\['triangle', 'square', 'ring', 'star'\]"
    ):
        yoloprune.compress(**job)
    result = yoloprune.compress(**job, train={"epochs": 6})
    assert result.stages[0].accuracy is None and result.before.accuracy == stage(result, "train").accuracy
    assert result.before.accuracy.per_class[2] > 0.1 and result.before.accuracy.per_class[3] is None
    assert checkpoint.load((job["output"] / "model.pt").read_bytes(), "").names[3] == "star"


def test_the_checkpoints_own_training_arguments_are_followed(job, trained, tmp_path):
    architecture.adopt_classes(trained, ["disc"], 64)
    trained.args |= {"single_cls": True, "classes": [0, 2], "scale": (0.8, 1.2), "batch": 128}
    (tmp_path / "one.pt").write_bytes(checkpoint.dump(trained))
    result = yoloprune.compress(
        **job | {"model": tmp_path / "one.pt"}, prune={"criterion": "lamp", "repair": "batchnorm"}
    )
    assert result.setup.names == ["disc"] and "single_cls" in result.setup.notes[-1]
    index = bench_of(result).index
    for number, image in enumerate(index.train.images):
        rows = Path(image.uri.replace("images", "labels")).with_suffix(".txt").read_text().splitlines()
        assert len(index.train.boxes(number)) == sum(row[0] != "1" for row in rows)
    assert result.setup.batch == 16
    assert len(result.before.accuracy.per_class) == 1 and result.before.accuracy.map > 0.1


def test_classes_in_another_order_are_refused(job, tmp_path):
    with pytest.raises(yoloprune.Refused, match="classes are"):
        yoloprune.compress(**renamed(job, tmp_path, "[square, triangle, disc]"))


def test_a_collapsed_model_is_never_handed_on(job):
    result = yoloprune.compress(**job, sparsify={"epochs": 2, "strength": 1000})
    sparse = stage(result, "sparsify")
    assert sparse.history[-1].accuracy.map < 0.05 and sparse.kept_epoch == 0
    assert sparse.accuracy == result.before.accuracy and "ended collapsed" in sparse.warnings[1]


def test_sparse_training_is_not_taken_for_collapsed_because_its_first_cut_was_deep(job, monkeypatch):
    """A baseline that is three times the true one puts every epoch under half of it."""
    true = sparsify.map_of
    monkeypatch.setattr(sparsify, "map_of", lambda done: 3 * true(done))
    sparse = stage(yoloprune.compress(**job, sparsify={"epochs": 1}), "sparsify")
    assert sparse.kept_epoch == 1 and not any("collapsed" in warning for warning in sparse.warnings)


def test_the_classic_recipe_says_when_gammas_stay_put_or_are_large(job, trained, tmp_path):
    trained.model[22].cv2[2][1].bn.weight[0] = 6
    (tmp_path / "large.pt").write_bytes(checkpoint.dump(trained))
    job |= {"preset": "slimming", "model": tmp_path / "large.pt"}
    result = yoloprune.compress(**job, sparsify={"epochs": 1, "lr": 1e-4}, distill={"epochs": 1})
    assert (
        "hardly moved" in stage(result, "sparsify").warnings[0] and "above 5" in stage(result, "sparsify").warnings[1]
    )
    assert "cutting by gamma removes channels that matter" in stage(result, "prune").warnings[0]
    assert all(w.after >= 0.75 * w.before for w in stage(result, "prune").widths if w.section == "head")
    assert not stage(result, "prune").bottlenecks


def test_a_real_yolo11_is_halved_without_training(fixtures, tmp_path):
    model, data = fixtures / "cells-yolo11n.pt", fixtures / "cells/data.yaml"
    result = yoloprune.compress(model=model, data=data, output=tmp_path / "out", preset="oneshot")
    assert 0.48 <= result.after.cost.flops / result.before.cost.flops <= 0.5 and result.map_drop < 0.03
    assert stock_map(tmp_path / "out/model.pt", data.parent, tmp_path, 192) == pytest.approx(
        result.after.accuracy.map, abs=2e-3
    )


def test_inspect_shows_costs_locks_and_a_trial_cut(capsys):
    assert cli.main(["inspect", "yolo11n.yaml", "prune.protect=3"]) == cli.MET
    shown = capsys.readouterr().out
    assert re.search(r"model\.3 +backbone +64 +64 .* protected", shown)
    assert re.search(r"model\.23\.cv3\.0\.2 +head +80 +80 .* the model's output", shown)
    assert re.search(r"6\.\d+ GFLOPs at 640 px\n.*\nDeepest cut: keeps \d.*\nTrial cut: keeps (49|50)\.\d%", shown)


@pytest.mark.parametrize("words", [["--help"], ["run", "--help"], ["run", "model=a.pt", "data=b.yaml", "sead=1"]])
def test_help_and_refused_recipes_load_no_heavy_library(words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "yoloprune", *words], capture_output=True, text=True
    )
    assert done.returncode == (cli.MET if "--help" in words else cli.REFUSED) and "Traceback" not in done.stderr
    assert not re.search(r"\| +(torch|ray|boto3|numpy)$", done.stderr, re.M)
