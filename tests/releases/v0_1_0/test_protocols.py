"""The proto, the HTTP routes and the metrics."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from .recording import HERE, IMAGE, assert_holds, recorded
from .web import request, request_json

HTTP = recorded("http")
BODIES = {
    None: None,
    "image": IMAGE.read_bytes(),
    "text": b"not an image",
    **{
        f"{channels} channels": bytes(n * n // 97 % 251 for n in range(64 * 48 * channels))
        for channels in (1, 3, 4)
    },
}


def test_the_proto_has_no_breaking_change(run, proto):
    run("buf", "breaking", proto, "--against", HERE / "proto", "--config", HERE / "proto/buf.yaml")


@pytest.mark.parametrize("case", HTTP, ids=lambda case: case["path"])
def test_a_route_answers_as_it_did(server, case):
    assert_holds(request_json(server.http, case["path"], BODIES[case["send"]]), case["reply"])


def test_the_probes_and_the_page_are_where_they_were(server):
    for url in (server.http, server.metrics_url):
        assert [request(url, path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
    status, page = request(server.http, "/")
    assert (status, b"<html" in page) == (200, True)


def metrics_after_a_request(server):
    assert request(server.http, "/v1/detect", BODIES["image"])[0] == 200
    text = request(server.metrics_url, "/metrics")[1].decode()
    return [
        {"name": sample.name, "type": family.type, "labels": sample.labels}
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    ]


def test_every_series_is_still_there(serve):
    # On the CPU, fp16 is a fallback, and so gives that counter a series.
    flags = ["--device=cpu", "--only-model=things", "--model-config", HERE / "config"]
    with serve(HERE / "models", *flags) as server:
        series = metrics_after_a_request(server)

    def is_served(old):
        return any(
            (new["name"], new["type"]) == (old["name"], old["type"])
            # Null stands for any value.
            and all(key in new["labels"] for key in old["labels"])
            and all(value in (None, new["labels"][key]) for key, value in old["labels"].items())
            for new in series
        )

    assert [old for old in recorded("metrics") if not is_served(old)] == []
