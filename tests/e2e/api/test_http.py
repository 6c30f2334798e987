import json
from urllib.parse import urlsplit

import pytest
from google.protobuf import json_format

from boxserve.v1 import detection_pb2 as api
from tests.support import wire
from tests.support.pictures import picture
from tests.support.server import Server, wait_until
from tests.support.wire import http_call, http_detect


def detections(reply):
    assert reply.status == 200, reply.body
    return json_format.Parse(reply.body, api.DetectResponse()).detections


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_score": 0.1, "nms_iou": 0.3, "max_detections": 20, "labels": ["car", "dog"]},
        {"model": "people/pose", "labels": ["人"]},
        {"model": "masks", "with_masks": True},
    ],
)
def test_a_reply_is_the_grpc_message_as_json(server, stub, png, options):
    expected = stub.Detect(api.DetectRequest(encoded_image=png, **options)).detections
    assert expected and detections(http_detect(server.http, png, **options)) == expected


def test_names_are_camel_case_and_defaults_are_printed(server, png):
    request_id = 'a"\r\nX-Injected: <b>'
    reply = http_detect(server.http, png, labels="person", request_id=request_id)
    assert reply.json["detections"][0]["classId"] == 0
    assert reply.json["execution"]["fallbacks"] == []
    assert reply.json["requestId"] == request_id and "X-Injected" not in reply.headers


def test_raw_chunked_and_curl_style_bodies_give_what_the_file_gives(server, png):
    expected = detections(http_detect(server.http, png))
    bgr = picture()[..., ::-1].tobytes()
    form = {"Content-Type": "application/x-www-form-urlencoded", "Expect": "100-continue"}
    assert expected
    for reply in (
        http_detect(server.http, picture().tobytes(), width=320, height=240),
        http_detect(server.http, bgr, width=320, height=240, format="bgr"),
        http_detect(server.http, iter([png[:100], png[100:]])),
        http_detect(server.http, png, form),
    ):
        assert detections(reply) == expected


@pytest.mark.parametrize(
    ("query", "status", "code", "cause"),
    [
        ("model=absent", 404, 5, "'absent'"),
        ("model=broken", 400, 9, "TorchScript"),
        ("model=%ff", 400, 3, "UTF-8"),
        ("minscore=0.5", 400, 3, "'min_score'"),
        ("conf=0.5", 400, 3, "min_score, model"),
        ("min_score=high", 400, 3, "min_score"),
        ("min_score=nan", 400, 3, "min_score"),
        ("min_score=1e300", 400, 3, "min_score"),
        ("min_score=0.1&min_score=0.2", 400, 3, "more than once"),
        ("max_detections=99999999999", 400, 3, "max_detections"),
        ("with_masks=perhaps", 400, 3, "with_masks"),
        ("width=320", 400, 3, "height"),
        ("width=320&height=240", 400, 3, "230400"),
        ("width=1&height=1&format=yuv", 400, 3, "gray"),
    ],
)
def test_a_bad_query_gets_its_status_and_cause(server, png, query, status, code, cause):
    reply = http_call(server.http, "POST", f"/v1/detect?request_id=mine&{query}", png)
    assert (reply.status, reply.json["code"], reply.json["requestId"]) == (status, code, "mine")
    assert cause in reply.json["message"]


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (None, {}, 400, "empty"),
        (b"words" * 20, {}, 400, "JPEG"),
        (b"--x--", {"Content-Type": "multipart/form-data; boundary=x"}, 400, "-F image=@FILE"),
        (b"packed", {"Content-Encoding": "gzip"}, 400, "Content-Encoding"),
        (wire.png_claiming(60_000, 60_000), {}, 413, "--max-pixels"),
    ],
    ids=["empty", "text", "form", "compressed", "huge"],
)
def test_a_bad_body_gets_its_status_and_cause(server, body, headers, status, cause):
    reply = http_detect(server.http, body, headers)
    assert reply.status == status and cause in reply.json["message"]
    assert "Retry-After" not in reply.headers


def test_descriptions_are_the_grpc_messages_as_json(server, stub):
    for path, expected in {
        "/v1/models": stub.ListModels(api.ListModelsRequest()),
        "/v1/models/": stub.GetModel(api.GetModelRequest()),
        "/v1/models/people/pose": stub.GetModel(api.GetModelRequest(name="people/pose")),
        "/v1/devices": stub.ListDevices(api.ListDevicesRequest()),
    }.items():
        reply = http_call(server.http, "GET", path)
        assert json_format.ParseDict(reply.json, type(expected)()) == expected


@pytest.mark.parametrize(
    ("method", "path", "status", "allow"),
    [
        ("GET", "/v1/detect", 405, "POST"),
        ("DELETE", "/v1/models/tiny", 405, "GET"),
        ("POST", "/healthz", 405, "GET"),
        ("GET", "/v1/models/absent%ff", 404, None),
        ("GET", "/metrics", 404, None),
    ],
)
def test_other_requests_are_refused_in_json(server, method, path, status, allow):
    reply = http_call(server.http, method, path)
    assert (reply.status, reply.headers["Allow"]) == (status, allow) and reply.json["message"]


def test_one_connection_carries_many_requests(server, png):
    connection = wire.connect(server.http)
    sockets = set()
    for number in range(3):
        connection.request("POST", f"/v1/detect?request_id={number}", png)
        assert json.load(connection.getresponse())["requestId"] == str(number)
        sockets.add(connection.sock)
    connection.close()
    assert len(sockets) == 1 and None not in sockets


def test_idle_and_stalled_connections_hold_nobody_up(server, png):
    def cancelled():
        return server.metric("boxserve_requests_total", protocol="http", code="CANCELLED")

    before = cancelled()
    connections = [wire.connect(server.http) for _ in range(100)]
    for connection in connections:
        connection.request("POST", "/v1/detect", b"a start", {"Content-Length": 60 << 20})
    assert detections(http_detect(server.http, png))
    for connection in connections:
        connection.close()
    wait_until(lambda: cancelled() == before + 100, "the uploads to be given up")


def test_a_page_on_another_origin_cannot_drive_the_server(server, png):
    served = server.metric("boxserve_requests_total", code="OK")
    port = urlsplit(server.http).port
    rebound = {"Host": f"site.example:{port}", "Origin": f"http://site.example:{port}"}
    for headers in ({"Origin": "https://site.example"}, {"Origin": "null"}, rebound):
        for reply in (
            http_detect(server.http, png, headers),
            http_call(server.http, "GET", "/v1/models", headers=headers),
            http_call(server.http, "OPTIONS", "/v1/detect", headers=headers),
            http_call(server.metrics_url, "GET", "/metrics", headers=headers),
        ):
            assert reply.status == 403 and "Access-Control-Allow-Origin" not in reply.headers
    assert server.metric("boxserve_requests_total", code="OK") == served
    assert detections(http_detect(server.http, png, {"Origin": server.http}))


def test_a_name_can_be_allowed(tiny, png):
    with Server(tiny, "--allowed-hosts", "one.example,two.example") as server:
        assert detections(http_detect(server.http, png, {"Host": "two.example"}))
        refused = http_detect(server.http, png, {"Host": "three.example"})
        assert "--allowed-hosts" in refused.json["message"]
