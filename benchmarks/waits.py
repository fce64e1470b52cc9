"""How long the commands take that should answer at once: help, refusals, and `status` and `list` on a real API server.

    python -m tests.servers && python -m benchmarks.waits

Each figure is of a new process, from its start to its end. One run before them is not counted: it leaves the bytecode
that an installed package has. `server_seconds` is one such request on a new connection, and is part of `seconds`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tests.remote.staging import SUMMARY, Staging, artifacts
from tests.servers.kubernetes import control_plane
from yoloprune.remote.cluster import Cluster
from yoloprune_controller.resources import JOBS

CRDS = Path(__file__).resolve().parents[1] / "charts/yoloprune/crds"
COMMAND = str(Path(sys.executable).with_name("yoloprune"))
JOB_COUNT = 20
# Each with the words that its answer must hold. Of these files only best.pt exists.
COMMANDS = {
    "--help": "usage:",
    "run --help": "keys, with their defaults",
    "submit model=best.pt bacth=8": "Unknown key",
}
REFUSED = {
    "model=best.pt data=data.yaml bacth=8": "Unknown key",
    "model=best.pt data=data.yaml batch=many": "batch=many",
    "model=missing.pt data=data.yaml": "missing.pt does not exist",
    "model=best.pt data=missing.yaml": "missing.yaml does not exist",
}


def timed(command: list[str], answer: str, runs: int, folder: str) -> dict:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    seconds = []
    for _ in range(1 + runs):
        began = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        seconds.append(time.perf_counter() - began)
        if answer not in done.stdout + done.stderr:
            raise SystemExit(f"{command} did not say '{answer}':\n{done.stdout}{done.stderr}")
    return {"seconds": round(statistics.median(seconds[1:]), 3), "slowest": round(max(seconds[1:]), 3)}


def on_this_machine(runs: int, folder: str) -> Iterator[dict]:
    Path(folder, "best.pt").write_bytes(b"weights")
    for words, answer in (COMMANDS | {f"run {words}": answer for words, answer in REFUSED.items()}).items():
        yield {"command": f"yoloprune {words}"} | timed([COMMAND, *words.split()], answer, runs, folder)
    for words, answer in REFUSED.items():
        arguments = ", ".join("{}={!r}".format(*word.split("=")) for word in words.split())
        call = f"yoloprune.compress({arguments})"
        yield {"command": call} | timed([sys.executable, "-c", f"import yoloprune; {call}"], answer, runs, folder)


def on_a_cluster(staging: Staging, runs: int, folder: str) -> Iterator[dict]:
    for words, name in {"status half-0": ["half-0"], "list": []}.items():
        figures = timed([COMMAND, *words.split()], "Succeeded", runs, folder)
        cluster = Cluster.connect(None, staging.namespace)
        began = time.perf_counter()
        cluster.get(JOBS, *name)
        yield {"command": f"yoloprune {words}", **figures, "server_seconds": round(time.perf_counter() - began, 3)}


def with_jobs(cluster) -> Staging:
    cluster.install_crds(CRDS)
    staging = Staging(cluster, cluster.new_namespace())
    for number in range(JOB_COUNT):
        staging.create(f"half-{number}", "TargetsMet", result=SUMMARY, artifacts=artifacts("s3://models/half"))
    os.environ["KUBECONFIG"] = str(staging.kubeconfig())
    return staging


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=5, help="of each command; `seconds` is their median")
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder:
        for line in on_this_machine(runs, folder):
            print(json.dumps(line), flush=True)
        with control_plane() as cluster:
            for line in on_a_cluster(with_jobs(cluster), runs, folder):
                print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
