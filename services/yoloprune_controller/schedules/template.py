"""The PruningJob that a schedule's template stands for."""

from yoloprune.plan import digest
from yoloprune.recipe import is_yaml, merge
from yoloprune_controller.kube import JOB, Object, owner_reference
from yoloprune_controller.resources import CANDIDATE_ANNOTATION, GROUP, SETTLED_ANNOTATION
from yoloprune_controller.schedules.fingerprint import dataset_in
from yoloprune_controller.schedules.resource import SCHEDULE_LABEL, JobTemplate, Run

EPOCHS = 20
ADAMW_RATE = 5e-4
"""The recipe's default for `train` is for new weights, and would undo much of what a model knows."""
TTL = "ttlSecondsAfterFinished"
STEM_LENGTH = 47


def job_name(schedule: Object, number: int) -> str:
    """The UID keeps a schedule that is made again under its old name out of the old jobs' folders."""
    return f"{_stem(schedule, STEM_LENGTH)}-{schedule['metadata']['uid'][:5]}-{number}"


def job_number(name: str) -> int:
    suffix = name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else 0


def template_digest(template: JobTemplate) -> str:
    return digest(template.spec)[:16]


def job_spec(template: JobTemplate) -> Object:
    """Without its time to live: the schedule deletes a job itself, once it has noted how the job ended."""
    spec = {key: value for key, value in template.spec.items() if key != TTL}
    if is_yaml(str(spec.get("model"))):
        return spec
    rate = {"lr": ADAMW_RATE} if spec.get("train", {}).get("optimizer", "adamw") == "adamw" else {}
    return merge({"train": {"epochs": EPOCHS} | rate}, spec)


def build_job(schedule: Object, template: JobTemplate, run: Run) -> Object:
    name, folder = run.name, template.spec["output"].rstrip("/")
    # A trigger or a cancel in the template would otherwise act on every job.
    annotations = {key: text for key, text in template.metadata.annotations.items() if not key.startswith(f"{GROUP}/")}
    if run.settle_seconds:
        annotations[SETTLED_ANNOTATION] = f"{dataset_in(run.inputs)}/{run.settle_seconds}"
    return {
        "apiVersion": JOB.api_version,
        "kind": JOB.name,
        "metadata": {
            "namespace": schedule["metadata"]["namespace"],
            "name": name,
            "labels": template.metadata.labels | {SCHEDULE_LABEL: _stem(schedule, 63)},
            "annotations": annotations | {CANDIDATE_ANNOTATION: folder},
            "ownerReferences": [owner_reference(schedule)],
        },
        "spec": job_spec(template) | {"output": f"{folder}/{name}"},
    }


def _stem(schedule: Object, length: int) -> str:
    return schedule["metadata"]["name"][:length].rstrip(".-")
