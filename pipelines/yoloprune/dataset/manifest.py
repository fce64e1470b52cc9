"""Which files make up a dataset, and a digest that changes when they do."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, cast

from yoloprune import yamlfile
from yoloprune.dataset.archive import Archive, ArchiveListing
from yoloprune.dataset.classes import ClassFolders, find_class_folders
from yoloprune.dataset.description import describe, is_dataset_yaml
from yoloprune.dataset.listing import File, Listing, is_hidden
from yoloprune.dataset.reader import content_hash
from yoloprune.dataset.splits import Pair, list_split
from yoloprune.dataset.threads import in_threads
from yoloprune.errors import Refused
from yoloprune.recipe import is_yaml
from yoloprune.store import Location, at

if TYPE_CHECKING:
    from yoloprune.store.s3 import S3Location

MAX_IMAGE_BYTES = 1 << 30
MAX_LABEL_BYTES = 16 << 20
MAX_YAMLS = 100
"""That are read in search of the dataset's."""


@dataclass(frozen=True)
class Manifest:
    source: str
    """The dataset's YAML, or the folder of a classification dataset."""
    names: list[str]
    train: list[Pair]
    val: list[Pair]
    notes: list[str]
    named: bool = True
    """False if the YAML gave only `nc`, and the names are made up."""
    kpt_shape: tuple[int, int] | None = None
    flip_idx: list[int] | None = None
    kpt_oks_sigmas: list[float] | None = None
    archive: File | None = None
    """The zip that holds the files, if one does."""
    class_ids: dict[str, int] = field(default_factory=dict)
    """For classification, which has no label files: each image's class, by its URI."""
    digest: str = ""
    """Of the classes, images and labels. It does not depend on where they lie. For a zip, of the zip."""

    @property
    def classify(self) -> bool:
        return bool(self.class_ids)


def list_dataset(data: Location, on_count: Callable[[int], None] = lambda _: None) -> Manifest:
    """`data` is the dataset's YAML, folder or zip. `on_count` is told of each file that the store lists, from 1."""
    try:
        if _is_zip(data):
            return _from_zip(data)
        manifest = _from_store(data, on_count)
        _check_sizes(manifest)
        manifest = replace(manifest, train=_with_etags(manifest.train), val=_with_etags(manifest.val))
        return replace(manifest, digest=_digest(manifest))
    except PermissionError as error:
        raise Refused(f"{error.filename or data} may not be read. Give this user the right to read it.") from None


def dataset_digest(data: Location, on_count: Callable[[int], None]) -> str:
    """The manifest's digest. On S3 no image, label or zip is read for it."""
    return _zip_digest(_etag(data)) if _is_zip(data) else list_dataset(data, on_count).digest


def _is_zip(data: Location) -> bool:
    return data.name.lower().endswith(".zip") and data.is_file()


def _etag(file: Location) -> str:
    return cast("S3Location", file).etag() if str(file).startswith("s3://") else content_hash(str(file))


def _zip_digest(etag: str) -> str:
    return hashlib.sha256(f"zip {etag}".encode()).hexdigest()


def _from_zip(data: Location) -> Manifest:
    etag = _etag(data)
    copy, version, _ = data.fetch_pinned(etag)
    with closing(Archive(File(str(data), copy.stat().st_size, etag, version), str(copy))) as archive:
        try:
            manifest = _from_tree(data, ArchiveListing(archive))
        except Refused as error:
            raise Refused(" ".join([str(error), *archive.notes()])) from None
        _check_sizes(manifest)
        return replace(manifest, notes=archive.notes() + manifest.notes, archive=archive.file, digest=_zip_digest(etag))


def _from_store(data: Location, on_count: Callable[[int], None]) -> Manifest:
    is_file = data.is_file()
    if not is_file and not data.is_dir():
        raise Refused(f"{data} does not exist. Give the path of the dataset's YAML, such as data.yaml.")
    if is_file and not is_yaml(data.name):
        raise Refused(
            f"{data} is not a dataset's YAML, zip or folder. "
            "Unpack another kind of archive, and convert labels of another format to YOLO's text files."
        )
    # A dataset on S3 is read on shared machines, so it reaches nothing but its own folder.
    root = str(data.parent if is_file else data) if str(data).startswith("s3://") else None
    return (_from_yaml if is_file else _from_tree)(data, Listing(root, data.access, on_count))


def _from_tree(folder: Location, listing: Listing) -> Manifest:
    if folders := find_class_folders(str(folder), listing.under(str(folder))):
        return _from_folders(folders)
    return _from_yaml(_find_yaml(folder, listing), listing)


def _from_yaml(source: Location, listing: Listing) -> Manifest:
    described = describe(listing.read(source, yamlfile.MAX_BYTES), str(source))
    notes: list[str] = []
    train, val = (list_split(split, described, source.parent, listing, notes) for split in ("train", "val"))
    if shared := len({pair.image.uri for pair in train} & {pair.image.uri for pair in val}):
        notes.append(f"val: {shared:,} of {len(val):,} images are also in train, so mAP will read too high.")
    return Manifest(
        source=str(source),
        names=described.names,
        train=train,
        val=val,
        notes=list(dict.fromkeys(notes)),
        named=described.named,
        kpt_shape=described.kpt_shape,
        flip_idx=described.flip_idx,
        kpt_oks_sigmas=described.kpt_oks_sigmas,
    )


def _from_folders(folders: ClassFolders) -> Manifest:
    train, val = ([Pair(image, None) for image in images] for images in (folders.train, folders.val))
    return Manifest(folders.root, folders.names, train, val, folders.notes, class_ids=folders.class_ids)


def _find_yaml(folder: Location, listing: Listing) -> Location:
    """The one nearest to the top."""
    by_depth, top = defaultdict(list), str(folder)
    for file in listing.under(top):
        if is_yaml(file.uri) and not is_hidden(file.uri.removeprefix(top)):
            by_depth[file.uri.count("/")].append(file)

    def describes(file: File) -> bool:
        small = file.size <= yamlfile.MAX_BYTES
        return small and is_dataset_yaml(listing.read(at(file.uri, folder.access), yamlfile.MAX_BYTES))

    count = 0
    for _, files in sorted(by_depth.items()):
        if (count := count + len(files)) > MAX_YAMLS:
            raise Refused(f"{folder} holds over {MAX_YAMLS} YAMLs. Give the path of the dataset's.")
        # A lone YAML is taken as it is, so that its faults are reported.
        found = [file.uri for file in files if len(by_depth) == len(files) == 1 or describes(file)]
        if len(found) > 1:
            raise Refused(
                f"{folder} holds several dataset YAMLs: {', '.join(found[:5])}. "
                "Give the path of one, or keep only one in a zip."
            )
        if found:
            return at(found[0], folder.access)
    raise Refused(
        f"{folder} holds no dataset YAML. Add a data.yaml with 'train', 'val' and 'names', "
        "or for classification put a folder of images for each class in train/ and in val/."
    )


def _check_sizes(manifest: Manifest) -> None:
    """Before any of them is read."""
    for image, label in manifest.train + manifest.val:
        if image.size > MAX_IMAGE_BYTES:
            raise Refused(f"{image.uri} is over {MAX_IMAGE_BYTES >> 30} GiB. Shrink it, or cut it into tiles.")
        if label and label.size > MAX_LABEL_BYTES:
            raise Refused(f"{label.uri} is over {MAX_LABEL_BYTES >> 20} MiB, too large for one image. Remove it.")


def _with_etags(pairs: list[Pair]) -> list[Pair]:
    if all(file.etag for pair in pairs for file in pair if file):
        return pairs

    def tagged(file: File) -> File:
        return file if file.etag else File(file.uri, file.size, content_hash(file.uri))

    def both(pair: Pair) -> Pair:
        return Pair(tagged(pair.image), pair.label and tagged(pair.label))

    return list(in_threads(both, pairs, ()))


def _digest(manifest: Manifest) -> str:
    """Of one JSON array, hashed piece by piece. Whole, it would take more memory than the manifest."""
    described = [manifest.names, manifest.kpt_shape, manifest.flip_idx, manifest.kpt_oks_sigmas]
    digest = hashlib.sha256(f"[{json.dumps([*described, list(manifest.class_ids.values())])}".encode())
    for pairs in (manifest.train, manifest.val):
        for opening, files in ((b", [[", [pair.image for pair in pairs]), (b"], [", [pair.label for pair in pairs])):
            for position, identity in enumerate(_identities(files)):
                digest.update((b", " if position else opening) + json.dumps(identity).encode())
        digest.update(b"]]")
    digest.update(b"]")
    return digest.hexdigest()


def _identities(files: Sequence[File | None]) -> Iterator[tuple[str, int, str] | None]:
    """Each by its key from the deepest folder that holds them all."""
    uris = [file.uri for file in files if file]
    start = os.path.commonprefix(uris).rfind("/") + 1  # noqa: RUF071 (`commonpath` would fold the // of s3://)
    return (file and (file.uri[start:], file.size, file.etag) for file in files)
