"""What only S3 does, against a real server."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from yoloprune import store
from yoloprune.errors import Refused
from yoloprune.store import s3 as backend
from yoloprune.store import s3_clients
from yoloprune.store.s3 import S3Location


@pytest.fixture
def bucket(s3):
    return store.at(s3)


@pytest.fixture
def requests(s3):
    """The names of the operations sent from here on."""
    sent = []

    def record(model, **_):
        sent.append(model.name)

    events = s3_clients.client().meta.events
    events.register("before-call.s3", record)
    yield sent
    events.unregister("before-call.s3", record)


def listed(file, content):
    file.write(content)
    (entry,) = file.parent.walk()
    return entry.etag


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("s3://models", S3Location("models")),
        ("s3://models/", S3Location("models")),
        ("s3://models//a//b/", S3Location("models", "a/b")),
        ("s3://models/a?v=1#b", S3Location("models", "a?v=1#b")),
        ("s3://models/../other/a", S3Location("models", "other/a")),
    ],
)
def test_a_uri_is_parsed(uri, expected):
    assert S3Location.parse(uri) == expected


@given(st.text() | st.text("a./ "))
def test_any_key_stays_in_its_bucket_and_survives_as_text(key):
    location = S3Location("models") / key

    assert location.bucket == "models"
    assert store.at(str(location)) == location


@pytest.mark.parametrize("uri", ["s3://", "s3:///key", "s3://my bucket/key", "s3://../key"])
def test_a_uri_without_a_bucket_is_refused(uri):
    with pytest.raises(Refused, match="Write s3://bucket/key"):
        store.at(uri)


def test_credentials_in_a_uri_are_refused_and_not_repeated():
    with pytest.raises(Refused, match="AWS_SECRET_ACCESS_KEY") as refusal:
        store.at("s3://id:hunter2/more@models/a.pt")
    assert "hunter2" not in str(refusal.value)


def test_a_bucket_is_a_folder(bucket):
    assert (bucket.is_dir(), bucket.is_file()) == (True, False)
    assert bucket.parent == bucket
    with pytest.raises(Refused, match="Add a key"):
        bucket.write(b"a")


def test_a_folder_marker_is_not_a_file(bucket, s3_server):
    s3_server.admin.put_object(Bucket=bucket.bucket, Key="data/empty/")
    (bucket / "data/a.txt").write(b"a")

    assert [entry.key for entry in (bucket / "data").walk()] == ["a.txt"]
    assert not (bucket / "data/empty").is_file()
    with pytest.raises(FileNotFoundError):
        (bucket / "data/empty").read()


def test_threads_fill_a_folder_of_more_than_one_page(bucket):
    keys = [f"{number:04}" for number in range(1005)]
    with ThreadPoolExecutor(backend.THREADS) as pool:
        list(pool.map(lambda key: (bucket / key).write(b""), keys))

    assert sorted(entry.key for entry in bucket.walk()) == keys


def test_a_large_file_goes_up_in_parts(bucket, requests):
    content = os.urandom(backend.PART_BYTES + 1)

    etag = listed(bucket / "last.pt", content)

    assert requests.count("UploadPart") == 2
    assert (bucket / "last.pt").fetch_pinned(etag).path.read_bytes() == content


def test_a_kept_copy_costs_no_request(bucket, requests):
    file = bucket / "a.jpg"
    etag = listed(file, b"a")
    requests.clear()

    assert file.fetch_pinned(etag).path == file.fetch_pinned(etag).path
    assert requests == ["GetObject"]


@pytest.mark.parametrize(("size", "at_hand"), [(0, True), (100, True), (backend.BLOCK_BYTES + 1, False)])
def test_a_download_hands_over_its_content_whole_or_not_at_all(bucket, size, at_hand):
    content = os.urandom(size)

    copy = (bucket / "a.jpg").fetch_pinned(listed(bucket / "a.jpg", content))

    assert (copy.path.read_bytes(), copy.content) == (content, content if at_hand else None)


def test_each_version_has_a_copy_of_its_own(bucket):
    file = bucket / "a.txt"
    first = file.fetch_pinned(listed(file, b"first")).path
    second = file.fetch_pinned(listed(file, b"second")).path

    assert (first.read_bytes(), second.read_bytes()) == (b"first", b"second")


@pytest.mark.parametrize(
    ("key", "suffix"), [("a.b.JPG", ".JPG"), ("a.pt/none", ""), ("a.\\..\\b", ""), ("a." + "x" * 240, "")]
)
def test_a_key_gives_its_copy_only_a_suffix(bucket, key, suffix):
    (bucket / key).write(b"a")

    copy = (bucket / key).fetch_pinned((bucket / key).etag()).path

    assert copy.parents[1] == store.cache_dir() / "s3"
    assert copy.suffix == suffix
    assert int(copy.stem, 16)


def test_threads_that_fetch_one_object_all_get_it_whole(bucket):
    content = os.urandom(1 << 20)
    etag = listed(bucket / "a.pt", content)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: (bucket / "a.pt").fetch_pinned(etag).path.read_bytes(), range(8))) == {content}


@pytest.mark.parametrize(
    ("change", "how"), [(lambda file: file.write(b"new"), "overwritten"), (S3Location.remove, "deleted")]
)
def test_an_object_that_changed_since_it_was_listed_is_refused(bucket, change, how):
    file = bucket / "images/a.jpg"
    etag = listed(file, b"old")
    change(file)

    with pytest.raises(Refused, match=f"{file}: this object was {how}"):
        file.fetch_pinned(etag)


def test_a_forked_child_has_a_client_of_its_own(bucket):
    inherited = s3_clients.client()

    def report():
        (bucket / "shared").write(str(s3_clients.client() is inherited).encode())

    child = multiprocessing.get_context("fork").Process(target=report, daemon=True)
    with s3_clients._connecting:
        child.start()
    child.join(60)

    assert (bucket / "shared").read() == b"False"
    assert s3_clients.client() is inherited
