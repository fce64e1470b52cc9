"""Builds the RayJob that runs one stage. Of a user's text only the assignment gets in, and that in base64."""

import re
from collections import Counter
from decimal import Decimal

from yoloprune.assignment import COMMAND, VARIABLE, Assignment
from yoloprune.plan import TRAINING, Step
from yoloprune_controller.kube import RAY_JOB, Object, owner_reference
from yoloprune_controller.resources import GROUP, JOB_UID_LABEL, ROUND_LABEL, STAGE_LABEL
from yoloprune_controller.settings import Profile, Storage

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
ATTEMPT_ANNOTATION, GPUS_ANNOTATION = f"{GROUP}/attempt", f"{GROUP}/gpus"
USER = 10001
SCRATCH = "/scratch"
SUBMITTER = {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # With statistics off, `ray start` still posts one report that says so.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_CONFIG_DIR": SCRATCH,
    "YOLOPRUNE_CACHE": f"{SCRATCH}/cache",
    # The node's role is access that the namespace lacks.
    "AWS_EC2_METADATA_DISABLED": "true",
}


def name_of(step: Step, job_uid: str) -> str:
    """Two jobs that need one stage ask for one name, so the API server lets only one of them run it."""
    return f"{step.stage}-{job_uid}" if step.stage in ("prepare", "export") else step.folder


def build(job: Object, assignment: Assignment, queue: str | None, profile: Profile, storage: Storage) -> Object:
    namespace, stage = job["metadata"]["namespace"], assignment.step.stage
    workers = assignment.recipe.num_workers if stage in TRAINING else 0
    labels = {"app.kubernetes.io/name": "yoloprune-worker", JOB_UID_LABEL: assignment.job, STAGE_LABEL: stage}
    labels |= {ROUND_LABEL: str(assignment.step.round)} if assignment.step.round else {}
    env = _environment(profile, storage, namespace)
    gpus = workers * profile.gpus if workers else profile.solo_gpus
    placement = {
        "nodeSelector": profile.node_selector,
        "tolerations": profile.tolerations,
        "affinity": profile.affinity,
    }

    head_env = [*env, {"name": VARIABLE, "value": assignment.encode()}]
    head = _ray_pod("ray-head", profile.head if workers else profile.solo, head_env, profile)
    head |= _given(placement) if gpus and not workers else {}
    cluster: Object = {
        # Without token mode a Ray 2.61 head does not start, and without a version KubeRay refuses token mode.
        "rayVersion": profile.ray_version,
        "authOptions": {"mode": "token"},
        "headGroupSpec": {
            "rayStartParams": {"num-cpus": "0"} if workers else {},
            "template": {"metadata": {"labels": labels}, "spec": head},
        },
    }
    if workers:
        most = profile.workers_per_pod
        pods = Counter(min(most, left) for left in range(workers, 0, -most))
        cluster["workerGroupSpecs"] = [
            {
                "groupName": f"workers-{size}",
                **dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), count),
                # A worker takes one of these CPUs, or else a GPU, so no pod gets more workers than it is sized for.
                "rayStartParams": {"num-cpus": str(size)},
                "template": {
                    "metadata": {"labels": labels},
                    "spec": _ray_pod("ray-worker", profile.worker, env, profile, size) | _given(placement),
                },
            }
            for size, count in pods.items()
        ]

    # KubeRay's own submitter has no security context and no pull secrets. It fills in this one's command.
    submitter = _pod({"name": "ray-job-submitter", "resources": SUBMITTER, "env": _variables(SWITCHES)}, profile)
    # On a dead node it would never end, and its Job would keep the name that the next attempt's submitter needs.
    # It only relays the log, so it can go without a kubelet's word.
    submitter["terminationGracePeriodSeconds"] = 0
    return {
        "apiVersion": RAY_JOB.api_version,
        "kind": RAY_JOB.name,
        "metadata": {
            "name": name_of(assignment.step, assignment.job),
            "namespace": namespace,
            "labels": labels | _given({QUEUE_LABEL: queue}),
            "annotations": {ATTEMPT_ANNOTATION: assignment.attempt, GPUS_ANNOTATION: str(gpus)},
            "ownerReferences": [owner_reference(job)],
        },
        "spec": {
            "entrypoint": COMMAND,
            "submissionMode": "K8sJobMode",
            "backoffLimit": 0,  # KubeRay would retry a refusal as readily as a lost machine.
            "shutdownAfterJobFinishes": True,
            # Born suspended, so that it cannot slip past a Kueue that is not watching. After that the field is Kueue's.
            "suspend": queue is not None,
            "rayClusterSpec": cluster,
            "submitterPodTemplate": {"metadata": {"labels": labels}, "spec": submitter},
        },
    }


def _environment(profile: Profile, storage: Storage, namespace: str) -> list[Object]:
    place = {"AWS_ENDPOINT_URL": storage.endpoint, "AWS_REGION": storage.region, "AWS_DEFAULT_REGION": storage.region}
    env = _variables(SWITCHES | _given(place) | profile.env)
    if namespace in storage.roles:
        return env
    # Key by key: with envFrom, whoever writes the Secret could set the endpoint, or any other variable.
    for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        reference = {"name": storage.secret_name, "key": key, "optional": key == "AWS_SESSION_TOKEN"}
        env.append({"name": key, "valueFrom": {"secretKeyRef": reference}})
    return env


def _ray_pod(name: str, resources: Object, env: list[Object], profile: Profile, times: int = 1) -> Object:
    """No volume covers HOME: the image's ray_bootstrap_config.yaml there keeps Ray from cloud metadata addresses."""
    mounts = [{"name": "shared-memory", "mountPath": "/dev/shm"}, {"name": "scratch", "mountPath": SCRATCH}]
    volumes = [
        {"name": "shared-memory", "emptyDir": {"medium": "Memory", "sizeLimit": _times(profile.shm_size, times)}},
        {"name": "scratch", "emptyDir": _given({"sizeLimit": profile.scratch_size})},
    ]
    resources = resources | {
        part: {kind: _times(amount, times) for kind, amount in resources[part].items()}
        for part in resources.keys() & {"requests", "limits"}
    }
    container = {"name": name, "resources": resources, "env": env, "volumeMounts": mounts}
    return _pod(container, profile) | {"volumes": volumes}


def _times(quantity: str | float, times: int) -> str:
    """In the quantity's own unit."""
    return re.sub(r"[\d.]+", lambda number: f"{Decimal(number[0]) * times:f}", str(quantity), count=1)


def _pod(container: Object, profile: Profile) -> Object:
    """Passes the `restricted` Pod Security level."""
    common = {
        "image": profile.image,
        "imagePullPolicy": profile.image_pull_policy,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    identity = {"runAsNonRoot": True, "runAsUser": USER, "runAsGroup": USER, "fsGroup": USER}
    optional = {
        "serviceAccountName": profile.service_account_name,
        "priorityClassName": profile.priority_class_name,
        "imagePullSecrets": [{"name": name} for name in profile.image_pull_secrets],
    }
    return {
        "restartPolicy": "Never",
        "automountServiceAccountToken": profile.automount_service_account_token,
        "enableServiceLinks": False,
        "securityContext": identity | {"seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container | common],
    } | _given(optional)


def _variables(values: dict[str, str]) -> list[Object]:
    return [{"name": name, "value": value} for name, value in values.items()]


def _given(values: Object) -> Object:
    return {key: value for key, value in values.items() if value}
