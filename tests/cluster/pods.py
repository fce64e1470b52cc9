"""A RayJob's pods as processes: the real entrypoint and real Ray, each with only its pod template's environment.

A Ray that listens on loopback only takes no second node. So one node has the CPUs of all pods and the environment
of the workers, and the entrypoint joins it with the environment of the head.
"""

import base64
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from kubernetes import client

from tests.cluster.rules import start_params
from tests.servers.process import LOOPBACK, die_with_parent, free_ports, wait_for
from yoloprune.training import local_ray

BIN = Path(sys.executable).parent
# What a pod's own network and image would see to.
OFFLINE = {
    "PATH": f"{BIN}{os.pathsep}{os.defpath}",
    "AWS_EC2_METADATA_DISABLED": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "false",
    **{name: value for name, value in local_ray.SWITCHES.items() if name != "RAY_AUTH_MODE"},
}
WORKER = {
    "PYTHONPATH": str(Path(__file__).resolve().parents[2]),
    "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": "tests.cluster.rendezvous.through_file",
}
NODE_PORTS = ("dashboard-agent-listen-port", "ray-client-server-port")


class Pods:
    def __init__(self, cluster, rayjob, folder, log):
        self.log = log
        self._core = client.CoreV1Api(cluster.api)
        self._rayjob, self._folder = rayjob, folder
        self._processes = []
        self._entrypoint = None

    def start(self):
        """Starts nothing if a Secret is missing, as a kubelet would not."""
        spec = self._rayjob["spec"]["rayClusterSpec"]
        port, unused = free_ports(2)
        given = {"RAY_ADDRESS": f"{LOOPBACK}:{port}"}
        if spec.get("authOptions", {}).get("mode") == "token":
            given |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        # A head posts a usage report even when reporting is off.
        given["RAY_USAGE_STATS_REPORT_URL"] = f"http://{LOOPBACK}:{unused}"
        groups = spec.get("workerGroupSpecs", [])
        try:
            head = self._environment(spec["headGroupSpec"]) | given
            workers = [self._environment(group) | given | WORKER for group in groups]
        except LookupError as error:
            self.log.write_text(f"CreateContainerConfigError: {error}")
            return
        if groups:  # Without workers the entrypoint never joins Ray.
            cpus = _cpus(spec["headGroupSpec"]) + sum(_cpus(group) * group["replicas"] for group in groups)
            self._start_ray(port, cpus, workers[0])  # The groups differ only in size.
        self._entrypoint = self._spawn(["/bin/bash", "-ce", f"exec {self._rayjob['spec']['entrypoint']}"], head)

    def job_status(self):
        if self._entrypoint is None:
            return None
        return {None: "RUNNING", 0: "SUCCEEDED"}.get(self._entrypoint.poll(), "FAILED")

    def training_workers(self):
        found = []
        for process in self._descendants():
            with suppress(psutil.NoSuchProcess):
                found += [process] if "RayTrainWorker" in " ".join(process.cmdline()) else []
        return found

    @contextmanager
    def frozen(self):
        """The entrypoint stands still during the block."""
        self._entrypoint.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._entrypoint.send_signal(signal.SIGCONT)

    def kill(self):
        for process in self._descendants():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self._processes:
            process.wait()

    def _descendants(self):
        found = []
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                if process.poll() is None:
                    found += [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        return found

    def _environment(self, group):
        """Gives the pod a home and volumes of its own."""
        container = group["template"]["spec"]["containers"][0]
        assert "envFrom" not in container
        home = Path(tempfile.mkdtemp(dir=self._folder))
        # Without this file in its home, a starting head asks cloud metadata addresses where it runs.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        mounts = tuple(mount["mountPath"] for mount in container.get("volumeMounts", []))
        for mount in mounts:
            Path(f"{home}{mount}").mkdir(parents=True, exist_ok=True)
        values = {item["name"]: self._value(item) for item in container.get("env", [])}
        moved = {name: f"{home}{value}" for name, value in values.items() if value and value.startswith(mounts)}
        return {name: value for name, value in (values | moved).items() if value} | OFFLINE | {"HOME": str(home)}

    def _value(self, item):
        if "valueFrom" not in item:
            return item.get("value")
        wanted = item["valueFrom"]["secretKeyRef"]
        found = self._core.list_namespaced_secret(
            self._rayjob["metadata"]["namespace"], field_selector=f"metadata.name={wanted['name']}"
        ).items
        if found and wanted["key"] in (found[0].data or {}):
            return base64.b64decode(found[0].data[wanted["key"]]).decode()
        if not wanted.get("optional"):
            raise LookupError(f"no key {wanted['key']} in the Secret {wanted['name']}")
        return None

    def _start_ray(self, port, cpus, environment):
        flags = dict(zip(NODE_PORTS, free_ports(len(NODE_PORTS)), strict=True)) | {
            "port": port,
            "node-ip-address": LOOPBACK,
            "min-worker-port": 0,
            "max-worker-port": 0,
            "num-cpus": cpus,
            "num-gpus": 0,
            "object-store-memory": local_ray.OBJECT_STORE_BYTES,
            "include-dashboard": "false",
            "temp-dir": self._folder,
        }
        words = [f"--{name}={value}" for name, value in flags.items()]
        node = self._spawn([BIN / "ray", "start", "--head", "--block", *words], environment)
        wait_for(lambda: node.poll() is not None or "Ray runtime started" in self.log.read_text(), self.log.read_text)
        assert node.poll() is None, self.log.read_text()

    def _spawn(self, command, environment):
        with self.log.open("ab") as output:
            process = subprocess.Popen(
                command,
                cwd=environment["HOME"],
                env=environment | {"PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=die_with_parent(),
            )
        self._processes.append(process)
        return process


def _cpus(group):
    resources = group["template"]["spec"]["containers"][0]["resources"]
    return int(start_params(group).get("num-cpus", (resources["requests"] | resources.get("limits", {}))["cpu"]))


@contextmanager
def real_pods(cluster, logs, rayjob):
    """Their output is kept in the folder `logs`."""
    log = logs / f"{rayjob['metadata']['name']}-{secrets.token_hex(2)}.log"
    log.touch()
    folder = Path(tempfile.mkdtemp(prefix="yp", dir="/tmp"))  # Short, as Ray's sockets lie under it.
    pods = Pods(cluster, rayjob, folder, log)
    try:
        pods.start()
        yield pods
    finally:
        pods.kill()
        shutil.rmtree(folder, ignore_errors=True)
