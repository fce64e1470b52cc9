"""Fetching a dataset of small images and their labels from a real S3 server, beside `aws s3 sync`.

    python -m tests.servers && python -m benchmarks.s3_fetch 5000

Each contestant is a new process with an empty folder, timed from its start to its end. yoloprune lists the dataset,
fetches it, and also checks each image and parses each label file. `aws` must be on PATH. The server shares the machine
and answers over loopback, so this measures what a request costs the client, and not a network.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.servers.s3 import s3_server
from yoloprune import demo
from yoloprune.store import at

ORIGINALS = 200
SCAN = """
import sys
from yoloprune.dataset.index import scan
from yoloprune.dataset.manifest import list_dataset
from yoloprune.store import at
scan(list_dataset(at(sys.argv[1])), "detect", lambda done, total: None)
"""
AWS_SETTINGS = {"aws s3 sync": "", "aws s3 sync, 32 requests": "[default]\ns3 =\n  max_concurrent_requests = 32\n"}


def upload(uri: str, images: int) -> None:
    """The demo's shapes, repeated under new names. A tenth of them validate."""
    with tempfile.TemporaryDirectory() as scratch:
        objects = {"data.yaml": demo.write_shapes(at(scratch), train=ORIGINALS, val=0).read()}
        for kind, suffix in {"images": "jpg", "labels": "txt"}.items():
            originals = [file.read_bytes() for file in sorted(Path(scratch, kind, "train").iterdir())]
            for number in range(images):
                split = "train" if number % 10 else "val"
                objects[f"{kind}/{split}/{number:07}.{suffix}"] = originals[number % ORIGINALS]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: (at(uri) / key).write(objects[key]), objects))


def timed(command: list[str], folder: Path, images: int, **variables: str) -> dict:
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, env=os.environ | variables, check=True)
    seconds, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    fetched = sum(path.suffix in (".jpg", ".txt") for path in folder.rglob("*"))
    if fetched != 2 * images:
        raise SystemExit(f"{command[0]} fetched {fetched} of {2 * images} objects.")
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"seconds": round(seconds, 1), "cpu_seconds": round(cpu, 1), "objects_a_second": round(fetched / seconds)}


def race(uri: str, images: int, scratch: Path) -> Iterator[dict]:
    cache = scratch / "cache"
    command = [sys.executable, "-c", SCAN, f"{uri}/data.yaml"]
    yield {"contestant": "yoloprune"} | timed(command, cache, images, YOLOPRUNE_CACHE=str(cache))
    for name, settings in AWS_SETTINGS.items():
        folder, file = scratch / name, scratch / f"{name}.config"
        file.write_text(settings)
        command = ["aws", "s3", "sync", uri, str(folder), "--quiet", "--endpoint-url", os.environ["AWS_ENDPOINT_URL"]]
        yield {"contestant": name} | timed(command, folder, images, AWS_CONFIG_FILE=str(file))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=int, nargs="?", default=5000, help="each with a label file")
    images = parser.parse_args().images
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    with s3_server() as server, server.bucket() as uri, tempfile.TemporaryDirectory() as scratch:
        os.environ.update(server.environment(), AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
        upload(uri, images)
        for line in race(uri, images, Path(scratch)):
            print(json.dumps({"images": images} | line), flush=True)


if __name__ == "__main__":
    main()
