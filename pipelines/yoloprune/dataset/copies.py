"""Getting a split's images onto this machine once, however many processes ask for them at the same time."""

import hashlib
from collections.abc import Sequence
from contextlib import closing, suppress

import filelock

from yoloprune.dataset.listing import File
from yoloprune.dataset.reader import Reader
from yoloprune.dataset.threads import in_threads
from yoloprune.store import cache_dir

PART_IMAGES = 1024
WAIT_SECONDS = 600
"""For a process that holds a part. It may be suspended, and going on without it costs only a second download."""


def local_paths(images: Sequence[File], archive: File | None) -> list[str]:
    """Each process fetches the parts that no other holds, and then finds the rest in the cache."""
    with closing(Reader(archive)) as reader:

        def fetch(part: Sequence[File]) -> list[str]:
            return list(in_threads(reader.path, part, () if archive else part))

        if not images or not (archive or any(image.on_s3 for image in images)):
            return fetch(images)
        # Any image of a zip needs all of the zip, so there is one part, whichever images are asked for.
        size = len(images) if archive else PART_IMAGES
        parts = [images[start : start + size] for start in range(0, len(images), size)]
        paths: list[list[str]] = [[] for _ in parts]
        for seconds in (0, WAIT_SECONDS):
            for number, part in enumerate(parts):
                if not paths[number]:
                    with suppress(filelock.Timeout), _lock([archive] if archive else part, seconds):
                        paths[number] = fetch(part)
        return [path for part, found in zip(parts, paths, strict=True) for path in found or fetch(part)]


def _lock(files: Sequence[File], seconds: float) -> filelock.BaseFileLock:
    """The system releases it when its process dies."""
    name = hashlib.sha256(ascii([(file.uri, file.etag) for file in files]).encode()).hexdigest()
    return filelock.FileLock(cache_dir() / "locks" / name, timeout=seconds)
