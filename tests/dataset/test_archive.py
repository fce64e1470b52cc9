import errno
import os
import stat
import zipfile
from pathlib import Path

import pytest
from botocore.client import BaseClient

from tests.dataset.samples import NAMES, SPLITS, TRAIN, VAL, boxes_by_name, files, picture, plain, put, read, zipped
from yoloprune.dataset.index import Index
from yoloprune.dataset.manifest import dataset_digest, list_dataset
from yoloprune.errors import Refused
from yoloprune.store import at


@pytest.fixture
def data(tmp_path):
    return at(tmp_path / "in/pets.zip")


def test_the_index_leads_to_the_images_on_a_machine_that_has_never_seen_the_zip(home, tmp_path, monkeypatch):
    contents = plain() | {"images/train/a.jpg": picture(size=(20, 30))}
    (data := home / "pets.ZIP").write(zipped(contents))
    stored = read(data).dump()
    monkeypatch.setenv("YOLOPRUNE_CACHE", str(tmp_path / "another"))
    train = Index.load(stored, "index").train
    paths = train.take([1, 0]).fetch()
    assert [at(path).read() for path in paths] == [contents["images/train/b.jpg"], contents["images/train/a.jpg"]]
    assert all(path.startswith(str(tmp_path / "another")) and path.endswith(".jpg") for path in paths)
    assert [entry.key for entry in home.walk()] == ["pets.ZIP"]


def test_a_zip_that_changes_after_the_listing_is_refused(home, tmp_path, monkeypatch):
    (data := home / "pets.zip").write(zipped(plain(), zipfile.ZIP_STORED))
    index = read(data)
    data.write(zipped(plain() | {"images/val/c.jpg": picture()[::-1]}, zipfile.ZIP_STORED))
    monkeypatch.setenv("YOLOPRUNE_CACHE", str(tmp_path / "another"))
    with pytest.raises(Refused, match=r"pets\.zip.* listed"):
        index.val.fetch()


def test_a_disk_that_fills_up_with_unpacked_images_is_named(data, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    data.write(zipped(plain()))
    monkeypatch.setenv("YOLOPRUNE_CACHE", str(tmp_path / "cache"))
    index = read(data)
    monkeypatch.setattr(Path, "replace", full)
    with pytest.raises(OSError, match=f"No space left on device, so {tmp_path}/cache/zip/.*Free some space"):
        index.val.fetch()
    assert not list(at(tmp_path / "cache/zip").walk())


def test_the_digest_of_a_zip_on_s3_downloads_nothing(s3, monkeypatch):
    (data := at(s3) / "pets.zip").write(zipped(plain()))
    listed = list_dataset(data).digest
    calls, send = [], BaseClient._make_api_call
    monkeypatch.setattr(BaseClient, "_make_api_call", lambda *request: calls.append(request[1]) or send(*request))
    assert (dataset_digest(data, print), set(calls)) == (listed, {"HeadObject"})
    data.write(zipped(plain() | {"labels/val/c.txt": "0 0.5 0.5 0.5 0.5\n"}))
    assert dataset_digest(data, print) != listed


SAVED = {
    "PowerShell": {key.replace("/", "\\"): content for key, content in (plain() | {"images/": ""}).items()},
    "Finder": {f"pets/{key}": content for key, content in plain().items()} | {"__MACOSX/pets/._data.yaml": b"\0"},
    "dots in front": {f"./{key}": content for key, content in plain().items()},
    "slashes in front": {f"/{key}": content for key, content in plain().items()} | {"/": ""},
}


@pytest.mark.parametrize("contents", SAVED.values(), ids=SAVED)
def test_zips_as_tools_write_them(data, contents):
    data.write(zipped(contents))
    index = read(data)
    assert (boxes_by_name(index.train), boxes_by_name(index.val), index.notes) == (TRAIN, VAL, [])


@pytest.mark.parametrize(("name", "expected"), [("猫".encode(), "猫.jpg"), (b"B\x84r", "Bär.jpg")])
def test_names_that_do_not_state_their_encoding(data, name, expected):
    data.write(zipped(plain() | {"images/val/QQQ.jpg": picture()}).replace(b"/QQQ.", b"/" + name + b"."))
    assert expected in boxes_by_name(read(data).val)


def test_paths_and_links_in_a_zip_lead_nowhere_outside(data, tmp_path):
    put(data.parent, files())
    link = zipfile.ZipInfo("images")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    attempts = {
        "Nothing outside": {"data.yaml": f"path: ..\n{SPLITS}{NAMES}"},
        "line 2: found no folder": {"data.yaml": f"path: {data.parent}\n{SPLITS}{NAMES}"},
        r"a\.txt, line 1": {"data.yaml": f"train: a.txt\nval: a.txt\n{NAMES}", "a.txt": "../images/val/c.jpg"},
        "Links in a zip are not followed": {"data.yaml": SPLITS + NAMES, link: str(data.parent / "images")},
        "leads out of it": plain() | {"images/../../written.jpg": picture()},
        "a path that leads out": plain() | {"..\\written.jpg": picture()},
    }
    for message, contents in attempts.items():
        data.write(zipped(contents))
        with pytest.raises(Refused, match=message):
            read(data)
    assert not list(tmp_path.rglob("written.jpg"))


WHOLE = zipped(plain(), zipfile.ZIP_STORED)
REFUSED = {
    "cut short": (WHOLE[:-30], "not a whole zip file"),
    "start cut off": (WHOLE[30:], "not a whole zip file"),
    "empty file": (b"", "not a whole zip file"),
    "no members": (zipped({}), "holds no dataset YAML"),
    "damaged label": (WHOLE.replace(b"1 0.5 0.5 0.5", b"0 0.5 0.5 0.5"), r"labels/val/c\.txt is damaged"),
    "password": (WHOLE.replace(b"PK\1\2\x14\3\x14\0\0", b"PK\1\2\x14\3\x14\0\1"), "has a password"),
    "bzip2": (zipped(plain(), zipfile.ZIP_BZIP2), "other than Deflate"),
    "bad label": (zipped(plain() | {"labels/val/c.txt": "7 0 0 1 1"}), r"pets\.zip/labels/val/c\.txt, line 1: class 7"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_zips_that_cannot_be_read_are_refused(data, content, message):
    data.write(content)
    with pytest.raises(Refused, match=message):
        read(data)
