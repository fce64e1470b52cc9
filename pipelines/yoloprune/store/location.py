"""What a place in the store can do, on a disk or on S3."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol, Self

MAX_FOREIGN_BYTES = 16 << 20
"""For a read with an `Access`: one user's object must not exhaust the memory of a process that serves many."""


@dataclass(frozen=True)
class Access:
    """Someone else's way into S3. With one, this process's own credentials and endpoint are never used."""

    endpoint: str | None
    """None for AWS itself."""
    region: str
    access_key_id: str = field(repr=False)
    secret_access_key: str = field(repr=False)
    session_token: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Entry:
    """A file under a folder."""

    key: str
    """Relative to the folder, with forward slashes."""
    size: int
    etag: str | None = None
    """What the store says of the content, where it says so without reading it."""
    modified: float = 0.0
    """Unix time."""


class Copy(NamedTuple):
    path: Path
    version: str | None = None
    """The version id, where the store keeps versions and named it on the way."""
    content: bytes | None = None
    """Of a small file that has just been downloaded, so that it need not be read back."""


class Location(Protocol):
    """A file or a folder. `str()` gives the absolute path or URI, which `at` takes back."""

    def __truediv__(self, relative: str) -> Self:
        """Follows `.` and `..` by the text alone."""

    @property
    def access(self) -> Access | None: ...

    @property
    def name(self) -> str: ...

    @property
    def parent(self) -> Self: ...

    def is_file(self) -> bool: ...

    def is_dir(self) -> bool: ...

    def walk(self) -> Iterator[Entry]:
        """Every file under this folder, at any depth and in any order. Nothing, if it does not exist."""

    def read(self, limit: int | None = None) -> bytes:
        """With a `limit`, at most that many bytes from the start. Raises FileNotFoundError if there is no such file."""

    def write(self, content: bytes) -> None:
        """Whole or not at all. Missing folders are made."""

    def remove(self) -> None:
        """Removes this file, or this folder with all under it, if it exists."""

    def fetch_pinned(self, etag: str, version: str | None = None) -> Copy:
        """A file on this machine, not to be written to, with the content that a listing gave as `etag`.

        With the `version` that an earlier call gave, it finds that content after an overwrite.
        """
