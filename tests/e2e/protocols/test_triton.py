"""The Open Inference Protocol, through Triton's client and on the wire."""

import base64
import hashlib
import json
import struct
import subprocess

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from PIL import Image
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from tests.support import wire
from tests.support.data import RCNN
from tests.support.models import picture
from tests.support.server import Server

PLANES = (picture(0, 320, 256).transpose(2, 0, 1)[None] / 255).astype(np.float32)


class Triton:
    def __init__(self, server, scheme):
        self.library = getattr(tritonclient, scheme)
        self.client = self.library.InferenceServerClient(
            getattr(server, scheme).removeprefix("http://")
        )
        self.as_json = {"as_json": True} if scheme == "grpc" else {}

    def infer(self, model, values, outputs=None, **options):
        name, datatype = (
            ("images", "FP32") if isinstance(values, np.ndarray) else ("image", "BYTES")
        )
        values = np.asarray(values, None if datatype == "FP32" else object)
        tensor = self.library.InferInput(name, list(values.shape), datatype)
        tensor.set_data_from_numpy(values)
        wanted = outputs and [self.library.InferRequestedOutput(each) for each in outputs]
        return self.client.infer(model, [tensor], outputs=wanted, **options)


@pytest.fixture(params=["grpc", "http"])
def scheme(request):
    return request.param


@pytest.fixture
def triton(server, scheme):
    return Triton(server, scheme)


def test_health_and_metadata(triton):
    client = triton.client
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("shop/odd") and client.is_model_ready("shop:odd", "1")
    assert not client.is_model_ready("broken")
    assert client.get_server_metadata(**triton.as_json)["name"] == "boxserve"

    def shapes(model, kind):
        tensors = client.get_model_metadata(model, **triton.as_json)[kind]
        return {each["name"]: [int(size) for size in each["shape"]] for each in tensors}

    assert shapes("fixed", "inputs") == {"image": [-1], "images": [-1, 3, 256, 320]}
    assert shapes("pose", "outputs")["keypoints"] == [-1, -1, 5, 3]
    assert shapes("segment", "outputs")["output0"] == [-1, -1, 38]
    for model, version, cause in [
        ("absent", "", "'absent'"),
        ("detect", "2", "version '2'"),
        ("broken", "", "TorchScript"),
    ]:
        with pytest.raises(InferenceServerException, match=cause):
            client.get_model_config(model, version)


@pytest.mark.parametrize("model", ["detect", "pose", "obb", "shop/odd"])
def test_a_batch_of_files_gets_what_detect_gives_each(triton, client, models, jpeg, model):
    files = [
        jpeg,
        wire.encode(np.full((40, 50, 3), 114, np.uint8)),
        wire.encode(picture(1, 200, 90)),
    ]
    result = triton.infer(model, files, request_id="mine")

    counts = result.as_numpy("num_detections")
    assert counts[0] > counts[2] > counts[1] == 0
    for index, (file, count) in enumerate(zip(files, counts, strict=True)):
        found = client.detect(file, model=model)
        extra = {"pose": ["keypoints"], "obb": ["oriented_boxes"]}.get(model, [])
        for name in ["boxes", "scores", "class_ids", *extra]:
            values = result.as_numpy(name)[index]
            np.testing.assert_allclose(
                values[:count].ravel(), getattr(found, name).ravel(), atol=1e-3
            )
            assert not values[count:].any()
        assert [
            label.decode() for label in result.as_numpy("labels")[index, :count]
        ] == found.labels
    reply = result.get_response(**triton.as_json)
    digest = hashlib.sha256((models / f"{model}.torchscript").read_bytes()).hexdigest()
    assert (reply["id"], reply["model_name"]) == ("mine", model) and digest in str(
        reply["parameters"]
    )


def test_parameters_are_the_requests_options(triton, client, jpeg):
    options = {"min_score": 0.4, "labels": "car,dog", "input_size": 256, "with_masks": True}
    result = triton.infer("segment", [jpeg], ["masks", "scores"], parameters=options)
    found = client.detect(jpeg, model="segment", **options)
    np.testing.assert_allclose(result.as_numpy("scores")[0], found.scores, atol=1e-5)
    assert len(found) > 2 and result.as_numpy("boxes") is None
    for text, detection in zip(result.as_numpy("masks")[0], found, strict=True):
        assert json.loads(text) == vars(detection.mask) | {"runs": detection.mask.runs.tolist()}


def test_a_batch_of_tensors_is_run_as_it_is(triton, client):
    rows = triton.infer("detect", np.concatenate([PLANES, PLANES[..., ::-1]])).as_numpy("output0")
    for own, pixels in zip(
        rows, (picture(0, 320, 256), picture(0, 320, 256)[:, ::-1]), strict=True
    ):
        found = client.detect(pixels, min_score=0.001)
        expected = np.column_stack([found.boxes, found.scores, found.class_ids])
        assert len(found) > 20
        np.testing.assert_allclose(own[: len(found)], expected, atol=1e-3)


def test_nothing_found_is_rows_of_zeros_or_no_rows(triton):
    result = triton.infer(
        "pose", np.full((1, 3, 64, 64), 114 / 255, np.float32), parameters={"min_score": 0.5}
    )
    np.testing.assert_array_equal(result.as_numpy("output0"), np.zeros((1, 300, 21)))
    result = triton.infer("pose", [wire.encode(np.full((64, 64, 3), 114, np.uint8))])
    assert result.as_numpy("keypoints").shape == (1, 0, 5, 3)


def test_uninitialised_memory_is_served(triton):
    noise = np.random.default_rng(0).integers(0, 2**32, (1, 3, 64, 64), np.uint32).view(np.float32)
    assert np.isnan(noise).any()
    assert np.isfinite(triton.infer("detect", noise).as_numpy("output0")).all()


@pytest.mark.parametrize(
    ("model", "values", "options", "cause"),
    [
        ("detect", PLANES * 255, {}, "Divide them by 255"),
        ("detect", PLANES[..., :100], {}, "multiples of 32"),
        ("fixed", PLANES[..., :64], {}, "256 by 320"),
        ("detect", np.zeros((1, 3, 32, 4096), np.float32), {}, "--max-input-size"),
        ("detect", PLANES, {"parameters": {"tiling": True}}, "not with a tensor"),
        ("detect", PLANES, {"parameters": {"min_scor": 0.5}}, "Did you mean 'min_score'"),
        ("detect", PLANES, {"parameters": {"width": 5}}, "not a parameter"),
        ("detect", PLANES, {"outputs": ["boxs"]}, "Did you mean 'boxes'"),
        ("detect", PLANES, {"outputs": ["output1"]}, "gives no 'output1'"),
        ("detect", [wire.encode(picture()), b"words"], {}, "JPEG"),
        ("detect", [b"x"] * 33, {}, "--max-queue"),
        ("absent", PLANES, {}, "'absent'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_served_is_refused_by_its_cause(triton, model, values, options, cause):
    with pytest.raises(InferenceServerException, match=cause):
        triton.infer(model, values, **options)


def post(server, header, data=b"", length=None):
    text = json.dumps(header).encode()
    headers = {"Inference-Header-Content-Length": length or len(text)} if data or length else {}
    return wire.http_call(server.http, "POST", "/v2/models/detect/infer", text + data, headers)


@pytest.mark.parametrize(
    ("name", "datatype", "shape", "data", "cause"),
    [
        ("input", "FP32", [1, 3, 32, 32], bytes(12288), "no input 'input'"),
        ("images", "UINT8", [1, 3, 32, 32], bytes(3072), "datatype 'UINT8'"),
        ("images", "FP32", [1, 32, 32, 3], bytes(12288), "[batch, 3, height, width]"),
        ("images", "FP32", [3, 32, 32], bytes(12288), "[batch, 3, height, width]"),
        ("images", "FP32", [-1, 3, 32, 32], bytes(12288), "[-1, 3, 32, 32]"),
        ("images", "FP32", [1, 3, 2**32, 2**32], bytes(12), "sides from 1 to"),
        ("images", "FP32", [2**62, 3, 32, 32], bytes(12), "--max-queue"),
        ("images", "FP32", [32, 3, 16384, 16384], bytes(12), "has 12 bytes"),
        ("images", "FP32", [1, 3, 32, 32], bytes(12289), "takes 12288"),
        ("image", "BYTES", [], bytes(4), "must be [batch]"),
        ("image", "BYTES", [1], struct.pack("<I", 2**32 - 1) + b"abc", "follow its length"),
        ("image", "BYTES", [2], struct.pack("<I", 3) + b"abc", "the 2 elements"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_tensor_is_refused_with_nothing_allocated(
    server, name, datatype, shape, data, cause
):
    peak = server.memory("VmHWM")
    tensor = {"name": name, "datatype": datatype, "shape": shape}
    reply = post(
        server, {"inputs": [tensor | {"parameters": {"binary_data_size": len(data)}}]}, data
    )
    assert (
        reply.status in (400, 413)
        and list(reply.json) == ["error"]
        and cause in reply.json["error"]
    )

    request = service_pb2.ModelInferRequest(
        model_name="detect", inputs=[tensor], raw_input_contents=[data]
    )
    with pytest.raises(grpc.RpcError) as refused:
        service_pb2_grpc.GRPCInferenceServiceStub(wire.channel(server.grpc)).ModelInfer(request)
    assert refused.value.details() == reply.json["error"]
    assert server.memory("VmHWM") < peak + (20 << 20)


def test_values_may_come_in_json_or_in_typed_contents(server, client, jpeg):
    stub = service_pb2_grpc.GRPCInferenceServiceStub(wire.channel(server.grpc))
    pixels = {"name": "images", "datatype": "FP32", "shape": PLANES.shape}
    file = {"name": "image", "datatype": "BYTES", "shape": [1]}
    text = base64.b64encode(jpeg).decode()
    asked = {"outputs": [{"name": "scores"}]}
    for tensor, contents, forms, expected in [
        (
            pixels,
            {"fp32_contents": PLANES.ravel()},
            [PLANES.tolist(), PLANES.ravel().tolist()],
            client.detect(picture(0, 320, 256), min_score=0.001),
        ),
        (
            file,
            {"bytes_contents": [jpeg]},
            [[text], [f"data:image/jpeg;base64,{text}"]],
            client.detect(jpeg),
        ),
    ]:
        reply = stub.ModelInfer(
            service_pb2.ModelInferRequest(inputs=[tensor | {"contents": contents}], **asked)
        )
        scores = [np.frombuffer(reply.raw_output_contents[0], np.float32)]
        scores += [
            post(server, {"inputs": [tensor | {"data": data}], **asked}).json["outputs"][0]["data"]
            for data in forms
        ]
        assert len(expected) > 5
        for each in scores:
            np.testing.assert_allclose(np.trim_zeros(each), expected.scores, atol=1e-5)


TENSOR = {"name": "images", "datatype": "FP32", "shape": [1, 3, 32, 32]}


@pytest.mark.parametrize(
    ("header", "data", "length", "cause"),
    [
        ({}, b"", None, "0 inputs"),
        ({"inputs": [TENSOR, TENSOR]}, b"", None, "2 inputs"),
        ({"inputs": [TENSOR | {"data": [0.5] * 7}]}, b"", None, "has 7 values"),
        ({"inputs": [TENSOR | {"data": [0.5, "1"]}]}, b"", None, "only numbers"),
        ({"inputs": [TENSOR | {"shape": [1.5]}]}, b"", None, "whole numbers"),
        ({"inputs": [TENSOR]}, b"more", None, "4 bytes follow"),
        ({"inputs": [TENSOR]}, b"", 10**12, "must be the length"),
        (
            {"inputs": [TENSOR | {"parameters": {"shared_memory_region": "a"}}]},
            b"",
            None,
            "shared memory",
        ),
        ({"inputs": "images"}, b"", None, "of type array"),
        ([], b"", None, "JSON object"),
    ],
)
def test_a_wrong_body_is_refused_by_its_cause(server, header, data, length, cause):
    reply = post(server, header, data, length)
    assert reply.status == 400 and cause in reply.json["error"]


def test_the_token_the_limits_and_the_metrics_are_those_of_detect(models, tmp_path, jpeg):
    (tmp_path / "token").write_text("secret")
    flags = ["--token-file", tmp_path / "token", "--max-request-bytes", "512KiB"]
    headers = {"headers": {"authorization": "Bearer secret"}}
    with Server(models / "detect.torchscript", *flags) as server:
        for scheme in ("grpc", "http"):
            triton = Triton(server, scheme)
            assert triton.client.is_server_live() and triton.client.is_server_ready()
            for describe in (triton.client.get_model_metadata, triton.client.get_model_config):
                with pytest.raises(InferenceServerException, match="token"):
                    describe("detect")
            with pytest.raises(InferenceServerException, match="token"):
                triton.infer("detect", [jpeg])
            with pytest.raises(InferenceServerException, match="--max-request-bytes"):
                triton.infer("detect", PLANES, **headers)
            assert triton.infer("detect", [jpeg, jpeg], **headers).as_numpy("num_detections").all()
            codes = ("OK", "UNAUTHENTICATED", "RESOURCE_EXHAUSTED")
            assert [
                server.metric("boxserve_requests_total", protocol=scheme, code=code)
                for code in codes
            ] == [2, 1, 1]


def test_another_family_takes_a_tensor_as_an_image():
    pixels = np.asarray(Image.open(RCNN / "pictures/0_256x256.png").convert("RGB"))
    with Server(RCNN / "torchvision/scripting.ts") as server:
        planes = (pixels.transpose(2, 0, 1)[None] / 255).astype(np.float32)
        rows = Triton(server, "grpc").infer("scripting", planes).as_numpy("output0")[0]
        found = server.client().detect(pixels)
    assert len(found) > 0
    np.testing.assert_allclose(rows[: len(found), :4], found.boxes, atol=1e-3)


def test_reflection_describes_the_service(server):
    method = "inference.GRPCInferenceService/ServerReady"
    output = subprocess.check_output(["grpcurl", "-plaintext", server.grpc, method])
    assert json.loads(output) == {"ready": True}
