import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from tests.cluster.rules import refusals
from tests.controller.situations import GPU_PROFILE, STEPS, assignment_in, before, env_of, job, pods_of, seen, settings
from yoloprune.assignment import COMMAND
from yoloprune_controller.rayjob import GPUS_ANNOTATION, QUEUE_LABEL
from yoloprune_controller.reconcile import reconcile
from yoloprune_controller.resources import SETTLED_ANNOTATION


def built(stage, storage=None, **spec):
    return reconcile(seen(job(**spec), before(stage)), settings(storage)).create


def resources_of(body):
    return {role: pod["spec"]["containers"][0]["resources"] for role, pod in pods_of(body).items()}


@pytest.mark.parametrize("queue", [None, "gpus"])
@pytest.mark.parametrize("stage", STEPS)
def test_kuberay_and_kueue_have_nothing_to_refuse(stage, queue):
    body = built(stage, profile="gpu", queue=queue)
    assert refusals(body) == []
    assert (body["metadata"]["labels"].get(QUEUE_LABEL), body["spec"]["suspend"]) == (queue, bool(queue))
    assert (body["spec"]["backoffLimit"], body["spec"]["shutdownAfterJobFinishes"]) == (0, True)
    assert body["spec"]["rayClusterSpec"]["authOptions"] == {"mode": "token"}


def test_only_training_workers_hold_gpus():
    training, alone = (built(stage, profile="gpu", num_workers=3) for stage in ("distill", "prune"))
    cluster = training["spec"]["rayClusterSpec"]
    assert cluster["headGroupSpec"]["rayStartParams"] == {"num-cpus": "0"}
    assert [group["replicas"] for group in cluster["workerGroupSpecs"]] == [3]
    assert [role for role, resources in resources_of(training).items() if "gpu" in str(resources)] == ["worker"]
    assert [role for role, pod in pods_of(training).items() if "nodeSelector" in pod["spec"]] == ["worker"]
    assert (resources_of(alone)["head"], "worker" in pods_of(alone)) == ({"requests": {"cpu": "4"}}, False)
    assert [body["metadata"]["annotations"][GPUS_ANNOTATION] for body in (training, alone)] == ["3", "0"]


@given(workers=st.integers(1, 40), most=st.integers(1, 9))
def test_workers_fill_as_few_pods_as_the_profile_allows_and_each_keeps_its_resources(workers, most):
    limits = {"cpu": 2.5, "memory": "2e9", "nvidia.com/gpu": 1}
    own = {"requests": {"cpu": "1500m", "memory": "1.5Gi"}, "limits": limits}
    profile = GPU_PROFILE | {"worker": own, "workersPerPod": most, "maxWorkers": 40, "shmSize": "2Gi"}
    body = reconcile(seen(job(num_workers=workers), before("distill")), settings(profiles={"cpu": profile})).create
    sizes = []
    for group in body["spec"]["rayClusterSpec"]["workerGroupSpecs"]:
        size, pod = int(group["rayStartParams"]["num-cpus"]), group["template"]["spec"]
        sizes += [size] * group["replicas"]
        for part, amounts in own.items():
            found = pod["containers"][0]["resources"][part]
            assert all(parse_quantity(found[kind]) == size * parse_quantity(amounts[kind]) for kind in amounts)
        assert pod["volumes"][0]["emptyDir"]["sizeLimit"] == f"{2 * size}Gi"
    assert (sum(sizes), len(sizes), refusals(body)) == (workers, math.ceil(workers / most), [])
    assert max(sizes) <= most


def test_a_solo_pod_with_a_gpu_is_placed_like_a_worker():
    profiles = {"cpu": GPU_PROFILE | {"solo": GPU_PROFILE["worker"]}}
    situation = seen(job(export={"formats": ["tensorrt"]}), before("export"))
    body = reconcile(situation, settings(profiles=profiles)).create
    assert [role for role, pod in pods_of(body).items() if "tolerations" in pod["spec"]] == ["head"]
    assert body["metadata"]["annotations"][GPUS_ANNOTATION] == "1"


def test_a_users_text_travels_only_inside_the_assignment():
    odd = 's3://team/$(AWS_REGION) `date`; "x".pt'
    body = built("prepare", model=odd)
    assert body["spec"]["entrypoint"] == COMMAND
    assert assignment_in(body).recipe.model == odd
    assert not any(part in json.dumps(body) for part in ("$(", "`", "s3://"))


def test_keys_come_one_by_one_from_the_secret_and_the_endpoint_from_the_administrator():
    pods = pods_of(built("sparsify", {"endpoint": "http://127.0.0.1:9000"}))
    for env in (env_of(pods["head"]), env_of(pods["worker"])):
        keys = {name: source["secretKeyRef"] for name, source in env.items() if isinstance(source, dict)}
        assert {name: (key["name"], key["key"] == name, key["optional"]) for name, key in keys.items()} == {
            "AWS_ACCESS_KEY_ID": ("yoloprune-s3", True, False),
            "AWS_SECRET_ACCESS_KEY": ("yoloprune-s3", True, False),
            "AWS_SESSION_TOKEN": ("yoloprune-s3", True, True),
        }
        assert (env["AWS_ENDPOINT_URL"], env["AWS_EC2_METADATA_DISABLED"]) == ("http://127.0.0.1:9000", "true")
    assert "secretKeyRef" not in json.dumps(pods["submitter"])


def test_a_namespace_with_a_role_needs_no_secret():
    assert "secretKeyRef" not in json.dumps(built("sparsify", {"roles": {"team": "arn:aws:iam::1:role/team"}}))


def test_pods_call_nobody_and_hold_no_token():
    for role, pod in pods_of(built("sparsify", profile="gpu")).items():
        env, mounts = env_of(pod), pod["spec"]["containers"][0].get("volumeMounts", [])
        assert (env["RAY_USAGE_STATS_ENABLED"], env["YOLO_OFFLINE"], env["ORT_DISABLE_TELEMETRY"]) == ("0", "1", "1")
        assert env["RAY_USAGE_STATS_REPORT_URL"].startswith("http://127.0.0.1")
        assert "HOME" not in env
        assert [mount["mountPath"] for mount in mounts] == ([] if role == "submitter" else ["/dev/shm", "/scratch"])
        assert pod["spec"]["automountServiceAccountToken"] is False
        assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]


@pytest.mark.parametrize("stage", ["prepare", "sparsify"])
def test_the_api_server_knows_every_field_and_admits_every_pod_as_restricted(cluster, shared_namespace, stage):
    body = built(stage, profile="gpu", queue="gpus", num_workers=2)
    body["metadata"]["namespace"] = shared_namespace
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": pod["metadata"] | {"name": role}, "spec": pod["spec"]}
        for role, pod in pods_of(body).items()
    ]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": [body, *pods]})
    flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--namespace", shared_namespace]
    assert cluster.kubectl("create", "--filename=-", *flags, stdin=listed).stdout.count("created") == 1 + len(pods)


@pytest.mark.parametrize(
    ("text", "settled"),
    [("e07b/120", {"dataset": "e07b", "seconds": 120}), ("e07b/-1", None), ("e07b/" + "9" * 5000, None), ("", None)],
    ids=["a schedule's", "negative", "endless", "empty"],
)
def test_prepare_is_told_which_dataset_had_settled(text, settled):
    told = assignment_in(reconcile(seen(job({}, {SETTLED_ANNOTATION: text})), settings()).create).settled
    assert (told and dict(told)) == settled
