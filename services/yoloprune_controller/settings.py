"""What the administrator decides. The chart writes it to the file that YOLOPRUNE_SETTINGS names."""

from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from yoloprune_controller.resources import Part


class Strict(Part):
    model_config = ConfigDict(extra="forbid")


class Profile(Strict):
    """The pods of a job. Users choose a profile by name and cannot change it."""

    image: str
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: list[str] = Field([])
    ray_version: str = "2.61.0"
    service_account_name: str | None = None
    """In the job's namespace."""
    automount_service_account_token: bool = False
    """Only for pods that must call the Kubernetes API. A cloud's workload identity mounts a token of its own."""
    max_workers: int = Field(8, ge=1)
    workers_per_pod: int = Field(1, ge=1)
    """The most that share a pod, and with it one copy of the dataset. The pod gets `worker` and `shm_size` for each."""
    worker: dict[str, Any]
    """Resources of each training worker. With a GPU among its limits, the job trains on GPUs."""
    head: dict[str, Any]
    """Resources of the Ray head in a training stage, where it only coordinates."""
    solo: dict[str, Any]
    """Resources of the one pod that runs prepare, prune or export. TensorRT needs a GPU among its limits."""
    shm_size: str = "4Gi"
    scratch_size: str | None = None
    """Limit of the volume that holds a pod's copy of the dataset."""
    node_selector: dict[str, str] = Field({})
    """For training workers, and for the solo pod if it has a GPU. So are `tolerations` and `affinity`."""
    tolerations: list[dict[str, Any]] = Field([])
    affinity: dict[str, Any] | None = None
    priority_class_name: str | None = None
    env: dict[str, str] = Field({})

    @property
    def gpus(self) -> int:
        """Of one training worker."""
        return _gpus_in(self.worker)

    @property
    def solo_gpus(self) -> int:
        return _gpus_in(self.solo)


def _gpus_in(resources: dict[str, Any]) -> int:
    """Under the names that KubeRay counts as GPUs."""
    limits = resources.get("limits", {})
    return sum(int(count) for name, count in limits.items() if name.endswith("gpu") or "nvidia.com/mig-" in name)


class Storage(Strict):
    work_prefix: str = Field(pattern=r"^s3://.*\{namespace\}")
    """Holds stages and checkpoints. `{namespace}` stands for the job's namespace."""
    retention_days: float = Field(14, gt=0)
    """Stages that no job in the namespace needs are removed this long after they were written."""
    endpoint: str | None = None
    region: str = "us-east-1"
    secret_name: str = "yoloprune-s3"
    """In each namespace: AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, if needed, AWS_SESSION_TOKEN."""
    roles: dict[str, str] = Field({})
    """By namespace, a role that the controller assumes in place of the Secret."""

    def work(self, namespace: str) -> str:
        return self.work_prefix.replace("{namespace}", namespace)


class Timing(Strict):
    """In seconds."""

    poll: float = Field(5, gt=0)
    """How often a running stage's progress is read."""
    resync: float = Field(300, gt=0)
    """How often everything is listed again, in case a watch missed something."""
    first_backoff: float = Field(10, gt=0)
    longest_backoff: float = Field(360, gt=0)
    lease: int = Field(15, ge=2)
    unscheduled_after: float = Field(120, gt=0)
    """A stage whose pods have not started by then is reported as unschedulable."""
    release_after: float = Field(1800, gt=0)
    """A stage without a queue gives up its pods if they have not all started in one to one and a half times this."""
    abandon_after: float = Field(300, gt=0)
    """How long the pods of a deleted RayJob are waited for. On an unreachable node they never end."""
    credentials: float = Field(30, gt=0)
    """How long a namespace's Secret is used before it is read again."""
    sweep: float = Field(3600, gt=0)
    """How often old stages are looked for."""


class Settings(Strict):
    namespaces: list[str] = Field([])
    """Empty for the whole cluster."""
    lease_namespace: str
    lease_name: str = "yoloprune"
    host: str = "127.0.0.1"
    port: int = 8080
    """Serves /metrics, /healthz and /readyz."""
    default_profile: str
    profiles: dict[str, Profile]
    storage: Storage
    timing: Timing = Timing()

    @model_validator(mode="after")
    def _check_default(self) -> Self:
        if self.default_profile not in self.profiles:
            raise ValueError(f"defaultProfile '{self.default_profile}' is not among the profiles")
        return self
