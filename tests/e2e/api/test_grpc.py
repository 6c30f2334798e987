import base64
import json
import subprocess

import grpc
import numpy as np
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

from boxserve.v1 import detection_pb2 as api
from tests.support import wire
from tests.support.pictures import picture
from tests.support.server import Server, wait_until
from tests.support.tiny import LABELS

PNG = wire.encode(picture())
JPEG = wire.encode(picture(), "JPEG")


def raw(pixels: np.ndarray, pixel_format: int = 0) -> api.RawImage:
    height, width = pixels.shape[:2]
    return api.RawImage(pixels=pixels.tobytes(), width=width, height=height, format=pixel_format)


def test_a_reply_has_sorted_detections_and_says_how_it_was_run(stub):
    reply = stub.Detect(api.DetectRequest(encoded_image=PNG, request_id="née 1"))

    assert (reply.model, reply.request_id) == ("tiny", "née 1")
    assert (reply.image_width, reply.image_height) == (320, 240)
    scores = [found.score for found in reply.detections]
    assert len(scores) >= 10 and scores == sorted(scores, reverse=True)
    for found in reply.detections:
        assert found.label == LABELS[found.class_id]
        assert 0 <= found.box.x1 <= found.box.x2 <= 320 and 0 <= found.box.y1 <= found.box.y2 <= 240
    run = reply.execution
    assert (run.device, run.precision, run.batch_size, run.fallbacks) == ("cpu", "fp32", 1, [])
    stages = {field.name: value for field, value in run.times.ListFields()}
    assert len(stages) == 6 and stages.pop("total_ms") >= 0.999 * sum(stages.values())


@pytest.mark.parametrize(
    ("name", "channels"),
    [("UNSPECIFIED", "012"), ("RGB", "012"), ("BGR", "210"), ("RGBA", "0123"), ("BGRA", "2103")],
)
def test_raw_pixels_give_what_their_file_gives(stub, name, channels):
    rgba = np.dstack([picture(), np.full((240, 320), 255, np.uint8)])
    image = raw(rgba[..., list(map(int, channels))], api.PixelFormat.Value(f"PIXEL_FORMAT_{name}"))
    expected = stub.Detect(api.DetectRequest(encoded_image=PNG)).detections
    assert expected and stub.Detect(api.DetectRequest(raw_image=image)).detections == expected


def test_grey_pixels_give_what_their_file_gives(stub):
    grey = picture()[..., 1]
    expected = stub.Detect(api.DetectRequest(encoded_image=wire.encode(grey))).detections
    reply = stub.Detect(api.DetectRequest(raw_image=raw(grey, api.PIXEL_FORMAT_GRAY)))
    assert expected and reply.detections == expected


def test_every_option_reaches_the_model(stub):
    def detect(**options):
        return list(stub.Detect(api.DetectRequest(encoded_image=PNG, **options)).detections)

    usual = detect()
    threshold = (usual[4].score + usual[5].score) / 2
    assert detect(min_score=threshold) == detect(max_detections=5) == usual[:5]
    assert len(detect(min_score=0)) > len(usual) > len(detect(nms_iou=0))
    assert detect(labels=["dog"]) == [found for found in usual if found.label == "dog"] != []


def test_keypoints_and_masks_come_through(stub):
    posed = stub.Detect(api.DetectRequest(model="people/pose", encoded_image=PNG)).detections
    assert {(found.label, len(found.keypoints)) for found in posed} == {("人", 2)}

    request = api.DetectRequest(model="masks", encoded_image=PNG)
    assert not any(found.HasField("mask") for found in stub.Detect(request).detections)
    request.with_masks = True
    masks = [found.mask for found in stub.Detect(request).detections]
    assert any(len(mask.runs) > 2 for mask in masks)
    assert all(sum(mask.runs) == mask.width * mask.height for mask in masks)


BAD_REQUESTS = {
    "no image": ({"encoded_image": None}, "INVALID_ARGUMENT", "encoded_image or raw_image"),
    "empty": ({"encoded_image": b""}, "INVALID_ARGUMENT", "empty"),
    "not an image": ({"encoded_image": b"<html>" * 20}, "INVALID_ARGUMENT", "JPEG"),
    "a path": ({"encoded_image": __file__.encode()}, "INVALID_ARGUMENT", "JPEG"),
    "cut short": ({"encoded_image": JPEG[: len(JPEG) // 2]}, "INVALID_ARGUMENT", "cut short"),
    "unknown model": ({"model": "tinny"}, "NOT_FOUND", "'tiny'"),
    "model as a path": ({"model": "people/../tiny"}, "NOT_FOUND", "people/../tiny"),
    "very long model": ({"model": "人" * 50_000}, "NOT_FOUND", "人"),
    "broken model": ({"model": "broken"}, "FAILED_PRECONDITION", "TorchScript"),
    "unknown label": ({"labels": ["dgo"]}, "INVALID_ARGUMENT", "'dog'"),
    "NaN score": ({"min_score": float("nan")}, "INVALID_ARGUMENT", "min_score"),
    "high score": ({"min_score": 25}, "INVALID_ARGUMENT", "min_score"),
    "negative IoU": ({"nms_iou": -0.1}, "INVALID_ARGUMENT", "nms_iou"),
    "no detections": ({"max_detections": 0}, "INVALID_ARGUMENT", "max_detections"),
    "masks of boxes": ({"with_masks": True}, "INVALID_ARGUMENT", "with_masks"),
    "long id": ({"request_id": "x" * 257}, "INVALID_ARGUMENT", "request_id"),
    "short buffer": (
        {"raw_image": api.RawImage(pixels=bytes(299), width=10, height=10)},
        "INVALID_ARGUMENT",
        "300",
    ),
    "negative size": (
        {"raw_image": api.RawImage(pixels=bytes(3), width=-1, height=-1)},
        "INVALID_ARGUMENT",
        "-1",
    ),
    "unknown format": (
        {"raw_image": api.RawImage(pixels=bytes(3), width=1, height=1, format=99)},
        "INVALID_ARGUMENT",
        "format",
    ),
    "60,000 squared": (
        {"encoded_image": wire.png_claiming(60_000, 60_000)},
        "RESOURCE_EXHAUSTED",
        "--max-pixels",
    ),
}


@pytest.mark.parametrize(("fields", "code", "cause"), BAD_REQUESTS.values(), ids=BAD_REQUESTS)
def test_bad_input_gets_its_code_and_cause_and_the_server_carries_on(stub, fields, code, cause):
    with pytest.raises(grpc.RpcError) as caught:
        stub.Detect(api.DetectRequest(**{"encoded_image": PNG, **fields}))

    assert caught.value.code().name == code
    assert cause in caught.value.details()
    assert "grpc-retry-pushback-ms" not in dict(caught.value.trailing_metadata())
    assert stub.Detect(api.DetectRequest(encoded_image=PNG)).detections


@pytest.mark.parametrize("message", [b"\x0a\x02\xff\xfe", b"\x12\x7fshort"])
def test_a_message_that_does_not_parse_is_the_callers_error(server, message):
    with wire.channel(server.grpc) as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary("/boxserve.v1.DetectionService/Detect")(message)
    assert caught.value.code() == StatusCode.INVALID_ARGUMENT
    assert "DetectRequest" in caught.value.details()


def test_models_and_devices_are_described(stub):
    listed = {model.name: model for model in stub.ListModels(api.ListModelsRequest()).models}
    assert list(listed) == ["broken", "masks", "people/pose", "tiny"]
    assert listed["broken"].state == api.MODEL_STATE_FAILED and listed["broken"].error
    assert listed["masks"].has_masks and listed["people/pose"].keypoint_count == 2

    tiny = stub.GetModel(api.GetModelRequest()).model
    assert tiny == listed["tiny"]
    assert (tiny.state, tiny.family, tiny.labels) == (api.MODEL_STATE_READY, "yolo", list(LABELS))
    assert (tiny.input_width, tiny.input_height, tiny.dynamic_size) == (320, 320, True)
    assert (tiny.min_score, tiny.nms_iou, tiny.max_detections) == pytest.approx((0.25, 0.7, 300))
    assert (tiny.is_default, tiny.generation, tiny.replicas[0].device) == (True, 1, "cpu")
    with pytest.raises(grpc.RpcError) as caught:
        stub.GetModel(api.GetModelRequest(name="absent"))
    assert caught.value.code() == StatusCode.NOT_FOUND

    (cpu,) = stub.ListDevices(api.ListDevicesRequest()).devices
    assert (cpu.name, cpu.state) == ("cpu", api.DEVICE_STATE_READY) and cpu.memory_bytes > 0
    assert "nms" in [operator.name for operator in cpu.operators if operator.on_device]


def test_grpcurl_lists_and_calls_the_service_by_reflection_alone(server, stub):
    def grpcurl(*arguments, request=None):
        command = ["grpcurl", "-plaintext", *(["-d", "@"] if request else []), server.grpc]
        return subprocess.check_output([*command, *arguments], input=request, text=True)

    service = "boxserve.v1.DetectionService"
    assert {service, "grpc.health.v1.Health"} <= set(grpcurl("list").split())
    assert f"{service}.DetectStream" in grpcurl("list", service).split()
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}

    request = json.dumps({"encoded_image": base64.b64encode(PNG).decode()})
    found = json.loads(grpcurl(f"{service}/Detect", request=request))["detections"]
    expected = stub.Detect(api.DetectRequest(encoded_image=PNG)).detections
    assert [each["score"] for each in found] == pytest.approx([each.score for each in expected])


def test_health_follows_the_models(tmp_path, tiny):
    with Server(tmp_path, "--poll-interval", "20ms", ready=False) as server:
        health = health_pb2_grpc.HealthStub(wire.channel(server.grpc))

        def serving(service=""):
            reply = health.Check(health_pb2.HealthCheckRequest(service=service))
            return reply.status == reply.SERVING

        server.wait_for_log(r"(?m)^\S+ warning ")
        assert not serving() and server.probe("readyz") == 503
        assert serving("liveness") and server.probe("healthz") == 200

        (tmp_path / tiny.name).symlink_to(tiny)
        wait_until(serving, "the model to be served")
        assert serving("boxserve.v1.DetectionService") and server.probe("readyz") == 200

        (tmp_path / tiny.name).unlink()
        wait_until(lambda: not serving(), "the model to be dropped")
