"""Track as any gRPC client sees it."""

import math
import queue

import grpc
import pytest

from boxserve.v1 import detection_pb2 as api
from tests.support import wire
from tests.support.pictures import picture
from tests.support.server import Server, wait_until
from tests.video.squares import RED, passing, scene


def frame(pixels, timestamp=None, settings=None, **options):
    height, width, _ = pixels.shape
    image = api.RawImage(pixels=pixels.tobytes(), width=width, height=height)
    request = api.DetectRequest(raw_image=image, **options)
    return api.TrackRequest(request=request, timestamp=timestamp, settings=settings)


def ids(reply):
    return sorted(each.track_id for each in reply.response.detections)


@pytest.fixture
def stub(server):
    return wire.stub(server.grpc)


def test_every_frame_gets_its_reply_in_order_and_a_bad_one_loses_no_track(stub):
    frames = [frame(each, request_id=str(n)) for n, each in enumerate(passing(12))]
    frames[3].request.encoded_image = b"not an image"
    frames[5].request.ClearField("raw_image")
    frames[6].timestamp = math.nan
    frames[8].request.model = "absent"

    replies = list(stub.Track(iter(frames)))

    assert [r.response.request_id or r.status.request_id for r in replies] == [*map(str, range(12))]
    assert [reply.status.code for reply in replies] == [0, 0, 0, 3, 0, 3, 3, 0, 5, 0, 0, 0]
    assert [ids(reply) for reply in replies if not reply.status.code] == [[1, 2]] * 8


@pytest.mark.parametrize(
    ("name", "value"),
    [("first_track_id", -1), ("first_track_id", 2**62), ("max_missed_seconds", math.nan)],
)
def test_a_wrong_setting_is_named_in_every_reply(stub, name, value):
    frames = [frame(scene(), settings={name: value}), frame(scene())]
    assert [name in reply.status.message for reply in stub.Track(iter(frames))] == [True, True]


def test_the_timestamps_say_where_to_look(stub):
    def last_ids(gap):
        frames = [frame(scene((10 + 8 * n, 20, RED)), n / 10) for n in range(10)]
        frames.append(frame(scene((90, 20, RED), (178, 20, RED)), 0.9 + gap))
        *_, last = stub.Track(iter(frames))
        return {round(each.box.x1): each.track_id for each in last.response.detections}

    assert last_ids(0.1)[90] == 1
    assert last_ids(1.2)[178] == 1


def test_in_a_live_call_the_newest_frame_wins_and_the_others_are_reported(server, stub):
    before = server.metric("boxserve_skipped_frames_total")
    frames = [frame(picture(0), model="slow", request_id=str(n)) for n in range(60)]
    frames[0].settings.live = True

    replies = list(stub.Track(iter(frames)))

    kinds = [reply.WhichOneof("result") for reply in replies]
    assert [getattr(r, k).request_id for r, k in zip(replies, kinds, strict=True)] == [
        *map(str, range(60))
    ]
    assert kinds[0] == kinds[-1] == "response" and kinds.count("skipped") > 30
    assert server.metric("boxserve_skipped_frames_total") - before == kinds.count("skipped")
    assert ids(replies[-1]) == ids(replies[0]) != []


def test_a_cancelled_call_leaves_nothing_behind(server, stub):
    for live in (False, True):
        frames = queue.SimpleQueue()
        for _ in range(8):
            frames.put(frame(picture(0), settings={"live": live}, model="slow"))
        call = stub.Track(iter(frames.get, None))
        next(call)
        call.cancel()
        frames.put(None)
    wait_until(lambda: server.metric("boxserve_open_streams") == 0, "the calls to end")
    assert server.metric("boxserve_requests_in_flight") == 0


def test_it_needs_the_token_and_waits_out_overload(models, tmp_path):
    (tmp_path / "token").write_text("a-long-enough-secret")
    flags = ("--token-file", tmp_path / "token", "--max-pixels-in-flight", 100_000)
    with Server(models / "slow.torchscript", *flags) as server:
        stub, frames = wire.stub(server.grpc), [frame(picture(0))] * 6
        with pytest.raises(grpc.RpcError) as refused:
            list(stub.Track(iter(frames)))
        assert refused.value.code() is grpc.StatusCode.UNAUTHENTICATED

        token = [("authorization", "Bearer a-long-enough-secret")]
        replies = list(stub.Track(iter(frames), metadata=token))

        assert [reply.WhichOneof("result") for reply in replies] == ["response"] * 6
        assert server.metric("boxserve_requests_total", protocol="track", code="RESOURCE_EXHAUSTED")
