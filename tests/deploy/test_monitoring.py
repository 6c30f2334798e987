"""The dashboard and the alerts, on a real Prometheus that scrapes real servers."""

import contextlib
import json
import re
import shutil
import urllib.parse

import grpc
import pytest
import yaml

import boxserve
from tests.deploy.tools import CHART, daemon, example, free_ports, render, tool
from tests.support.data import ROOT
from tests.support.models import picture, tiny_yolo
from tests.support.server import Server, http_get, wait_until

# Each is a namespace with one release in it. The last has no server.
NAMESPACES = ("healthy", "troubled", "empty")
ALERTS = yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((CHART / "monitoring/dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


class Prometheus:
    def __init__(self, port, servers):
        self.url, self._servers = f"http://127.0.0.1:{port}", servers
        self._clients = {name: server.client(retries=0) for name, server in servers.items()}

    def api(self, path, **query):
        status, text = http_get(f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(query)}")
        assert status == 200, f"{query}: {text}"
        return json.loads(text)["data"]

    def alerts(self, namespace):
        """The names of those pending or firing, once every rule has been evaluated."""
        groups = self.api("rules")["groups"]
        (group,) = (each for each in groups if each["file"].endswith(f"{namespace}.yaml"))
        assert [rule.get("lastError") for rule in group["rules"] if rule["health"] == "err"] == []
        if all(rule["health"] == "ok" for rule in group["rules"]):
            return {rule["name"] for rule in group["rules"] if rule["alerts"]}

    def send_traffic(self):
        small = picture(1, 64, 64)
        for client in self._clients.values():
            client.detect(small, model="tiny")
        troubled = self._clients["troubled"]
        with pytest.raises(boxserve.Error):
            troubled.detect(picture(1, 640, 640), model="tiny")
        # The others wait behind the first until their deadline has passed.
        troubled.detect_many([small] * 3, model="slow", timeout=0.03, return_errors=True)


def release_settings(namespace, servers, folder):
    """What the Prometheus Operator would make of the release's ServiceMonitor and rules."""
    objects = render(example("autoscaling"), release="prod", namespace=namespace)
    rules = objects["PrometheusRule/prod-boxserve"]["spec"]
    (folder / f"{namespace}.yaml").write_text(json.dumps(rules))
    (endpoint,) = objects["ServiceMonitor/prod-boxserve"]["spec"]["endpoints"]
    (relabeling,) = endpoint["relabelings"]
    server = servers.get(namespace)
    targets = [server.metrics_url.removeprefix("http://")] if server else []
    return {
        "job_name": namespace,
        "static_configs": [{"targets": targets, "labels": {"namespace": namespace}}],
        "relabel_configs": [
            {"target_label": relabeling["targetLabel"], "replacement": relabeling["replacement"]}
        ],
    }


@pytest.fixture(scope="module")
def prometheus(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    damaged = shutil.copytree(models, folder / "models")
    shutil.copy(damaged / "tiny.torchscript", damaged / "stale.torchscript")
    (damaged / "broken.torchscript").write_text("not a model")
    tiny_yolo(damaged / "slow.torchscript", slowness=12)
    troubles = ["--device=cuda", "--max-request-bytes=1MiB", "--threads=1"]

    with contextlib.ExitStack() as stack:
        servers = {
            "healthy": stack.enter_context(Server(models)),
            "troubled": stack.enter_context(Server(damaged, *troubles)),
        }
        (damaged / "stale.yaml").write_text("no_such_key: 1\n")
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [f"{namespace}.yaml" for namespace in NAMESPACES],
            "scrape_configs": [release_settings(name, servers, folder) for name in NAMESPACES],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        (port,) = free_ports(1)
        prometheus = Prometheus(port, servers)
        command = [tool("prometheus"), f"--web.listen-address=127.0.0.1:{port}"]
        ready = f"{prometheus.url}/-/ready"
        stack.enter_context(daemon(command, lambda: http_get(ready)[0] == 200, cwd=folder))

        def counters_are_rising():
            prometheus.send_traffic()
            rising = "count(count by (namespace) (rate(boxserve_requests_total[1m]) > 0)) == 2"
            return prometheus.api("query", query=rising)["result"]

        wait_until(counters_are_rising, "two scrapes of each server")
        yield prometheus


def as_grafana_sends(query):
    query = query.replace("$__rate_interval", "5m")
    return re.sub(r"\$(job|namespace|model)\b", ".*", query)


def test_every_panel_has_data(prometheus):
    assert len(QUERIES) >= len(DASHBOARD["panels"]) > 0
    for query in QUERIES:
        assert prometheus.api("query", query=as_grafana_sends(query))["result"], query


def test_every_variable_has_values(prometheus):
    found = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        match = {"match[]": as_grafana_sends(series)}
        found[variable["name"]] = prometheus.api(f"label/{label}/values", **match)
    assert found == {
        "namespace": ["healthy", "troubled"],
        "job": ["prod-boxserve"],
        "model": ["broken", "slow", "stale", "tiny"],
    }


def test_every_query_names_metrics_and_labels_that_exist(prometheus):
    manual = (ROOT / "docs/kubernetes.md").read_text()
    scaler = json.dumps(render(example("autoscaling"))["HorizontalPodAutoscaler/boxserve"])
    queries = [*QUERIES, *(alert["expr"] for alert in ALERTS)]
    metrics = set(re.findall(r"boxserve_\w+", " ".join([*queries, scaler, manual])))
    assert metrics and metrics <= set(prometheus.api("label/__name__/values"))
    for query in queries:
        prometheus.api("query", query=as_grafana_sends(query))
        for metric, selector in re.findall(r"(boxserve_\w+)\{(.*?)\}", query):
            labels = prometheus.api("labels", **{"match[]": metric})
            assert set(re.findall(r"(\w+)(?:=~?|!=)", selector)) <= set(labels), query


def test_the_alerts_cover_every_kind_of_fallback_and_name_real_codes():
    def named(label):
        choices = re.findall(rf'{label}=~?"(.*?)"', " ".join(alert["expr"] for alert in ALERTS))
        return set("|".join(choices).split("|"))

    ladder = (ROOT / "core/api/fallback.cc").read_text()
    assert named("kind") == set(re.findall(r'\{"(\w+)",', ladder))
    assert named("code") <= set(grpc.StatusCode.__members__)


def test_each_trouble_raises_its_alert_and_health_raises_none(prometheus):
    expected = {
        "healthy": set(),
        "troubled": {
            "BoxserveServingFromCpu",
            "BoxserveDeviceUnusable",
            "BoxserveModelFailed",
            "BoxserveModelStale",
            "BoxserveRequestsFailing",
            "BoxserveRefusingRequests",
        },
        "empty": {"BoxserveUnavailable"},
    }
    raised = {}

    def settled():
        prometheus.send_traffic()
        raised.update({namespace: prometheus.alerts(namespace) for namespace in NAMESPACES})
        return raised == expected

    with contextlib.suppress(TimeoutError):
        wait_until(settled, "the alerts", timeout=120)
    assert raised == expected


def test_the_chart_carries_the_dashboard_unchanged():
    data = render(example("autoscaling"))["ConfigMap/boxserve-dashboard"]["data"]
    assert json.loads(data["boxserve.json"]) == DASHBOARD
