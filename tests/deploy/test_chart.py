"""What the chart renders, and the values that it refuses."""

import json
import re

import pytest
import yaml

from tests.deploy.tools import CHART, REPOSITORY, example, render, run, server_pod, template, tool
from tests.support.data import ROOT

SCHEMA = json.loads((CHART / "values.schema.json").read_text())
VERSION = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]


def selects(selector, thing):
    return selector.items() <= thing["metadata"]["labels"].items()


def test_lints_clean():
    run(tool("helm"), "lint", "--strict", CHART, f"--set=image.repository={REPOSITORY}")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {}}, "set image.repository"),
        ({"image": {"repository": "boxserve:1.0"}}, "/image/repository"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"gpu": {"count": 0}}, "/gpu/count"),
        ({"server": {"ports": {"http": 80}}}, "/server/ports/http"),
        ({"server": {"ports": {"http": 9051}}}, "ports must differ"),
        ({"models": {"image": "a", "pull": ["yolo11n"]}}, "only one of"),
        ({"models": {"subPath": "a"}}, "goes with models.volume"),
        ({"models": {"config": {"faces": {"min_scor": 0.5}}}}, "min_scor"),
        ({"models": {"config": {"faces": {"min_score": 50}}}}, "min_score"),
        ({"models": {"config": {"../faces": {}}}}, "../faces"),
        ({"tls": {"clientCaSecretName": "ca"}}, "needs tls.secretName"),
        ({"autoscaling": {"enabled": True, "targetCpuPercent": 0}}, "targetQueueDepth"),
        ({"autoscaling": {"enabled": True, "minReplicas": 9}}, "above autoscaling.maxReplicas"),
        ({"autoscaling": {"targetCpuPercent": "80%"}}, "/autoscaling/targetCpuPercent"),
        ({"models": {"load": "lazy"}}, "/models/load"),
        ({"models": {"memoryLimit": "512m"}}, "/models/memoryLimit"),
        ({"server": {"stallTimeout": 120}}, "/server/stallTimeout"),
        ({"monitoring": {"alerts": {"enabled": True}}}, "serviceMonitor.enabled"),
    ],
)
def test_a_mistake_is_refused_by_name(values, message):
    result = template(values)
    assert result.returncode != 0
    assert message in result.stderr


def test_the_schema_knows_the_keys_that_the_server_reads_from_a_models_yaml():
    reader = (ROOT / "core/settings/model_yaml.cc").read_text()
    keys = set(re.findall(r'\{"(\w+)",\s+\[&\]\(Value', reader))
    assert set(SCHEMA["definitions"]["model"]["properties"]) == keys


def test_gpu_values_choose_the_cuda_image_and_reach_the_scheduler():
    objects = render({**example("gpu"), "tolerations": [{"key": "spot", "operator": "Exists"}]})
    spec = server_pod(objects)["spec"]
    (server,) = spec["containers"]
    assert server["image"] == f"{REPOSITORY}:{VERSION}-cuda"
    assert server["resources"]["limits"] == {"cpu": "4", "memory": "8Gi", "nvidia.com/gpu": 1}
    assert spec["runtimeClassName"] == "nvidia"
    assert [each["key"] for each in spec["tolerations"]] == ["spot", "nvidia.com/gpu"]
    assert "initContainers" not in spec
    assert "nvidia" not in json.dumps(objects["Pod/boxserve-test"]["spec"]["containers"])


@pytest.mark.parametrize(
    ("gpu", "given", "expected"),
    [
        (False, {}, {"cpu": 80}),
        (False, {"targetQueueDepth": 0.5}, {"cpu": 80, "queue": "0.5"}),
        (False, {"targetCpuPercent": None, "targetQueueDepth": 2}, {"queue": "2"}),
        (True, {}, {"queue": "4"}),
        (True, {"targetQueueDepth": 9}, {"queue": "9"}),
        (True, {"targetCpuPercent": 0}, {"queue": "4"}),
        (True, {"targetCpuPercent": 60}, {"cpu": 60}),
        (True, {"targetQueueDepth": 0}, {"cpu": 80}),
        (True, {"targetCpuPercent": 60, "targetQueueDepth": 9}, {"cpu": 60, "queue": "9"}),
    ],
)
def test_gpu_pods_scale_on_their_queue_unless_told_otherwise(gpu, given, expected):
    objects = render({"gpu": {"enabled": gpu}, "autoscaling": {"enabled": True, **given}})
    targets = {}
    for metric in objects["HorizontalPodAutoscaler/boxserve"]["spec"]["metrics"]:
        if metric["type"] == "Resource":
            targets["cpu"] = metric["resource"]["target"]["averageUtilization"]
        else:
            targets["queue"] = metric["pods"]["target"]["averageValue"]
    assert targets == expected


def server_flags(values):
    return set(server_pod(render(values))["spec"]["containers"][0]["args"])


def test_loading_and_stall_settings_are_passed_only_when_set():
    values = {
        "gpu": {"enabled": True, "precision": "tf32"},
        "models": {"load": "on-demand", "memoryLimit": "1.5Gi"},
        "server": {"stallTimeout": "30s"},
    }
    unset = server_flags({"gpu": {"enabled": True}})
    assert server_flags(values) - unset == {
        "--precision=tf32",
        "--load=on-demand",
        "--model-memory-limit=1.5Gi",
        "--stall-timeout=30s",
    }
    assert not [flag for flag in unset if flag.startswith(("--load", "--model-mem", "--stall"))]


def test_secrets_are_mounted_so_that_the_kubelet_updates_them():
    values = {"tls": {"secretName": "a", "clientCaSecretName": "b"}, "token": {"secretName": "c"}}
    spec = server_pod(render(values))["spec"]
    secrets = {volume["name"] for volume in spec["volumes"] if "secret" in volume}
    mounts = [each for each in spec["containers"][0]["volumeMounts"] if each["name"] in secrets]
    assert [set(mount) for mount in mounts] == [{"name", "mountPath", "readOnly"}] * 3
    paths = [flag.partition("=")[2] for flag in server_flags(values) - server_flags({})]
    assert {path.rpartition("/")[0] for path in paths} == {mount["mountPath"] for mount in mounts}


def test_default_values_ask_for_no_gpu_and_name_only_the_users_images():
    rendered = template({}).stdout
    assert "nvidia" not in rendered
    images = set(re.findall(r'image: "(.*)"', rendered))
    assert images == {f"{REPOSITORY}:{VERSION}-cpu", f"{REPOSITORY}:{VERSION}-exporter"}


def test_selectors_take_the_server_and_never_the_test_pod():
    # A user's label must not be able to take the pods out of their own Deployment.
    objects = render({**example("tls"), "podLabels": {"app.kubernetes.io/component": "mine"}})
    selectors = [
        objects["Service/boxserve"]["spec"]["selector"],
        objects["Service/boxserve-headless"]["spec"]["selector"],
        objects["Deployment/boxserve"]["spec"]["selector"]["matchLabels"],
        objects["PodDisruptionBudget/boxserve"]["spec"]["selector"]["matchLabels"],
        objects["NetworkPolicy/boxserve"]["spec"]["podSelector"]["matchLabels"],
    ]
    for selector in selectors:
        assert selects(selector, server_pod(objects))
        assert not selects(selector, objects["Pod/boxserve-test"])


def test_each_pod_is_scraped_once_through_the_headless_service():
    objects = render(example("autoscaling"))
    monitor = objects["ServiceMonitor/boxserve"]["spec"]
    services = [each for each in objects.values() if each["kind"] == "Service"]
    (scraped,) = (each for each in services if selects(monitor["selector"]["matchLabels"], each))
    assert scraped["spec"]["clusterIP"] == "None"
    for service in services:
        ports = [port["name"] for port in service["spec"]["ports"]]
        assert (monitor["endpoints"][0]["port"] in ports) == (service is scraped)


def test_an_empty_list_of_peers_admits_only_the_test_pod():
    policy = {"enabled": True, "clients": [], "scrapers": []}
    objects = render({"networkPolicy": policy, "models": {"image": "models"}})
    spec = objects["NetworkPolicy/boxserve"]["spec"]
    ((peer,),) = (rule["from"] for rule in spec["ingress"])
    assert selects(peer["podSelector"]["matchLabels"], objects["Pod/boxserve-test"])
    assert "Egress" in spec["policyTypes"] and "egress" not in spec


def test_pods_that_pull_may_reach_dns_and_https():
    (rule,) = render(example("tls"))["NetworkPolicy/boxserve"]["spec"]["egress"]
    assert {port["port"] for port in rule["ports"]} == {53, 443}


def test_the_grace_period_outlasts_the_shutdown_delay():
    spec = server_pod(render({"rollout": {"shutdownDelaySeconds": 90, "drainSeconds": 30}}))["spec"]
    assert "--shutdown-delay=90s" in spec["containers"][0]["args"]
    assert spec["terminationGracePeriodSeconds"] == 120


def test_the_longest_release_name_gives_valid_and_distinct_names():
    objects = render(example("autoscaling"), release="a" * 53)
    assert len(objects) == len(render(example("autoscaling")))
    assert all(len(each["metadata"]["name"]) <= 63 for each in objects.values())
