"""yoloprune beside Torch-Pruning's LAMP and two controls, one after another on the same cores.

    python -m benchmarks.race MODEL DATA.yaml FOLDER

It takes a detection model, and a dataset with val and test splits whose files lie beside its YAML. FOLDER gets
race.json and race.png after each contestant. The same command goes on with those that race.json lacks.
"""

import argparse
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path

from ultralytics import YOLO

from benchmarks.race import plot
from benchmarks.race.field import contestants
from benchmarks.race.record import Entry, Race
from benchmarks.race.track import Track
from benchmarks.race.verdict import verdict
from yoloprune.compute import Compute, cores
from yoloprune.yolo.hardware import describe

PACKAGES = ("yoloprune", "torch", "torch-pruning", "ultralytics", "onnxruntime")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "data", "folder"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--keep", type=float, nargs="+", default=[0.25, 0.1], help="shares of the FLOPs")
    parser.add_argument("--rates", type=float, nargs="+", default=[7e-4, 2e-3, 5e-3], help="of the peer's AdamW")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--imgsz", type=int, help="default: the checkpoint's")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="NAME", help="as in 'peer-10-*' '*-default'")
    parser.add_argument("--again", nargs="+", default=[], metavar="NAME", help="forget these results first")
    return parser.parse_args()


def main() -> None:
    options = parse()
    imgsz = options.imgsz or YOLO(options.model).model.args["imgsz"]
    track = Track(options.model, options.data, imgsz, options.batch, options.folder)
    race = Race(
        model=options.model.stem,
        data=f"{options.data.parent.name} at {imgsz} px, batch {options.batch}",
        machine=f"{describe(Compute.start('auto', amp=True))}, {cores()} cores",
        versions={name: version(name) for name in PACKAGES},
    )
    file = options.folder / "race.json"
    if file.exists():
        earlier = Race.model_validate_json(file.read_bytes())
        if (earlier.model, earlier.data, earlier.machine) != (race.model, race.data, race.machine):
            raise SystemExit(f"{file} is of {earlier.model} on {earlier.data}, on {earlier.machine}. Use a new folder.")
        race.entries = {name: entry for name, entry in earlier.entries.items() if not _among(name, options.again)}

    for one in contestants(track, race.entries, options.keep, options.rates, options.seeds):
        if one.name in race.entries or not _among(one.name, ["original", *options.only]):
            continue
        print(f"Running {one.name}", flush=True)
        who = {"kind": one.kind, "keep": one.keep, "variant": one.variant, "seed": one.seed}
        race.entries[one.name] = Entry(**who, **one.run(one.name))
        _save(race, file)
    _save(race, file)
    for name, entry in race.entries.items():
        print(
            f"{name:40} {entry.flops_kept:7.1%} {entry.seconds:6.0f} s   val {entry.val:5.2f}   test {entry.test:5.2f}"
        )
    for found in race.verdicts:
        print(found.model_dump_json())


def _among(name: str, patterns: list[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def _save(race: Race, file: Path) -> None:
    entries = list(race.entries.values())
    goals = sorted({entry.keep for entry in entries if entry.kind != "original"}, reverse=True)
    race.verdicts = [found for keep in goals if (found := verdict(entries, keep))]
    file.write_text(race.model_dump_json(exclude_defaults=True) + "\n")
    if goals:
        plot.draw(race, file.with_suffix(".png"))


if __name__ == "__main__":
    main()
