"""A checked dataset: the exact images that every stage reads, with their sizes and boxes."""

import io
import json
import zipfile
import zlib
from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import ClassVar, Self

import numpy as np

from yoloprune.dataset.copies import local_paths
from yoloprune.dataset.description import MAX_CLASSES
from yoloprune.dataset.images import image_shape
from yoloprune.dataset.labels import Labels, Schema, Unusable, parse_labels
from yoloprune.dataset.listing import File
from yoloprune.dataset.manifest import Manifest
from yoloprune.dataset.reader import Reader
from yoloprune.dataset.splits import Pair
from yoloprune.dataset.tally import Tally
from yoloprune.dataset.threads import in_threads
from yoloprune.errors import Refused
from yoloprune.results import TaskName, check_format

MIN_SIDE = 10
"""Ultralytics leaves smaller images out."""
PROGRESS_STEP = 50
ARRAYS = ("shapes", "rows", "starts", "vertices", "spans")
WHOLE_IMAGE = (0.5, 0.5, 1.0, 1.0)


@dataclass(frozen=True, eq=False)
class Split:
    images: list[File]
    shapes: np.ndarray
    """(n, 2): height and width after EXIF rotation."""
    rows: np.ndarray
    """(boxes, 5): the boxes of all images, one image after another."""
    starts: np.ndarray
    """(n + 1,): where each image's rows start, and where the last one's end."""
    vertices: np.ndarray
    """(points, 2), or (points, 3) for pose: the points of all rows."""
    spans: np.ndarray
    """(boxes, 2): where each row's vertices start and end."""
    archive: File | None
    """The zip that holds the images, if one does."""

    def __len__(self) -> int:
        return len(self.images)

    def boxes(self, i: int) -> np.ndarray:
        """(k, 5) float32: class, then centre x, centre y, width and height as shares of the image.

        A copy, since augmentation works in place.
        """
        i = range(len(self))[i]
        return self.rows[self.starts[i] : self.starts[i + 1]].copy()

    def points(self, i: int) -> list[np.ndarray]:
        """For each row of `boxes`, a float32 copy of its points as shares of the image.

        (n, 2) for a polygon, (4, 2) for oriented corners, (k, 3) for keypoints with visibility, and else (0, 2).
        """
        i = range(len(self))[i]
        spans = self.spans[self.starts[i] : self.starts[i + 1]].tolist()
        return [self.vertices[start:end].copy() for start, end in spans]

    def take(self, indices: Iterable[int]) -> "Split":
        chosen = [int(i) for i in indices]
        starts, ends = self.starts[:-1][chosen], self.starts[1:][chosen]
        rows = np.concatenate([np.arange(0), *map(np.arange, starts, ends)])
        return replace(
            self,
            images=[self.images[i] for i in chosen],
            shapes=self.shapes[chosen],
            rows=self.rows[rows],
            starts=np.cumsum([0, *(ends - starts)]),
            spans=self.spans[rows],
        )

    def only(self, classes: Sequence[int]) -> "Split":
        """The same images, without the objects of other classes."""
        kept = np.isin(self.rows[:, 0], classes)
        starts = np.concatenate([[0], np.cumsum(kept)])[self.starts]
        return replace(self, rows=self.rows[kept], starts=starts, spans=self.spans[kept])

    def fetch(self) -> list[str]:
        """The paths of its images on this machine, not to be written to."""
        return local_paths(self.images, self.archive)


@dataclass(frozen=True, eq=False)
class Index:
    FORMAT: ClassVar[int] = 1

    names: list[str]
    notes: list[str]
    train: Split
    val: Split
    kpt_shape: tuple[int, int] | None = None
    flip_idx: list[int] | None = None

    def dump(self) -> bytes:
        splits = {"train": self.train, "val": self.val}
        # Text goes as JSON, because an array of strings pads each to the longest, at four bytes a character.
        text = {"format": self.FORMAT, "names": self.names, "notes": self.notes}
        text |= {"kpt_shape": self.kpt_shape, "flip_idx": self.flip_idx, "archive": self.train.archive}
        text |= {name: split.images for name, split in splits.items()}
        arrays = {"text": np.frombuffer(json.dumps(text).encode(), np.uint8)}
        for name, split in splits.items():
            arrays |= {f"{name}_{part}": getattr(split, part) for part in ARRAYS}
        content = io.BytesIO()
        np.savez_compressed(content, allow_pickle=False, **arrays)
        return content.getvalue()

    @classmethod
    def load(cls, content: bytes, source: str) -> Self:
        try:
            with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
                text = json.loads(arrays["text"].tobytes())
                check_format(text.get("format"), cls.FORMAT, source)
                archive = text["archive"] and File(*text["archive"])
                train, val = (
                    Split(
                        images=[File(*row) for row in text[name]],
                        archive=archive,
                        **{part: arrays[f"{name}_{part}"] for part in ARRAYS},
                    )
                    for name in ("train", "val")
                )
                kpt_shape = text["kpt_shape"] and tuple(text["kpt_shape"])
                return cls(text["names"], text["notes"], train, val, kpt_shape, text["flip_idx"])
        except (EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error):
            raise Refused(f"{source} is damaged. Delete that prepare folder, and run the job again.") from None


def scan(manifest: Manifest, task: TaskName, on_progress: Callable[[int, int], None], any_class: bool = False) -> Index:
    """Reads the labels as those of `task`. `on_progress` gets images done and their total, on the caller's thread.

    With `any_class`, labels may have ids that the YAML does not list, as for Ultralytics' `single_cls`.
    """
    check_task(manifest, task)
    schema = Schema(task, MAX_CLASSES if any_class else len(manifest.names), manifest.kpt_shape)
    before, total = len(manifest.train), len(manifest.train) + len(manifest.val)
    with closing(Reader(manifest.archive)) as reader:
        train, train_notes = _scan_split("train", manifest, schema, reader, lambda done: on_progress(done, total))
        val, val_notes = _scan_split("val", manifest, schema, reader, lambda done: on_progress(before + done, total))
    index = Index(manifest.names, manifest.notes + train_notes + val_notes, train, val)
    return replace(index, kpt_shape=manifest.kpt_shape, flip_idx=manifest.flip_idx) if task == "pose" else index


def check_task(manifest: Manifest, task: TaskName) -> None:
    if manifest.classify and task != "classify":
        raise Refused(
            f"{manifest.source} is a classification dataset, with a folder for each class, and the model's task is "
            f"{task}. Give the YAML of a dataset with {task} labels, or use a classify model."
        )
    if task == "classify" and not manifest.classify:
        raise Refused(
            f"{manifest.source} describes labelled objects, and the model's task is classify. "
            "Give a folder that holds train/ and val/, each with a folder of images for each class."
        )
    if task == "pose" and not manifest.kpt_shape:
        raise Refused(
            f"{manifest.source} has no 'kpt_shape', which a pose model needs. "
            "If the labels have keypoints, add it, as in 'kpt_shape: [17, 3]'."
        )


def _scan_split(
    name: str, manifest: Manifest, schema: Schema, reader: Reader, on_done: Callable[[int], None]
) -> tuple[Split, list[str]]:
    pairs: list[Pair] = getattr(manifest, name)
    tally = Tally(name)
    images, shapes, values, starts = [], [], array("f"), [0]
    vertices, lengths = array("f"), array("q")
    remote = () if manifest.archive else (pair.image for pair in pairs)
    findings = in_threads(lambda pair: _read(pair, manifest, schema, reader), pairs, remote)
    for done, ((image, label), found) in enumerate(zip(pairs, findings, strict=True), 1):
        if done % PROGRESS_STEP == 0 or done == len(pairs):
            on_done(done)
        if isinstance(found, Unusable):
            tally.add(f"skipped {{}} image(s) with {found.reason}", found.where)
            continue
        version, shape, parsed = found
        images.append(image._replace(version=version) if version else image)
        shapes.append(shape)
        values.extend(chain.from_iterable(parsed.boxes))
        starts.append(len(values) // 5)
        vertices.extend(chain.from_iterable(parsed.points))
        lengths.extend(map(len, parsed.points or [()] * len(parsed.boxes)))
        if manifest.classify:
            continue
        if label is None:
            tally.add("took {} image(s) with no label file as background", image.uri)
        elif not parsed.boxes:
            tally.add("took {} image(s) with an empty label file as background", label.uri)
        elif parsed.boxed_polygons:
            tally.add("turned the polygons of {} label file(s) into boxes", label.uri)
        if label and parsed.duplicates:
            tally.add("dropped repeated rows from {} label file(s)", label.uri)

    if not values:
        raise Refused(
            f"{manifest.source}: the {name} split has no labelled object that can be used. "
            f"Add or correct its images and labels. {' '.join(tally.notes())}"
        )
    rows = np.array(values, np.float32).reshape(-1, 5)
    width = 3 if schema.task == "pose" else 2
    counts = np.array(lengths) // width
    spans = np.stack([counts.cumsum() - counts, counts.cumsum()], axis=1)
    points = np.frombuffer(vertices, np.float32).reshape(-1, width)
    split = Split(images, np.array(shapes, np.int32), rows, np.array(starts), points, spans, manifest.archive)
    return split, tally.notes()


def _read(
    pair: Pair, manifest: Manifest, schema: Schema, reader: Reader
) -> tuple[str | None, tuple[int, int], Labels] | Unusable:
    """The image's version id, its shape and its labels."""
    image, label = pair
    content, version = reader.read(image)
    shape = image_shape(content, image.uri)
    if shape is None:
        return Unusable("unreadable content", image.uri)
    if min(shape) < MIN_SIDE:
        return Unusable(f"a side under {MIN_SIDE} pixels", image.uri)
    if manifest.classify:
        return version, shape, Labels([(manifest.class_ids[image.uri], *WHOLE_IMAGE)])
    if label is None or not label.size:
        return version, shape, Labels([])
    try:
        content, _ = reader.read(label)
        return version, shape, parse_labels(content, label.uri, schema)
    except Unusable as fault:
        return fault
