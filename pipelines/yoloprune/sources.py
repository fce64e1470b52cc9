"""Finding a recipe's model and dataset, and saying exactly what they hold."""

import hashlib
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from yoloprune import yamlfile
from yoloprune.dataset.manifest import Manifest, list_dataset
from yoloprune.errors import Refused
from yoloprune.recipe import Recipe, is_yaml
from yoloprune.results import Inputs
from yoloprune.store import Location, at

STOCK_CHECKPOINTS = ("yolo", "rtdetr", "sam_", "sam2", "mobile_sam", "FastSAM")
"""How the names of all that Ultralytics publishes begin."""


@dataclass(frozen=True)
class Sources:
    model: bytes
    manifest: Manifest
    inputs: Inputs


def read_sources(recipe: Recipe) -> Sources:
    model = read_model(recipe.model)
    manifest = list_dataset(find(recipe.data, "dataset"))
    # A model YAML's name chooses its scale.
    name = Path(recipe.model).name.encode() if recipe.from_yaml else b""
    return Sources(model, manifest, Inputs(model=hashlib.sha256(model + name).hexdigest(), dataset=manifest.digest))


def read_model(name: str) -> bytes:
    location = find(name, "model")
    if not location.is_file():
        raise Refused(f"The model {location} is a folder. Name the checkpoint in it, such as weights/best.pt.")
    return location.read(yamlfile.MAX_BYTES + 1 if is_yaml(name) else None)


def find(name: str, kind: str) -> Location:
    location = at(name)
    if location.is_file() or location.is_dir():
        return location
    if Path(name).name == name and _may_be_stock(name, kind):
        from yoloprune.yolo import stock

        if found := getattr(stock, kind)(name):
            return at(found)
    raise Refused(f"The {kind} {location} does not exist.")


def _may_be_stock(name: str, kind: str) -> bool:
    """Asking Ultralytics loads torch, which the refusal of a mistyped best.pt or data.yaml should not wait for."""
    if kind == "model":
        return is_yaml(name) or name.startswith(STOCK_CHECKPOINTS)
    package = find_spec("ultralytics")
    return bool(package and package.origin and (Path(package.origin).parent / "cfg/datasets" / name).is_file())
