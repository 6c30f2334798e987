import itertools
import queue

import grpc
import pytest

from boxserve.v1 import detection_pb2 as api
from tests.support import wire
from tests.support.pictures import picture
from tests.support.server import Server, wait_until


@pytest.fixture(scope="module")
def narrow(slow_and_tiny):
    flags = ("--max-streams", 2, "--stream-window", 3, "--max-queue", 8)
    with Server(slow_and_tiny, "--threads", 2, *flags) as server:
        yield server


@pytest.fixture
def narrow_stub(narrow):
    wait_until(lambda: narrow.metric("boxserve_open_streams") == 0, "earlier streams to close")
    return wire.stub(narrow.grpc)


def test_each_frame_gets_its_own_reply_in_order_and_a_bad_one_ends_nothing(stub):
    images = [wire.encode(picture(n, *size)) for n, size in enumerate([(1200, 900), (64, 48)] * 6)]
    images[3] = b"not an image"
    requests = [
        api.DetectRequest(encoded_image=image, request_id=str(n)) for n, image in enumerate(images)
    ]
    requests[8].model = "absent"

    replies = list(stub.DetectStream(wire.frames(requests)))

    ids = [reply.response.request_id or reply.status.request_id for reply in replies]
    assert ids == [request.request_id for request in requests]
    assert [reply.status.code for reply in replies] == [0, 0, 0, 3, 0, 0, 0, 0, 5, 0, 0, 0]
    for request, reply in zip(requests, replies, strict=True):
        if reply.HasField("response"):
            assert list(reply.response.detections) == list(stub.Detect(request).detections) != []


def test_frames_that_are_empty_or_do_not_parse_get_errors_too(server, png):
    good = api.DetectStreamRequest(request=api.DetectRequest(encoded_image=png))
    with wire.channel(server.grpc) as channel:
        stream = channel.stream_stream(
            "/boxserve.v1.DetectionService/DetectStream",
            response_deserializer=api.DetectStreamResponse.FromString,
        )
        replies = list(stream(iter([b"", b"\x0a\x7fshort", good.SerializeToString()])))
        assert list(stream(iter([]))) == []
    assert [reply.status.code for reply in replies] == [3, 3, 0]
    assert replies[2].response.detections


def test_a_reply_comes_without_waiting_for_the_next_frame(stub, png):
    outbox = queue.Queue()
    replies = stub.DetectStream(wire.frames(iter(outbox.get, None)))
    for _ in range(3):
        outbox.put(api.DetectRequest(encoded_image=png))
        assert next(replies).response.detections
    outbox.put(None)
    assert list(replies) == []


def test_a_greedy_stream_fills_its_window_and_no_more(narrow, narrow_stub, png):
    request = api.DetectRequest(model="slow", encoded_image=png)
    greedy = narrow_stub.DetectStream(wire.frames(itertools.repeat(request)))
    depths = []

    def full():
        depths.append(narrow.metric("boxserve_queue_depth", model="slow"))
        return depths[-1] >= 3

    wait_until(full, "frames to overlap")
    for _ in range(4):
        assert next(greedy).response.detections
        full()
    assert max(depths) == 3
    frames, other_fields = divmod(narrow.metric("boxserve_bytes_in_flight"), len(png))
    assert frames <= 3 and other_fields <= frames * 1024

    for _ in range(3):
        assert narrow_stub.Detect(request).detections
    greedy.cancel()
    wait_until(lambda: narrow.metric("boxserve_requests_in_flight") == 0, "its frames to be shed")


def test_streams_are_limited_in_number(narrow, narrow_stub, png):
    request = api.DetectRequest(model="tiny", encoded_image=png)
    outbox = queue.Queue()
    held = [narrow_stub.DetectStream(iter(outbox.get, None)) for _ in range(2)]
    wait_until(lambda: narrow.metric("boxserve_open_streams") == 2, "both streams to open")

    with pytest.raises(grpc.RpcError) as caught:
        list(narrow_stub.DetectStream(wire.frames([request])))
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert "--max-streams" in caught.value.details()
    assert narrow_stub.Detect(request).detections

    held[0].cancel()
    wait_until(lambda: narrow.metric("boxserve_open_streams") == 1, "a stream to close")
    assert next(narrow_stub.DetectStream(wire.frames([request]))).response.detections
    for _ in held:
        outbox.put(None)
    assert list(held[1]) == []


def test_a_connection_is_replaced_when_it_is_old_but_its_stream_goes_on(tiny, png):
    request = api.DetectRequest(encoded_image=png)
    with Server(tiny, "--max-connection-age", "200ms") as server:
        channel, states, outbox = wire.channel(server.grpc), [], queue.Queue()
        stub = wire.DetectionServiceStub(channel)
        replies = stub.DetectStream(wire.frames(iter(outbox.get, None)))
        outbox.put(request)
        assert next(replies).response.detections

        channel.subscribe(states.append)
        wait_until(lambda: grpc.ChannelConnectivity.IDLE in states, "the server to ask for another")
        channel.unsubscribe(states.append)
        outbox.put(request)
        outbox.put(None)
        assert next(replies).response.detections and stub.Detect(request).detections
