"""gRPC clients that are silent, slow or gone hold up nobody else, and memory has a bound."""

import queue
import socket
import threading
import time

import pytest
from grpc import StatusCode

from boxserve.v1 import detection_pb2 as api
from tests.e2e.api.messages import MIB, grey
from tests.e2e.api.sockets import DATA, HEADERS, PING, RST_STREAM, Http2, Relay, host_and_port
from tests.support import wire
from tests.support.server import Server, wait_until

DETECT = "/boxserve.v1.DetectionService/Detect"
SMALL_BUDGET = ("--max-request-bytes", "4MiB", "--max-upload-bytes", "8MiB")


@pytest.fixture
def silence():
    """A call's requests: none, until the test ends."""
    ended = threading.Event()
    yield lambda: iter(lambda: ended.wait(), True)
    ended.set()


@pytest.fixture(scope="module")
def impatient(tiny):
    with Server(tiny, *SMALL_BUDGET, env={"BOXSERVE_CLIENT_TIMEOUT": "3s"}) as server:
        yield server


def reserved(server) -> float:
    return server.metric("boxserve_upload_bytes", protocol="grpc")


def test_silent_calls_and_idle_streams_hold_nothing(tiny, silence):
    with Server(tiny, env={"BOXSERVE_CLIENT_TIMEOUT": "1h"}) as server:
        channel = wire.channel(server.grpc)
        stub = wire.DetectionServiceStub(channel)
        # 0.1.0 admitted eight every five seconds, so these kept the next caller for two minutes.
        silent = [channel.stream_unary(DETECT).future(silence()) for _ in range(200)]
        silent += [stub.DetectStream(silence()) for _ in range(20)]
        wait_until(lambda: server.metric("boxserve_open_streams") == 20, "the calls to open")

        assert reserved(server) == 0
        for caller in (stub, wire.stub(server.grpc)):
            assert caller.Detect(grey(2 * MIB), timeout=60).image_width == 1024
        assert not any(call.done() for call in silent)


def test_silent_calls_that_fill_the_server_make_way(tiny, silence):
    with Server(tiny, "--max-requests-in-flight", 1, env={"BOXSERVE_CLIENT_TIMEOUT": "1h"}) as full:
        channel = wire.channel(full.grpc)
        silent = [channel.stream_unary(DETECT).future(silence()) for _ in range(300)]
        wait_until(
            lambda: any(c.done() and c.code() == StatusCode.DEADLINE_EXCEEDED for c in silent),
            "a silent call to be dropped",
            timeout=60,
        )
        assert wire.stub(full.grpc).Detect(grey(1024)).image_width == 1024


def test_a_silent_call_is_ended_and_an_idle_stream_is_not(impatient, silence):
    channel, outbox = wire.channel(impatient.grpc), queue.Queue()
    stream = wire.DetectionServiceStub(channel).DetectStream(wire.frames(iter(outbox.get, None)))
    call = channel.stream_unary(DETECT).future(silence(), timeout=60)

    assert call.code() == StatusCode.DEADLINE_EXCEEDED and "--client-timeout" in call.details()
    outbox.put(grey(MIB))
    outbox.put(None)
    assert [reply.response.image_width for reply in stream] == [1024]


def test_an_upload_that_stalls_is_ended_and_gives_its_room_back(impatient):
    with Relay(impatient.grpc, sent_limit=MIB) as relay:
        call = wire.stub(relay.address).Detect.future(grey(4 * MIB), timeout=60)
        wait_until(lambda: reserved(impatient) > 4 * MIB or call.done(), "the upload to begin")
        assert call.code() == StatusCode.DEADLINE_EXCEEDED and "--client-timeout" in call.details()
        assert reserved(impatient) == 0


@pytest.mark.parametrize("method", ["Detect", "DetectStream"])
def test_a_stalled_upload_makes_way_for_one_that_waits(tiny, method):
    with (
        Server(tiny, *SMALL_BUDGET, env={"BOXSERVE_CLIENT_TIMEOUT": "1h"}) as server,
        Relay(server.grpc, sent_limit=MIB) as relay,
    ):
        stub, request = wire.stub(relay.address), grey(4 * MIB)
        if method == "Detect":
            stalled = stub.Detect.future(request)
        else:
            stalled = stub.DetectStream(wire.frames([request]))
        wait_until(lambda: reserved(server) > 4 * MIB, "the upload to begin", timeout=60)

        assert wire.stub(server.grpc).Detect(request).image_width == 1024
        assert stalled.code() == StatusCode.RESOURCE_EXHAUSTED
        assert int(dict(stalled.trailing_metadata())["grpc-retry-pushback-ms"]) > 0
        # The connection is still in step.
        relay.sent_limit = float("inf")
        assert stub.Detect(request).image_width == 1024


def test_cameras_that_all_start_at_once_take_turns_and_none_is_reset(tiny, png):
    cameras, frame, start = 40, grey(3 * MIB), threading.Event()

    def frames():
        start.wait()
        yield from wire.frames([frame] * 2)

    flags = ("--max-request-bytes", "4MiB", "--max-upload-bytes", "16MiB")
    with Server(tiny, *flags) as server, Relay(server.grpc, rate=8 * MIB) as relay:
        other = wire.stub(server.grpc)
        other.Detect(frame)
        peak = server.memory("VmHWM")
        streams = [wire.stub(relay.address).DetectStream(frames()) for _ in range(cameras)]
        wait_until(lambda: server.metric("boxserve_open_streams") == cameras, "idle streams")
        start.set()

        most_reserved = 0
        for stream in streams:
            assert other.Detect(api.DetectRequest(encoded_image=png)).detections
            most_reserved = max(most_reserved, reserved(server))
            assert next(stream).response.image_width == 1024
        for stream in streams:
            assert [reply.response.image_width for reply in stream] == [1024]
        assert 0 < most_reserved <= 16 * MIB
        assert server.memory("VmHWM") < peak + cameras * 3 * MIB


def test_a_peer_that_has_vanished_loses_its_stream(impatient, silence):
    wait_until(lambda: impatient.metric("boxserve_open_streams") == 0, "earlier streams to close")
    with Relay(impatient.grpc) as relay:
        stream = wire.stub(relay.address).DetectStream(silence())
        wait_until(lambda: impatient.metric("boxserve_open_streams") == 1, "the stream to open")
        relay.sent_limit = relay.received_limit = 0
        wait_until(lambda: impatient.metric("boxserve_open_streams") == 0, "its end", timeout=55)
        assert not stream.done()


def test_a_connection_that_never_speaks_is_closed(impatient):
    with socket.create_connection(host_and_port(impatient.grpc), timeout=60) as silent:
        while silent.recv(4096):
            pass


def test_frequent_keepalive_pings_are_answered_with_no_call_open(server):
    with Http2(server.grpc) as connection:
        # gRPC hangs up at the third ping that comes too soon.
        for number in range(5):
            connection.send(PING, 0, 0, number.to_bytes(8))
            assert connection.receive(PING) == number.to_bytes(8)
            time.sleep(1.5)


def test_a_call_whose_reply_is_not_taken_is_cancelled(impatient):
    headers = {":method": "POST", ":scheme": "http", ":path": DETECT, ":authority": "localhost"}
    headers |= {"content-type": "application/grpc", "te": "trailers"}
    block = b"".join(
        b"\0%c%b%c%b" % (len(name), name.encode(), len(value), value.encode())
        for name, value in headers.items()
    )
    message = grey(1024).SerializeToString()
    served = impatient.metric("boxserve_requests_total", code="OK")
    no_window, end_headers, end_stream = (4).to_bytes(2) + bytes(4), 4, 1
    with Http2(impatient.grpc, settings=no_window) as connection:
        connection.send(HEADERS, end_headers, 1, block)
        connection.send(DATA, end_stream, 1, b"\0" + len(message).to_bytes(4) + message)
        connection.receive(RST_STREAM)
    assert impatient.metric("boxserve_requests_total", code="OK") == served + 1
