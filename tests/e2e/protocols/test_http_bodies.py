"""Forms and JSON on /v1/detect, as real clients send them."""

import base64
import json
import subprocess

import pytest
import requests
from google.protobuf import json_format

from boxserve.v1 import detection_pb2 as api
from tests.e2e.protocols.conftest import ODD_LABELS
from tests.support import wire
from tests.support.models import picture
from tests.support.server import Server, run_boxserve


def curl(server, *arguments, query=""):
    command = ["curl", "--silent", *arguments, f"{server.http}/v1/detect?{query}"]
    return json.loads(subprocess.check_output(command))


@pytest.fixture
def photo(tmp_path, jpeg):
    (tmp_path / "photo.jpg").write_bytes(jpeg)
    return tmp_path / "photo.jpg"


def test_a_form_gives_what_the_bare_file_gives(server, photo, jpeg):
    expected = wire.http_detect(server.http, jpeg, min_score=0.4, labels=["car", "dog"]).json[
        "detections"
    ]
    fields = {"min_score": "0.4", "labels": ["car", "dog"], "nms_iou": ""}
    replies = [
        curl(server, "-F", f"image=@{photo}", "-F", "min_score=0.4", "-F", "labels=car,dog"),
        curl(server, "-F", "labels=car, dog", "-F", f"file=@{photo}", query="min_score=0.4"),
        curl(
            server,
            "-F",
            f"image=<{photo}",
            "-H",
            "Transfer-Encoding: chunked",
            query="min_score=0.4&labels=car,dog",
        ),
        requests.post(
            f"{server.http}/v1/detect", fields, files={"image": ('a; name="x".jpg', jpeg)}
        ).json(),
    ]
    assert expected and [reply["detections"] for reply in replies] == [expected] * 4


def test_curls_usual_slips_are_named(server, photo):
    assert "--data-binary @FILE" in curl(server, "-d", f"@{photo}")["message"]
    assert "--data-binary @FILE" in curl(server, "--data-binary", photo)["message"]
    assert "-F image=@FILE" in curl(server, "-F", f"image={photo}")["message"]
    assert "no image" in curl(server, "-F", "min_score=0.5")["message"]
    assert (
        "several images"
        in curl(server, "-F", f"image=@{photo}", "-F", f"image=@{photo}")["message"]
    )
    twice = curl(
        server,
        "-F",
        f"image=@{photo}",
        "-F",
        "model=pose",
        "-F",
        "request_id=mine",
        query="model=obb",
    )
    assert "model more than once" in twice["message"] and twice["requestId"] == "mine"


@pytest.mark.parametrize(
    "fields",
    [
        {
            "model": "segment",
            "with_masks": True,
            "max_detections": 7,
            "tiling": {"tile_size": 200, "overlap": 0.1},
        },
        {
            "class_ids": [0, 2],
            "label_min_scores": {"dog": 0.6},
            "agnostic_nms": True,
            "nms_iou": 0.2,
            "input_size": 256,
        },
        {"model": "shop/odd", "labels": ODD_LABELS[:2], "label_min_scores": {ODD_LABELS[0]: 0.1}},
        {
            "raw_image": {
                "pixels": picture().tobytes(),
                "width": 320,
                "height": 240,
                "format": "PIXEL_FORMAT_BGR",
            }
        },
    ],
    ids=["tiled", "by class", "odd labels", "raw"],
)
@pytest.mark.parametrize("snake_case", [False, True])
def test_json_is_the_grpc_request(server, jpeg, fields, snake_case):
    request = api.DetectRequest(
        **({} if "raw_image" in fields else {"encoded_image": jpeg}), **fields
    )
    text = json_format.MessageToJson(request, preserving_proto_field_name=snake_case)
    reply = wire.http_detect(server.http, text.encode(), {"Content-Type": "application/json"})
    expected = wire.stub(server.grpc).Detect(request).detections
    assert expected and json_format.Parse(reply.body, api.DetectResponse()).detections == expected


def test_an_image_may_be_in_any_usual_base64_whatever_the_content_type(server, jpeg):
    expected = wire.http_detect(server.http, jpeg, {"Content-Type": "application/json"}).json[
        "detections"
    ]
    plain = base64.b64encode(jpeg).decode()
    for text in (
        f"data:image/jpeg;base64,{plain}",
        base64.encodebytes(jpeg).decode(),
        base64.urlsafe_b64encode(jpeg).decode().rstrip("="),
    ):
        body = json.dumps({"image": text, "minScore": None}).encode("utf-8-sig")
        reply = wire.http_detect(server.http, body, {"Content-Type": "text/plain"})
        assert expected and reply.json["detections"] == expected


def test_raw_pixels_that_look_like_json_are_pixels(server):
    assert (
        wire.http_detect(server.http, b'{"a":1} ', width=4, height=2, format="gray").status == 200
    )


FORM = {"Content-Type": "multipart/form-data; boundary=x"}
PART = b'--x\r\nContent-Disposition: form-data; name="labels"\r\n\r\ncar\r\n'


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b'{"image": "abc', {}, 400, "not valid JSON"),
        (b'{"image": "https://site.example/a.jpg"}', {}, 400, "no path and no address"),
        (b'{"image": 5}', {}, 400, "base64"),
        (b'{"minScore": 0.5}', {}, 400, "no image"),
        (b'{"image": "", "minScor": 0.5}', {}, 400, "Did you mean 'min_score'"),
        (b'{"image": "", "tiling": {"size": 5}}', {}, 400, "tileSize"),
        (b'{"image": "", "labels": [["car"]]}', {}, 400, "of type array"),
        (b'{"a":' * 100_000, {}, 400, "nested"),
        (b'{"labels": [' + b"0," * 40_000 + b"0]}", {}, 413, "32768"),
        (b'{"model": "' + b"x" * (2 << 20) + b'"}', {}, 413, "besides its image"),
        (PART, {"Content-Type": "multipart/form-data"}, 400, "no boundary"),
        (PART, FORM, 400, "boundary is missing"),
        (b"--x\r\nName: a\r\n\r\nb\r\n--x--", FORM, 400, "no name"),
        (PART * 40_000 + b"--x--", FORM, 413, "32768"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_gets_its_status_and_cause(server, body, headers, status, cause):
    reply = wire.http_detect(server.http, body, headers)
    assert reply.status == status and cause in reply.json["message"]


def test_only_the_listed_origins_are_let_in(models, tmp_path, jpeg):
    (tmp_path / "token").write_text("secret")
    flags = [
        "--allowed-origins",
        "HTTPS://App.example:443/,http://localhost:3000",
        "--token-file",
        tmp_path / "token",
    ]
    token = {"Authorization": "Bearer secret"}
    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    with Server(models / "detect.torchscript", *flags) as server:

        def replies(origin):
            own = {"Origin": origin}
            all_three = (
                wire.http_call(server.http, "OPTIONS", "/v1/detect", headers=own | asking),
                wire.http_detect(server.http, jpeg, own | token),
                wire.http_detect(server.http, jpeg, own),
            )
            return [
                (each.status, each.headers["Access-Control-Allow-Origin"]) for each in all_three
            ]

        for origin in ("https://app.example", "http://localhost:3000"):
            assert replies(origin) == [(204, origin), (200, origin), (401, origin)]
            assert (
                wire.http_call(
                    server.metrics_url, "GET", "/metrics", headers={"Origin": origin}
                ).status
                == 403
            )
        for origin in (
            "http://app.example",
            "https://app.example.org",
            "http://localhost:3001",
            "null",
        ):
            assert replies(origin) == [(403, None)] * 3


@pytest.mark.parametrize(
    "origin", ["app.example", "https://app.example/page", "https://*.example", "null"]
)
def test_what_is_no_origin_is_refused_at_the_start(origin):
    result = run_boxserve("serve", "--allowed-origins", origin)
    assert result.returncode == 2 and "SCHEME://HOST" in result.stderr
