"""The real binary, started as the KServe runtime says."""

import json

import numpy as np
import tritonclient.grpc
import yaml

from tests.deploy.tools import daemon, free_ports
from tests.support import wire
from tests.support.data import ROOT
from tests.support.models import picture
from tests.support.server import http_get

RUNTIME, EXAMPLE = (
    yaml.safe_load((ROOT / f"deploy/kserve/{name}.yaml").read_text())["spec"]
    for name in ("runtime", "example")
)


def test_the_example_selects_the_runtime():
    wanted = EXAMPLE["predictor"]["model"]
    assert {**wanted["modelFormat"], "autoSelect": True} in RUNTIME["supportedModelFormats"]
    assert wanted["protocolVersion"] in RUNTIME["protocolVersions"]


def test_its_container_passes_its_probes_and_serves(server_image, models):
    (container,) = RUNTIME["containers"]
    assert container["name"] == "kserve-container"
    ports = dict(zip((8080, 9000, 9051), free_ports(3), strict=True))
    text = json.dumps(container["args"])
    for inside, outside in ports.items():
        text = text.replace(f"0.0.0.0:{inside}", f"127.0.0.1:{outside}")
    assert "0.0.0.0" not in text
    command, options = server_image.process(
        server_image.entrypoint + json.loads(text), {"/mnt/models": models}
    )

    def get(port, path):
        return http_get(f"http://127.0.0.1:{ports[int(port)]}{path}")

    def passes(probe):
        return get(**container[probe]["httpGet"])[0] == 200

    with daemon(command, lambda: passes("readinessProbe"), **options):
        assert passes("livenessProbe")
        image = tritonclient.grpc.InferInput("image", [1], "BYTES")
        image.set_data_from_numpy(np.array([wire.encode(picture())], object))
        client = tritonclient.grpc.InferenceServerClient(
            f"127.0.0.1:{ports[9000]}", channel_args=[("grpc.enable_http_proxy", 0)]
        )
        assert client.infer("tiny", [image]).as_numpy("num_detections")[0] > 10
        scraped = (
            RUNTIME["annotations"][f"prometheus.kserve.io/{key}"] for key in ("port", "path")
        )
        assert "boxserve_requests_total{" in get(*scraped)[1]
