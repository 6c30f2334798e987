"""The chart on a real API server."""

import pytest
import yaml

from tests.deploy.cluster import start_cluster
from tests.deploy.tools import CHART, REPOSITORY, example, render, server_pod

ALWAYS = {"Deployment", "Service", "PodDisruptionBudget"}
CASES = {
    "defaults": ({}, ALWAYS),
    "gpu": (example("gpu"), ALWAYS),
    "tls": (example("tls"), ALWAYS | {"NetworkPolicy"}),
    "autoscaling": (
        example("autoscaling"),
        ALWAYS | {"HorizontalPodAutoscaler", "ServiceMonitor", "PrometheusRule", "ConfigMap"},
    ),
    "rest": (
        {
            "models": {"image": "registry.test/models:1", "config": {"a/b c": {"min_score": 0.5}}},
            "tls": {"secretName": "tls", "clientCaSecretName": "ca"},
            "server": {"host": "::", "extraEnv": [{"name": "BOXSERVE_MAX_BATCH", "value": "2"}]},
            "service": {"type": "LoadBalancer", "annotations": {"a": "b"}},
            "rollout": {"maxSurge": "25%"},
            "podLabels": {"threads": "vision"},
            "podAnnotations": {"a": "b"},
            "nodeSelector": {"pool": "inference"},
        },
        ALWAYS | {"ConfigMap"},
    ),
}
KINDS = sorted(set().union(*(kinds for _, kinds in CASES.values())))


def operator_resource(kind):
    """Lets the API server store one of the Prometheus Operator's kinds, whatever is in it."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
        cluster.create(
            {**runtime, "metadata": {"name": "nvidia"}},
            *map(operator_resource, ["ServiceMonitor", "PrometheusRule"]),
        )
        cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
        yield cluster


def helm(cluster, verb, namespace, values, *flags):
    flags = [*flags, "-n", namespace, "--values=-", f"--set=image.repository={REPOSITORY}"]
    result = cluster.attempt("helm", verb, "boxserve", CHART, *flags, given=values)
    assert result.returncode == 0, result.stderr
    # The API server only warns of unknown fields, and of a Deployment that breaks the standard.
    assert "warning" not in result.stderr.lower(), result.stderr


def stored(cluster, namespace):
    return cluster.get(namespace, ",".join(KINDS))["items"]


@pytest.mark.parametrize("case", CASES)
def test_installs_and_upgrades_where_restricted_is_enforced(cluster, case):
    values, kinds = CASES[case]
    cluster.add_restricted_namespace(case)
    helm(cluster, "install", case, values)
    helm(cluster, "upgrade", case, values, "--set=image.tag=next")

    objects = stored(cluster, case)
    assert {each["kind"] for each in objects} == kinds
    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    pod = deployment["spec"]["template"]
    assert deployment["metadata"]["generation"] == 2
    assert pod["spec"]["containers"][0]["image"] == f"{REPOSITORY}:next"

    check = yaml.safe_load(cluster.run("helm", "get", "hooks", "boxserve", "-n", case))
    for each in (pod, check):
        result = cluster.admit(case, each)
        assert result.returncode == 0, result.stderr


def test_one_release_moves_through_every_example_and_back(cluster):
    cluster.add_restricted_namespace("moving")
    helm(cluster, "install", "moving", {})
    for case in ("gpu", "tls", "autoscaling", "defaults"):
        values, kinds = CASES[case]
        helm(cluster, "upgrade", "moving", values, "--reset-values")
        assert {each["kind"] for each in stored(cluster, "moving")} == kinds


def test_an_upgrade_keeps_the_replicas_that_the_autoscaler_chose(cluster):
    cluster.add_restricted_namespace("scaled")
    helm(cluster, "install", "scaled", example("autoscaling"))
    cluster.run("kubectl", "scale", "deployment/boxserve", "--replicas=5", "-n", "scaled")
    helm(cluster, "upgrade", "scaled", example("autoscaling"), "--set=image.tag=next")
    assert cluster.get("scaled", "deployment/boxserve")["spec"]["replicas"] == 5


def test_admission_refuses_the_pod_once_it_may_gain_privileges(cluster):
    cluster.add_restricted_namespace("loose")
    pod = server_pod(render({"securityContext": {"allowPrivilegeEscalation": True}}))
    assert 'violates PodSecurity "restricted' in cluster.admit("loose", pod).stderr
