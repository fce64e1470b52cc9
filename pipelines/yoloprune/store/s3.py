"""The store on S3, or on any server that speaks it."""

import hashlib
import io
import posixpath
import re
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from boto3.s3.transfer import TransferConfig
from botocore import exceptions as aws

from yoloprune.errors import Refused
from yoloprune.store import cache_dir
from yoloprune.store.local import written_whole
from yoloprune.store.location import MAX_FOREIGN_BYTES, Access, Copy, Entry
from yoloprune.store.s3_clients import THREADS, client
from yoloprune.store.s3_errors import ConditionFailed, explained, is_transient

T = TypeVar("T")

PART_BYTES = 16 << 20
BLOCK_BYTES = 1 << 20
DOWNLOAD_ATTEMPTS = 3


@dataclass(frozen=True)
class S3Location:
    """Raises Refused where trying again cannot help, and ConnectionError where it may."""

    bucket: str
    key: str = ""
    """With no slash at either end. Empty for the bucket itself."""
    access: Access | None = None

    @classmethod
    def parse(cls, uri: str, access: Access | None = None) -> "S3Location":
        # Not urlsplit: `?` and `#` are ordinary characters in a key.
        bucket, _, key = uri.removeprefix("s3://").partition("/")
        if ":" in bucket or "@" in bucket:
            raise Refused(
                "An s3:// URI holds no credentials, host or port. Write s3://bucket/key, and give the rest in "
                "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
            )
        if not uri.startswith("s3://") or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,254}", bucket):
            raise Refused(f"{uri}: this does not name a bucket. Write s3://bucket/key.")
        return cls(bucket, "", access) / key

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}" if self.key else f"s3://{self.bucket}"

    def __truediv__(self, relative: str) -> "S3Location":
        key = posixpath.normpath(posixpath.join("/", self.key, relative)).lstrip("/")
        return S3Location(self.bucket, key, self.access)

    @property
    def name(self) -> str:
        return posixpath.basename(self.key) or self.bucket

    @property
    def parent(self) -> "S3Location":
        return self / ".."

    def is_file(self) -> bool:
        try:
            self.etag()
        except FileNotFoundError:
            return False
        return True

    def is_dir(self) -> bool:
        return next(self._objects(page_size=1), None) is not None or not self.key

    def walk(self) -> Iterator[Entry]:
        for found in self._objects():
            if found["Key"].endswith("/"):
                continue
            key = found["Key"].removeprefix(self._prefix)
            if not {"", ".", ".."}.isdisjoint(key.split("/")):
                # Joined to this folder, or to one on a disk, such a key would name another file.
                raise Refused(
                    f"s3://{self.bucket}/{found['Key']}: a key with `//`, `.` or `..` in its path cannot be read "
                    "as a file. Rename or delete that object."
                )
            yield Entry(key, found["Size"], _etag(found), found["LastModified"].timestamp())

    def read(self, limit: int | None = None) -> bytes:
        def receive(response: dict[str, Any]) -> bytes:
            longer = limit is not None and response["ContentLength"] > limit
            return response["Body"].read(limit) if longer else self._body(response)

        return self._download(receive)

    def write(self, content: bytes) -> None:
        if not self.key:
            raise Refused(f"{self}: this is a bucket, and cannot be written as a file. Add a key.")
        with explained(self, "write"):
            if len(content) <= PART_BYTES:
                self._client.put_object(Bucket=self.bucket, Key=self.key, Body=content)
            else:
                parts = TransferConfig(
                    multipart_threshold=PART_BYTES, multipart_chunksize=PART_BYTES, use_threads=_may_pool()
                )
                self._client.upload_fileobj(io.BytesIO(content), self.bucket, self.key, Config=parts)

    def remove(self) -> None:
        keys = [found["Key"] for found in self._objects()] + ([self.key] if self.is_file() else [])
        # One request each, because DeleteObjects sends a checksum that some compatible stores reject.
        with explained(self, "delete"), ThreadPoolExecutor(THREADS) as pool:
            each = pool.map if _may_pool() else map
            list(each(lambda key: self._client.delete_object(Bucket=self.bucket, Key=key), keys))

    def fetch_pinned(self, etag: str, version: str | None = None) -> Copy:
        path = self._copy(etag)
        if path.is_file():
            return Copy(path, version)

        def keep(response: dict[str, Any]) -> Copy | None:
            if _etag(response) != etag:
                return None
            with written_whole(path) as file:
                file.write(first := response["Body"].read(BLOCK_BYTES))
                shutil.copyfileobj(response["Body"], file, BLOCK_BYTES)
            # An object from before versioning has the id `null`, which the next such write would take over.
            named = None if response.get("VersionId") == "null" else response.get("VersionId")
            return Copy(path, named, first if len(first) == response.get("ContentLength") else None)

        # The present object comes first, since only that needs no right to read versions.
        # Compatible stores may ignore IfMatch, or answer 412 for a missing key, so neither answer is taken on trust.
        with suppress(FileNotFoundError, ConditionFailed):
            if copy := self._download(keep, IfMatch=f'"{etag}"'):
                return copy
        # A version may have expired, or never have been noted, while another has the same content.
        for candidate in chain([version] if version else [], self._versions_with(etag)):
            with suppress(FileNotFoundError, Refused):
                if copy := self._download(keep, VersionId=candidate):
                    return copy
        how = "overwritten" if self.is_file() else "deleted"
        raise Refused(
            f"{self}: this object was {how} after it was listed. Start the job again once uploads end, "
            "or turn on the bucket's versioning and allow these credentials to list and read versions."
        )

    def etag(self) -> str:
        """Raises FileNotFoundError if there is no such object."""
        if self.key:
            with explained(self, "read"):
                try:
                    return _etag(self._client.head_object(Bucket=self.bucket, Key=self.key))
                except aws.ClientError as error:
                    if is_transient(error):
                        raise
        # The answer to HEAD has no body, so only GET tells a missing key from a missing bucket.
        return self._download(_etag)

    def read_tagged(self) -> tuple[bytes, str]:
        """The content with its ETag."""
        return self._download(lambda response: (self._body(response), _etag(response)))

    def replace(self, content: bytes, etag: str | None) -> bool:
        """Writes only if the object still has this ETag, or with None only if there is no object."""
        condition = {"IfMatch": f'"{etag}"'} if etag else {"IfNoneMatch": "*"}
        try:
            with explained(self, "write"):
                self._client.put_object(Bucket=self.bucket, Key=self.key, Body=content, **condition)
        except (ConditionFailed, FileNotFoundError):
            return False
        return True

    @property
    def _client(self) -> Any:
        return client(self.access)

    def _body(self, response: dict[str, Any]) -> bytes:
        if self.access and response["ContentLength"] > MAX_FOREIGN_BYTES:
            raise Refused(f"{self} is over {MAX_FOREIGN_BYTES >> 20} MiB, too large for a YAML, a list or a record.")
        return response["Body"].read()

    def _versions_with(self, etag: str) -> Iterator[str]:
        """Nothing, where the store or the credentials do not list versions."""
        with suppress(Refused), explained(self, "list"):
            for page in self._client.get_paginator("list_object_versions").paginate(
                Bucket=self.bucket, Prefix=self.key
            ):
                for found in page.get("Versions", []):
                    if found["Key"] == self.key and _etag(found) == etag:
                        yield found["VersionId"]

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    def _objects(self, page_size: int = 1000) -> Iterator[dict[str, Any]]:
        with explained(self, "list"):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self.bucket, Prefix=self._prefix, MaxKeys=page_size):
                yield from page.get("Contents", [])

    def _download(self, receive: Callable[[dict[str, Any]], T], **conditions: str) -> T:
        if not self.key:
            raise FileNotFoundError(f"{self}: this is a bucket, not a file.")
        attempts = 0
        with explained(self, "read"):
            while True:
                response = self._client.get_object(Bucket=self.bucket, Key=self.key, **conditions)
                try:
                    with closing(response["Body"]):
                        if not _etag(response) or response.get("ContentType") == "httpd/unix-directory":
                            # SeaweedFS answers a GET of a folder as if it were an empty file.
                            raise FileNotFoundError(f"{self}: this is a folder, not a file.")
                        return receive(response)
                except (aws.HTTPClientError, aws.IncompleteReadError):
                    # botocore's retries end once the headers have arrived.
                    attempts += 1
                    if attempts == DOWNLOAD_ATTEMPTS:
                        raise

    def _copy(self, etag: str) -> Path:
        with explained(self, "read"):
            endpoint = self._client.meta.endpoint_url
        digest = hashlib.sha256(ascii((endpoint, self.bucket, self.key, etag)).encode()).hexdigest()
        # Ultralytics tells formats by their suffix.
        suffix = re.search(r"\.[A-Za-z0-9]{1,16}\Z", self.key)
        return cache_dir() / f"s3/{digest[:2]}/{digest[2:]}{suffix[0] if suffix else ''}"


def _may_pool() -> bool:
    """Python's exit waits for a pool's threads, which would undo the point of a daemon when the server is down."""
    return not threading.current_thread().daemon


def _etag(described: dict[str, Any]) -> str:
    return described["ETag"].strip('"')
