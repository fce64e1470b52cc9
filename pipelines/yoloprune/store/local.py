"""The store on a disk."""

import contextlib
import errno
import io
import os
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from yoloprune.store.location import Copy, Entry

NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


@contextlib.contextmanager
def written_whole(path: Path) -> Iterator[BinaryIO]:
    """The file gets its name only once all of it is written."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with _create(partial) as file:
            yield file
        partial.replace(path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        if isinstance(error, OSError) and error.errno in NO_SPACE:
            advice = f"{error.strerror}, so {path} was not written. Free some space, and run the job again to resume."
            raise OSError(error.errno, advice) from None
        raise


def _create(path: Path) -> BinaryIO:
    """In few system calls: among many threads each hands the GIL over, which costs more than the call."""
    try:
        return io.BufferedWriter(io.FileIO(path, "w"))
    except (FileNotFoundError, NotADirectoryError):
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("wb")


@dataclass(frozen=True)
class LocalLocation:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, relative: str) -> "LocalLocation":
        return LocalLocation(Path(os.path.normpath(self.path / relative)))

    @property
    def access(self) -> None:
        return None

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> "LocalLocation":
        return LocalLocation(self.path.parent)

    def is_file(self) -> bool:
        return self.path.is_file()

    def is_dir(self) -> bool:
        return self.path.is_dir()

    def walk(self) -> Iterator[Entry]:
        # Datasets are often put together from links, so links are followed, except back into a folder above.
        pending = [(str(self.path), "", frozenset[int]())] if self.is_dir() else []
        while pending:
            folder, prefix, above = pending.pop()
            identity = hash(os.path.realpath(folder))
            if identity in above:
                continue
            with os.scandir(folder) as children:
                for child in children:
                    if child.is_dir():
                        pending.append((child.path, f"{prefix}{child.name}/", above | {identity}))
                    elif child.is_file():
                        try:
                            stat = child.stat()
                        except FileNotFoundError:  # Another process has just renamed or removed it.
                            continue
                        yield Entry(prefix + child.name, stat.st_size, modified=stat.st_mtime)

    def read(self, limit: int | None = None) -> bytes:
        with self.path.open("rb") as file:
            return file.read(limit)

    def write(self, content: bytes) -> None:
        with written_whole(self.path) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def remove(self) -> None:
        if self.is_dir():
            shutil.rmtree(self.path)
        else:
            self.path.unlink(missing_ok=True)

    def fetch_pinned(self, etag: str, version: str | None = None) -> Copy:
        return Copy(self.path)
