import json
import tomllib

import pytest
import yaml

from tests.chart.charts import (
    CHART,
    DASHBOARD,
    MONITORING,
    REQUIRED,
    ROOT,
    RULES,
    helm,
    only,
    render,
    settings_of,
    yaml_blocks,
)
from yoloprune.recipe import merge
from yoloprune_controller.settings import Profile, Storage, Timing

SMALL = {"requests": {"cpu": 1, "memory": "1Gi"}}
OWN_PROFILE = {
    "image": "registry.example.com/other@sha256:0123",
    "imagePullPolicy": "Always",
    "imagePullSecrets": ["other"],
    "rayVersion": "2.61.1",
    "serviceAccountName": "trainer",
    "automountServiceAccountToken": True,
    "maxWorkers": 64,
    "workersPerPod": 8,
    "worker": SMALL,
    "head": SMALL,
    "solo": SMALL,
    "shmSize": "1Gi",
    "scratchSize": "200Gi",
    "nodeSelector": {"spot": "true"},
    "tolerations": [{"operator": "Exists"}],
    "affinity": {"podAffinity": {}},
    "priorityClassName": "low",
    "env": {"NCCL_DEBUG": "1", "NOTE": 'a: "b"\n{{ c }}'},
}
COMBINATIONS = {
    "defaults": {},
    "monitoring": MONITORING,
    "scoped": MONITORING | {"namespaces": ["a", "123"], "controller": {"replicas": 1}},
    "own profile": {"profiles": {"cpu": None, "gpu": None, "on": OWN_PROFILE}, "defaultProfile": "on"},
    "own store": {
        "storage": {"endpoint": "http://s3:9000", "retentionDays": 0.5, "roles": {"a": "arn:aws:iam::1:role/a"}},
        "timing": {"poll": 0.5, "resync": 1_000_000, "lease": 4},
    },
    "kind": yaml.safe_load((ROOT / "k8s/kind/values.yaml").read_text()),
    **{
        f"{page} {number}": yaml.safe_load(text)
        for number, (page, text) in enumerate(yaml_blocks())
        if text.startswith("# values.yaml")
    },
}


@pytest.mark.parametrize("values", COMBINATIONS.values(), ids=COMBINATIONS)
def test_values_pass_lint_and_give_settings_that_the_controller_reads(values):
    linted = helm("lint", "--strict", values=merge(REQUIRED, values))
    assert linted.returncode == 0, linted.stdout
    settings = settings_of(render(values))
    assert (settings.namespaces, settings.lease_namespace) == (values.get("namespaces", []), "system")


def test_default_profiles_limit_the_cores_from_which_torch_takes_its_threads():
    profiles = settings_of(render({})).profiles.values()
    assert all("cpu" in pod["limits"] for profile in profiles for pod in (profile.worker, profile.solo))


def test_a_profile_takes_the_worker_image_unless_it_names_its_own():
    image = {"repository": "registry.example.com:5000/worker", "tag": "7", "pullSecrets": ["registry"]}
    profiles = settings_of(
        render({"workerImage": image, "profiles": {"own": OWN_PROFILE, "cpu": None}, "defaultProfile": "own"})
    ).profiles
    assert profiles.keys() == {"own", "gpu"}
    assert profiles["own"].dump() == OWN_PROFILE
    gpu = profiles["gpu"]
    assert (gpu.image, gpu.image_pull_secrets) == ("registry.example.com:5000/worker:7", ["registry"])
    assert "nvidia.com/gpu" in gpu.worker["limits"] and "nvidia.com/gpu" not in json.dumps([gpu.head, gpu.solo])


def test_the_schema_has_every_setting():
    schema = json.loads((CHART / "values.schema.json").read_text())
    sections = schema["properties"] | schema["definitions"]
    for name, model in {"profile": Profile, "storage": Storage, "timing": Timing}.items():
        assert sections[name]["properties"].keys() == {field.alias for field in model.model_fields.values()}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"storage": {"workPrefix": ""}}, "Set storage.workPrefix"),
        ({"storage": {"workPrefix": "s3://shared-by-all"}}, "workPrefix"),
        ({"storage": {"workPrefix": "/mnt/{namespace}"}}, "workPrefix"),
        ({"storage": {"secretName": ""}}, "secretName"),
        ({"storage": {"secretName": None}}, "secretName"),
        ({"storage": {"endpoint": "s3.example.com"}}, "endpoint"),
        ({"storage": {"retentionDays": 0}}, "retentionDays"),
        ({"namespaces": [""]}, "namespaces"),
        ({"namespace": ["a"]}, "namespace"),
        ({"defaultProfile": "tpu"}, "one of the profiles: cpu, gpu"),
        ({"profiles": {"new": {"worker": SMALL}}}, "solo"),
        ({"profiles": {"cpu": {"volumes": []}}}, "volumes"),
        ({"profiles": {"cpu": {"worker": {"limits": {"memory": "8GB"}}}}}, "memory"),
        ({"profiles": {"cpu": {"env": {"NCCL_DEBUG": 1}}}}, "NCCL_DEBUG"),
        ({"controller": {"port": 80}}, "port"),
    ],
)
def test_bad_values_are_refused_by_name(values, named):
    done = helm("template", "yoloprune", values=merge(REQUIRED, values))
    assert done.returncode and named in done.stderr


def test_only_a_change_of_settings_replaces_the_pods():
    def pod(values):
        return only(render(values), "Deployment")["spec"]["template"]

    assert pod({}) == pod(MONITORING) != pod({"timing": {"poll": 1}})


def test_the_port_is_the_same_everywhere():
    objects = render({"controller": {"port": 9100}})
    (container,) = only(objects, "Deployment")["spec"]["template"]["spec"]["containers"]
    (served,) = only(objects, "Service")["spec"]["ports"]
    assert settings_of(objects).port == served["port"] == 9100
    assert container["ports"] == [{"name": served["targetPort"], "containerPort": 9100}]


def test_with_namespaces_nothing_is_cluster_wide():
    objects = render(COMBINATIONS["scoped"])
    assert {one["metadata"].get("namespace") for one in objects} == {"system", "a", "123"}
    assert not [one for one in objects if one["kind"].startswith("Cluster")]


def test_monitoring_is_off_by_default_and_carries_the_files():
    assert not {one["kind"] for one in render({})} & {"ServiceMonitor", "PrometheusRule", "NetworkPolicy"}
    objects = render(merge(MONITORING, {"prometheusRule": {"runbookUrl": "https://wiki/op", "labels": {"a": "b"}}}))
    assert json.loads(only(objects, "ConfigMap", "yoloprune-dashboard")["data"]["yoloprune.json"]) == DASHBOARD

    resource = only(objects, "PrometheusRule")
    assert resource["metadata"]["labels"]["a"] == "b"
    assert [rule["annotations"] for rule in resource["spec"]["groups"][0]["rules"]] == [
        rule["annotations"] | {"runbook_url": f"https://wiki/op#{rule['alert'].lower()}"} for rule in RULES
    ]

    monitor, service = only(objects, "ServiceMonitor")["spec"], only(objects, "Service")
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert [(one["port"], one["honorLabels"]) for one in monitor["endpoints"]] == [("http", True)]


def test_a_network_policy_with_no_scraper_lets_nobody_in():
    policy = only(render({"networkPolicy": {"enabled": True, "from": []}}), "NetworkPolicy")["spec"]
    assert policy["policyTypes"] == ["Ingress"] and "ingress" not in policy


def test_the_chart_names_the_images_of_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert settings_of(render({})).profiles["cpu"].image == f"yoloprune-worker:{version}"
