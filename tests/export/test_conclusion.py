import pytest

from tests.display import records
from yoloprune.conclusion import publish
from yoloprune.errors import Refused
from yoloprune.recipe import PROFILES, Inspection, Recipe
from yoloprune.recipe_input import read_words, validate
from yoloprune.results import Latency, Result
from yoloprune.store import at
from yoloprune.workspace import Workspace

UNRUN = records.exported("model_rknn_model", accuracy=None, timing=None, unverified="It needs an NPU.")


def concluded(*exports, **settings):
    return records.concluded(records.searched(exports=list(exports)), **settings)


def read(*words, kind=Recipe):
    return validate(kind, read_words(["model=best.pt", *(["data=data.yaml"] if kind is Recipe else []), *words]))


def test_figures_are_those_of_the_chosen_round_and_not_of_the_last():
    result = records.search()
    assert (result.after.accuracy.map, result.met) == (0.515, True)
    assert [(one.passed, one.chosen) for one in result.rounds] == [(True, False), (True, True), (False, False)]


@pytest.mark.parametrize(("asked", "met"), [(3.9, True), (4.1, False)])
def test_speedup_is_judged_in_the_first_export_that_ran(asked, met):
    quick = {"latency": Latency(median=24.1, p10=24, p90=25), "runtime": "NCNN", "machine": "Cortex-A76"}
    ncnn = records.exported("model_ncnn_model", timing=records.exported().timing.model_copy(update=quick))
    result = concluded(UNRUN, ncnn, records.exported(), target={"speedup": asked})
    assert (result.speedup, result.runtime, result.machine, result.met) == (4, "NCNN", "Cortex-A76", met)
    assert all("4.000x (NCNN, on Cortex-A76)" in miss for miss in result.misses)


@pytest.mark.parametrize(
    ("name", "precision", "score", "met"),
    [
        ("model_ncnn_model", "float32", 0.508, True),
        ("model_ncnn_model", "float32", 0.506, False),
        ("model_openvino_model", "bfloat16", 0.506, True),
        ("model_openvino_model", "bfloat16", 0.5, False),
        ("model_int8.onnx", "float32", 0.495, True),
        ("model_int8.onnx", "float32", 0.0, False),
    ],
)
def test_export_far_under_pytorch_is_a_missed_target(name, precision, score, met):
    export = records.exported(name, score, precision=precision)
    result = concluded(records.exported(), export)
    assert result.met == met
    assert all(miss.startswith(f"The {export.title} export scores") for miss in result.misses)


def test_folders_are_published_and_a_lost_file_comes_back(tmp_path):
    result = concluded(UNRUN, records.exported())
    workspace, output = Workspace(at(tmp_path / "work")), at(tmp_path / "out")
    final, exported = result.lineage[-2:]
    workspace.file(final, "model.pt").write(b"model.pt")
    workspace.file(exported, "samples.json").write(records.samples().dump())
    for name in result.files[1:-2]:
        workspace.file(exported, name).write(name.encode())
    publish(result, workspace, output)
    (output / "model_rknn_model/model.bin").remove()
    publish(result, workspace, output)
    assert sorted(entry.key for entry in output.walk()) == sorted(result.files)
    assert all((output / name).read() == name.encode() for name in result.files[:-2])
    assert Result.load((output / "result.json").read(), "result").exports[0].unverified == "It needs an NPU."


def test_models_that_were_read_are_not_read_again(tmp_path):
    result = concluded(records.exported())
    workspace, output = Workspace(at(tmp_path / "work")), at(tmp_path / "out")
    workspace.file(result.lineage[-1], "samples.json").write(records.samples().dump())
    publish(result, workspace, output, {name: name.encode() for name in result.files[:-2]})
    assert [(output / name).read() for name in ("model.pt", "model.onnx")] == [b"model.pt", b"model.onnx"]


def test_only_jetson_leaves_a_command_for_the_device():
    commands = {name: concluded(records.exported(), target={"device": name}).on_device for name in PROFILES}
    assert "trtexec --onnx=model.onnx" in commands.pop("jetson")
    assert not any(commands.values())


def test_profile_lies_under_the_users_keys_and_beside_the_preset():
    mobile = read("target.device=mobile", "preset=slimming", "prune.min_width=24")
    assert (mobile.prune.step, mobile.prune.min_width, mobile.prune.criterion) == (8, 24, "gamma")
    assert mobile.export.formats == ["ncnn", "onnx"]
    assert Recipe(**mobile.model_dump(mode="json")) == mobile
    assert read("target.device=mobile", kind=Inspection).prune.step == 8


@pytest.mark.parametrize(
    ("given", "formats"),
    [("OpenVINO,ncnn", ["openvino", "ncnn", "onnx"]), ("[onnx, engine, onnx]", ["onnx", "tensorrt"])],
)
def test_onnx_always_ships_and_the_order_stays(given, formats):
    assert read(f"export.formats={given}", "target.device=rk3588").export.formats == formats


@pytest.mark.parametrize("preset", ["oneshot", "slimming"])
def test_soft_pruning_is_refused_where_it_would_do_nothing(preset):
    with pytest.raises(Refused, match=r"prune\.mode=soft"):
        read("prune.mode=soft", f"preset={preset}")
