"""What a request holds besides its image is bounded before it is parsed."""

import socket

import grpc
import pytest
from grpc import StatusCode

from boxserve.v1 import detection_pb2 as api
from tests.e2e.api.messages import MIB, grey
from tests.e2e.api.sockets import host_and_port, reply_on
from tests.support import wire
from tests.support.server import Server

SERVICE = "/boxserve.v1.DetectionService"
IMAGE = grey(1024).SerializeToString()
MANY = 4_000_000


def field(number: int, payload: bytes) -> bytes:
    """A length-delimited field, for numbers below 16."""
    length_and_payload = api.RawImage(pixels=payload).SerializeToString()[1:] or b"\0"
    return bytes([number << 3 | 2]) + length_and_payload


OVERSIZED = {
    "labels": lambda: IMAGE + field(7, b"dog") * MANY,
    "empty labels": lambda: IMAGE + field(7, b"") * MANY,
    "one long label": lambda: IMAGE + field(7, b"x" * 2 * MANY),
    "model": lambda: IMAGE + field(1, b"x" * 2 * MANY),
    "request_id": lambda: IMAGE + field(9, b"x" * 2 * MANY),
    "unknown numbers": lambda: IMAGE + b"\xf8\x7f\x01" * MANY,
    "unknown bytes": lambda: IMAGE + b"\xfa\x7f" + field(1, bytes(2 * MANY))[1:],
    "an unknown group": lambda: IMAGE + b"\xfb\x7f" + field(1, b"") * MANY + b"\xfc\x7f",
    "unknown fields of a part": lambda: IMAGE + field(10, b"\xfa\x7f\0" * MANY),
    "a repeated scalar": lambda: IMAGE + b"\x40\0" * MANY,
    "a replaced image": lambda: field(3, field(1, bytes(2 * MANY))) + IMAGE,
}


@pytest.fixture(scope="module")
def fresh(tiny):
    with Server(tiny) as server:
        wire.stub(server.grpc).Detect(grey(20 * MIB))
        yield server


@pytest.mark.parametrize("make", OVERSIZED.values(), ids=OVERSIZED)
def test_an_oversized_field_is_refused_unparsed_and_a_stream_goes_on(fresh, make):
    message, channel, peak = make(), wire.channel(fresh.grpc), fresh.memory("VmHWM")
    call = channel.unary_unary(f"{SERVICE}/Detect").future(message)
    assert call.code() == StatusCode.RESOURCE_EXHAUSTED
    assert "grpc-retry-pushback-ms" not in dict(call.trailing_metadata())

    stream = channel.stream_stream(
        f"{SERVICE}/DetectStream", response_deserializer=api.DetectStreamResponse.FromString
    )
    replies = stream(iter([field(1, message), field(1, IMAGE)]))
    assert [reply.status.code for reply in replies] == [8, 0]
    assert fresh.memory("VmHWM") < peak + 64 * MIB


@pytest.mark.parametrize("count", [50_000, MANY])
@pytest.mark.parametrize("method", ["ListModels", "GetModel", "ListDevices"])
def test_the_other_methods_are_bounded_too(fresh, method, count):
    call = wire.channel(fresh.grpc).unary_unary(f"{SERVICE}/{method}").future(b"\x78\0" * count)
    assert call.code() == StatusCode.RESOURCE_EXHAUSTED


def test_so_are_health_and_reflection_which_need_no_token(fresh):
    channel, message = wire.channel(fresh.grpc), b"\x78\0" * MANY
    health = channel.unary_unary("/grpc.health.v1.Health/Check").future(message)
    reflect = channel.stream_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
    assert health.code() == StatusCode.RESOURCE_EXHAUSTED
    with pytest.raises(grpc.RpcError) as caught:
        next(reflect(iter([message])))
    assert caught.value.code() == StatusCode.RESOURCE_EXHAUSTED


def test_thousands_of_labels_and_a_newer_clients_fields_are_served(server, stub, png):
    expected = stub.Detect(api.DetectRequest(encoded_image=png, labels=["dog"])).detections
    request = api.DetectRequest(encoded_image=png, labels=["dog"] * 25_000)
    request.MergeFromString(b"\xf8\x7f\x01\xfa\x7f\x02hi")
    assert expected and stub.Detect(request).detections == expected


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (b"POST /v1/detect?" + b"labels=dog&" * 1000 + b" HTTP/1.1\r\n\r\n", 414),
        (b"POST /v1/detect?model=" + b"x" * 100_000 + b" HTTP/1.1\r\n\r\n", 414),
        (b"GET /v1/models HTTP/1.1\r\n" + (b"X: " + b"x" * 4000 + b"\r\n") * 50 + b"\r\n", 431),
        (b"GET /v1/models HTTP/1.1\r\n" + b"no line end\n" * 10_000 + b"\r\n", 431),
    ],
    ids=["labels", "model", "headers", "junk"],
)
def test_a_long_query_or_head_is_refused_in_json(server, head, status):
    with socket.create_connection(host_and_port(server.http), timeout=60) as connection:
        connection.sendall(head)
        got, body = reply_on(connection)
    assert (got, body["code"]) == (status, 8)
