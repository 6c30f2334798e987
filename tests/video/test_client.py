"""client.track on frames, blocking and with asyncio."""

import asyncio
import itertools
import queue
import shutil
import threading

import numpy as np
import pytest
import supervision

import boxserve
from tests.support.pictures import picture
from tests.support.server import Server, wait_until
from tests.video.squares import (
    GREEN,
    RED,
    ids_from_the_top,
    passing,
    scene,
    squares_model,
)


def test_each_object_keeps_its_id_and_its_detectors_box(server, connect):
    client, frames = connect(server.grpc), passing()
    results = list(client.track(frames, fps=5))
    assert [ids_from_the_top(found) for found in results] == [ids_from_the_top(results[0])] * 30
    assert sorted(results[0].track_ids) == [1, 2]
    assert [(r.frame_index, r.timestamp, r.skipped) for r in results] == [
        (n, n / 5, 0) for n in range(30)
    ]
    assert np.array_equal(results[17].boxes, client.detect(frames[17]).boxes)


def test_interleaved_streams_get_exactly_the_ids_that_each_gets_alone(server):
    def summary(found):
        return found.track_ids.tolist(), found.boxes.tolist(), found.missed.track_ids.tolist()

    videos = [[np.roll(picture(seed), 3 * n, axis=1) for n in range(40)] for seed in (1, 2)]
    client = server.client()
    alone = [[summary(found) for found in client.track(video, model="things")] for video in videos]

    together = zip(*(client.track(video, model="things") for video in videos), strict=True)

    assert [tuple(map(summary, pair)) for pair in together] == list(zip(*alone, strict=True))
    assert min(len(ids) for ids, _, _ in alone[0]) > 5 and alone[0] != alone[1]


@pytest.mark.parametrize("options", [{"model": "poses"}, {"model": "shapes", "with_masks": True}])
def test_keypoints_and_masks_stay_with_their_detections(client, options):
    def rows(found):
        return {
            (*row.box, str(row.keypoints), row.mask and row.mask.runs.tobytes()) for row in found
        }

    plain = client.detect(picture(0), min_score=0.3, **options)
    *_, found = client.track([picture(0)] * 3, min_score=0.3, **options)
    assert rows(found) | rows(found.untracked) == rows(plain)
    assert len(found) > 3 and (found.keypoints.size or found.masks.any())


def test_a_weak_detection_continues_a_track_and_is_returned_unless_min_score_forbids(client):
    fading = [scene((20, 20, (red, 0, 0))) for red in range(120, 55, -1)]
    assert len(client.detect(fading[-1])) == 0

    *_, found = client.track(fading)
    assert found.track_ids.tolist() == [1] and found.scores[0] < client.model().min_score

    *_, found = client.track(fading, min_score=0.3)
    assert (len(found), found.missed.track_ids.tolist()) == (0, [1])
    assert found.missed.scores[0] < 0.25  # So it was matched, not only predicted.


def test_a_low_min_score_returns_weak_detections_but_starts_no_track_from_them(client):
    *_, found = client.track([scene((20, 20, RED), (200, 20, (55, 0, 0)))] * 9, min_score=0.1)
    assert found.boxes[:, 0] == pytest.approx([20], abs=1)
    assert found.untracked.boxes[:, 0] == pytest.approx([200], abs=1)


def test_a_result_is_indexed_drawn_and_converted_with_its_ids(client):
    (found,) = client.track(passing(1))
    assert [row.track_id for row in found] == found.track_ids.tolist()
    assert found[found.track_ids == 2].track_ids.tolist() == [2]
    assert found[1].track_ids.tolist() == found.track_ids[1:].tolist()
    assert found.to_supervision().tracker_id.tolist() == found.track_ids.tolist()
    drawn = np.asarray(found.draw())
    colours = {tuple(drawn[round(y1) + 9, round(x1)]) for x1, y1, _, _ in found.boxes.tolist()}
    assert len(colours) == 2


def test_supervision_counts_each_crossing_of_a_line_once(client):
    line = supervision.LineZone(supervision.Point(160, 0), supervision.Point(160, 192))
    for found in client.track(passing(60)):
        line.trigger(found.to_supervision())
    assert (line.in_count, line.out_count) == (1, 1)


def test_frames_may_travel_as_jpeg_and_are_still_drawn_as_they_were(client):
    frames = passing(5)
    *_, found = client.track(frames, jpeg_quality=95)
    assert sorted(found.track_ids) == [1, 2]
    assert not np.array_equal(found.scores, client.detect(frames[-1]).scores)
    assert np.array_equal(found[:0].draw(), frames[-1])


def test_a_bad_frame_yields_its_error_in_its_place(server, connect):
    frames = passing(6)
    frames[1], frames[3] = b"not an image", np.zeros((0, 0))
    frames[4] = boxserve.Frame(frames[4], "noon")
    results = list(connect(server.grpc).track(frames))
    assert [type(each).__name__[0] for each in results] == list("TETEET")
    assert ids_from_the_top(results[5]) == ids_from_the_top(results[0])


def test_what_no_frame_can_survive_is_raised_at_once(server, connect, refusing, silent):
    def first(address, source=None, **options):
        return next(connect(address, retries=1).track(source or passing(3), **options))

    for address, options, words in [
        (server.grpc, {"model": "absent"}, "NOT_FOUND"),
        (server.grpc, {"labels": "persn"}, "Did you mean"),
        (server.http, {}, "tracking needs gRPC"),
        (refusing, {}, "UNAVAILABLE"),
        (silent, {"timeout": 0.3}, "DEADLINE_EXCEEDED"),
    ]:
        with pytest.raises(boxserve.Error, match=words):
            first(address, **options)
    with pytest.raises(TypeError, match="several frames"):
        next(connect(server.grpc).track(scene()))
    with pytest.raises(TypeError, match="no option"):
        first(server.grpc, conf=0.5)
    with pytest.raises(ValueError, match="fps"):
        first(server.grpc, fps=0)


def test_the_sources_own_exception_follows_its_frames(server, connect):
    def frames():
        yield from passing(3)
        raise OSError("unplugged")

    results = connect(server.grpc).track(frames())
    assert [found.frame_index for found in itertools.islice(results, 3)] == [0, 1, 2]
    with pytest.raises(OSError, match="unplugged"):
        next(results)


def test_an_endless_source_is_read_only_a_little_ahead_and_leaving_ends_everything(server, connect):
    threads, read = set(threading.enumerate()), itertools.count()
    results = connect(server.grpc).track(scene() for _ in read)
    for _ in range(5):
        next(results)
    results.close()
    wait_until(lambda: server.metric("boxserve_open_streams") == 0, "the call to end")

    def ours():
        return [
            t
            for t in set(threading.enumerate()) - threads
            if "_read" in t.name or "(_run)" in t.name
        ]

    wait_until(lambda: not ours(), "the threads to end", 60)
    assert next(read) <= 5 + 4 + 1


@pytest.mark.parametrize("concurrency", [None, 8], ids=["by-the-client", "by-the-server"])
def test_live_frames_are_skipped_and_counted_and_the_last_is_served(server, connect, concurrency):
    def camera():
        for _ in range(150):
            threading.Event().wait(0.002)
            yield frame

    frame, before = picture(0), server.metric("boxserve_skipped_frames_total")
    client = connect(server.grpc)
    results = list(client.track(camera(), live=True, model="slow", concurrency=concurrency))
    assert len(results) + sum(found.skipped for found in results) == 150 > 2 * len(results)
    assert results[-1].frame_index == 149
    assert all(a.timestamp < b.timestamp for a, b in itertools.pairwise(results))
    assert (server.metric("boxserve_skipped_frames_total") > before) == bool(concurrency)


def test_many_asynchronous_cameras_share_one_loop_and_end_with_their_tasks(server):
    ended = []

    async def camera():
        try:
            for frame in passing(5):
                yield frame
            await asyncio.Event().wait()
        finally:
            ended.append(True)

    async def follow(client, seen):
        async for found in client.track(camera()):
            seen.put_nowait(sorted(found.track_ids))

    async def main():
        async with boxserve.AsyncClient(server.grpc) as client:
            seen = asyncio.Queue()
            tasks = [asyncio.create_task(follow(client, seen)) for _ in range(40)]
            assert [await seen.get() for _ in range(200)] == [[1, 2]] * 200
            for task in tasks:
                task.cancel()
            while len(ended) < 40:
                await asyncio.sleep(0.01)

    asyncio.run(main())
    wait_until(lambda: server.metric("boxserve_open_streams") == 0, "the calls to end")


class Fed:
    """A stream that is given one frame at a time."""

    def __init__(self, client):
        self._frames = queue.SimpleQueue()
        self.results = client.track(iter(self._frames.get, None))

    def put(self, pixels):
        self._frames.put(boxserve.Frame(pixels, 0))

    def __call__(self, pixels):
        self.put(pixels)
        return next(self.results)


def test_tracks_survive_a_reload_of_their_model(models, tmp_path):
    served = tmp_path / "models/m.torchscript"
    served.parent.mkdir()
    shutil.copy(models / "squares.torchscript", served)
    with Server(served.parent, "--poll-interval", "20ms") as server:
        client = server.client()
        track, frames = Fed(client), passing(2)
        before = track(frames[0])
        squares_model(tmp_path / "new", label="walker").replace(served)
        wait_until(lambda: client.model().generation == 2, "the reload")
        after = track(frames[1])
    assert after.labels == ["walker"] * 2 and not after.reconnected
    assert ids_from_the_top(after) == ids_from_the_top(before)


def test_a_restart_loses_no_frame_reuses_no_id_and_is_reported(models, caplog):
    model, frames = models / "squares.torchscript", passing(4)
    with Server(model) as first, boxserve.Client(first.grpc, retries=0) as client:
        track = Fed(client)
        results = [track(frames[0]), track(scene((150, 70, GREEN))), track(scene((150, 70, GREEN)))]
        assert first.stop() == 0
        track.put(frames[1])
        track.put(frames[2])
        with Server(model, "--grpc", first.grpc):
            results += [next(track.results), next(track.results)]
    assert [found.frame_index for found in results] == [0, 1, 2, 3, 4]
    assert [found.reconnected for found in results] == [False, False, False, True, False]
    assert [sorted(results[n].track_ids) for n in (0, 2, 3, 4)] == [[1, 2], [3], [4, 5], [4, 5]]
    assert "Reconnecting" in caplog.text


def test_a_stream_stays_on_one_server_and_moves_when_that_is_killed(models):
    model = models / "squares.torchscript"
    with Server(model) as one, Server(model) as other:
        results, seen = one.client([one.grpc, other.grpc]).track(passing(40)), []
        seen += itertools.islice(results, 10)
        idle, busy = sorted((one, other), key=lambda each: each.metric("boxserve_requests_total"))
        assert idle.metric("boxserve_requests_total") == 0
        busy.process.kill()
        busy.process.wait()
        seen += results
    assert [found.frame_index for found in seen] == list(range(40))
    (moved,) = (found.frame_index for found in seen if found.reconnected)
    assert [sorted(f.track_ids) for f in seen] == [[1, 2]] * moved + [[3, 4]] * (40 - moved)
