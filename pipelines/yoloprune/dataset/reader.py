"""The content of a dataset's files as they were listed, on whichever machine a stage runs."""

import hashlib
import os
import threading
from pathlib import PurePosixPath

from yoloprune.dataset.archive import Archive
from yoloprune.dataset.listing import File
from yoloprune.errors import Refused
from yoloprune.store import at, cache_dir
from yoloprune.store.local import written_whole


class Reader:
    """`archive` is the zip that holds the files, if one does. It is fetched and opened only once it is needed."""

    def __init__(self, archive: File | None) -> None:
        self._archive, self._lock = archive, threading.Lock()
        self._opened: Archive | None = None
        self._unpacked = cache_dir() / "zip"

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def read(self, file: File) -> tuple[bytes, str | None]:
        """The content, and its version id on S3."""
        if self._archive:
            if not (archive := self._open(self._archive)).holds(file):
                raise _changed(file)
            return archive.read(file.uri, file.size), None
        path, version, content = fetch(file)
        if content is not None:
            return content, version
        with open(path, "rb", buffering=0) as stream:  # noqa: PTH123 (a Path costs more than reading a label)
            return stream.read(), version

    def path(self, file: File) -> str:
        """An image as a file on this machine, not to be written to."""
        if not self._archive:
            return fetch(file)[0]
        name = hashlib.sha256(ascii((file.uri, self._archive.etag)).encode()).hexdigest()
        # Ultralytics tells formats by their suffix.
        path = self._unpacked / name[:2] / (name[2:] + PurePosixPath(file.uri).suffix)
        if _size(str(path)) != file.size:
            # Not the store's `write`, which waits for the disk after each file.
            content, _ = self.read(file)
            with written_whole(path) as unpacked:
                unpacked.write(content)
        return str(path)

    def _open(self, archive: File) -> Archive:
        with self._lock:
            if self._opened is None:
                self._opened = Archive(archive, fetch(archive)[0])
            return self._opened


def fetch(file: File) -> tuple[str, str | None, bytes | None]:
    """As the store's `Copy`, with the path as text."""
    path, version, content = (
        at(file.uri).fetch_pinned(file.etag, file.version) if file.on_s3 else (file.uri, None, None)
    )
    if (_size(str(path)) if content is None else len(content)) != file.size:
        raise _changed(file)
    return str(path), version, content


def content_hash(path: str) -> str:
    """A local file's stand-in for an ETag."""
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
        # Not `hashlib.file_digest`, which clears a large buffer for every file.
        while block := stream.read(1 << 16):
            digest.update(block)
    return digest.hexdigest()[:32]


def _size(path: str) -> int | None:
    try:
        return os.stat(path).st_size  # noqa: PTH116
    except FileNotFoundError:
        return None


def _changed(file: File) -> Refused:
    return Refused(f"{file.uri} has changed or gone since the dataset was listed. Put it back, or start a new job.")
