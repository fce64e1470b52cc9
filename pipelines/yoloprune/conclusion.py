"""A finished job: its verdict, and the files that end up at the top of its output."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version

from yoloprune.display.report import render
from yoloprune.formats import ON_DEVICE
from yoloprune.plan import job_key, passes
from yoloprune.recipe import Recipe, Target
from yoloprune.results import (
    METRICS,
    Figures,
    Inputs,
    Result,
    Round,
    Samples,
    StageResult,
    Timing,
    baseline_of,
    lineage_of,
)
from yoloprune.store import Location
from yoloprune.workspace import MODEL_FILE, REPORT_FILE, RESULT_FILE, SAMPLES_FILE, Workspace, read_record

LIBRARIES = ("yoloprune", "torch", "ultralytics", "torch-pruning", "onnx", "onnxruntime")
# How far an export may score under PyTorch on the same images.
EXPORT_TOLERANCE, HALF_TOLERANCE, INT8_TOLERANCE = 0.005, 0.01, 0.02


def conclude(recipe: Recipe, inputs: Inputs, stages: list[StageResult], output: Location) -> Result:
    lineage = lineage_of(stages, stages[-1].key)
    setup, original, (final, exported) = stages[0].setup, baseline_of(lineage), lineage[-2:]
    onnx = next(export for export in exported.exports if export.format == "onnx" and not export.int8)
    timing = next(export.timing for export in exported.exports if export.timing)
    assert setup and original.cost and original.accuracy and final.cost and final.accuracy and onnx.original_file_bytes
    baseline, metric = original.accuracy.map, METRICS[setup.task]
    return Result(
        key=job_key(recipe, inputs),
        output=str(output),
        misses=[
            *_accuracy_misses(recipe.target, baseline, final.accuracy.map, metric),
            *_speed_misses(recipe.target, timing),
            *_export_misses(exported),
        ],
        setup=setup,
        before=Figures(
            cost=original.cost,
            accuracy=original.accuracy,
            onnx_bytes=onnx.original_file_bytes,
            latency=timing.original_latency,
        ),
        after=Figures(cost=final.cost, accuracy=final.accuracy, onnx_bytes=onnx.file_bytes, latency=timing.latency),
        speedup=timing.speedup,
        runtime=timing.runtime,
        machine=timing.machine,
        exports=exported.exports,
        on_device=ON_DEVICE.get(recipe.target.device or ""),
        recipe=recipe.model_dump(mode="json"),
        inputs=inputs,
        versions={name: version(name) for name in LIBRARIES},
        stages=stages,
        rounds=list(_rounds(recipe.target, baseline, stages)),
    )


def _rounds(target: Target, baseline: float, stages: list[StageResult]) -> Iterator[Round]:
    for number, end in {stage.round: stage for stage in stages if stage.round}.items():
        assert end.cost and end.accuracy
        passed, chosen = passes(target, baseline, end.accuracy.map), end.key == stages[-1].parent
        yield Round(number=number, cost=end.cost, accuracy=end.accuracy, passed=passed, chosen=chosen)


def _accuracy_misses(target: Target, baseline: float, score: float, metric: str) -> Iterator[str]:
    if (drop := baseline - score) > target.max_map_drop:
        yield f"{metric} fell by {drop * 100:.2f} points; target.max_map_drop allows {target.max_map_drop * 100:g}."
    if target.min_map is not None and score < target.min_map:
        yield f"{metric} is {score * 100:.2f} points; target.min_map asks for {target.min_map * 100:g}."


def _speed_misses(target: Target, timing: Timing) -> Iterator[str]:
    if target.speedup and timing.speedup < target.speedup:
        yield (
            f"The speed-up is {timing.speedup:.3f}x ({timing.runtime}, on {timing.machine}); "
            f"target.speedup asks for {target.speedup:g}x."
        )


def _export_misses(exported: StageResult) -> Iterator[str]:
    assert exported.square_accuracy
    for export in exported.exports:
        gap = exported.square_accuracy.map - export.accuracy.map if export.accuracy else 0
        floating = EXPORT_TOLERANCE if export.precision == "float32" else HALF_TOLERANCE
        if gap > (allowed := INT8_TOLERANCE if export.int8 else floating):
            yield (
                f"The {export.title} export scores {gap * 100:.2f} points under the same model in PyTorch; "
                f"the limit is {allowed * 100:g}."
            )


def models(result: Result, workspace: Workspace) -> dict[str, bytes]:
    """The model's file and the files of its exports, by their names in the output."""
    final, exported = result.lineage[-2:]
    exports = {name: workspace.file(exported, name).read() for export in result.exports for name in export.files}
    return {MODEL_FILE: workspace.file(final, MODEL_FILE).read(), **exports}


def publish(result: Result, workspace: Workspace, output: Location, read: Mapping[str, bytes] | None = None) -> Result:
    """`result.json` goes first and comes back last, so it never describes another job's files.

    `read` is what `models` gave, if the caller has that already.
    """
    standing = read_record(Result, output / RESULT_FILE)
    if standing and _identity(standing) == _identity(result) and all((output / n).is_file() for n in result.files):
        return standing
    samples = workspace.file(result.lineage[-1], SAMPLES_FILE)
    files = {
        **(read or models(result, workspace)),
        REPORT_FILE: render(result, Samples.load(samples.read(), str(samples))).encode(),
        RESULT_FILE: result.dump(),
    }
    (output / RESULT_FILE).remove()
    for name, content in files.items():
        (output / name).write(content)
    return result


def _identity(result: Result) -> tuple[object, ...]:
    return result.key, result.output, result.recipe["target"]
