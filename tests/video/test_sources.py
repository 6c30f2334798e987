"""client.track on files and cameras."""

import itertools
import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image, ImageCms

import boxserve
from tests.support.loopback import site
from tests.video.files import tone, write_video
from tests.video.rtsp import Camera, number_in, rtsp_server, with_login
from tests.video.squares import RED, ids_from_the_top, passing, scene


def test_a_file_gives_every_frame_with_its_time(server, connect, clip):
    results = list(connect(server.grpc).track(clip))
    assert [found.timestamp for found in results] == pytest.approx([n / 10 for n in range(30)])
    assert [ids_from_the_top(found) for found in results] == [ids_from_the_top(results[0])] * 30
    assert results[29].boxes[:, 0].max() == pytest.approx(260 - 4 * 29, abs=2)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a:b 100%d é.mkv", "libx264"),
        ("reordered.avi", "libx264"),
        ("old.avi", "mpeg4"),
        ("broadcast.ts", "libx264"),
        ("bare.h264", "libx264"),
    ],
)
def test_any_kind_of_file_gives_times_that_advance(client, tmp_path, monkeypatch, name, codec):
    write_video(tmp_path / name, passing(20), codec=codec)
    monkeypatch.chdir(tmp_path)
    times = [found.timestamp for found in client.track(name)]
    assert len(times) == 20 and times[0] < 0.25 and min(np.diff(times)) > 0
    assert times[-1] - times[0] == pytest.approx(1.9, abs=0.3)


def test_a_tag_that_is_not_utf8_does_no_harm(client, tmp_path):
    video = write_video(tmp_path / "a.avi", passing(2), codec="mpeg4")
    assert b"Lavf" in video.read_bytes()
    video.write_bytes(video.read_bytes().replace(b"Lavf", "Café".encode("latin-1")))
    assert len(list(client.track(video))) == 2


def test_an_image_with_a_colour_profile_is_a_video_of_one_frame(server, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(passing(1)[0]).save(tmp_path / "a.png", icc_profile=profile)
    # In a process of its own, since a wrong use of PyAV crashes on it.
    command = [sys.executable, "-m", "boxserve.video", tmp_path / "a.png", "--server", server.grpc]
    assert subprocess.check_output([*command, "--format", "mot"]).count(b"\n") == 2


def test_a_file_may_be_on_the_web_or_be_played_as_a_camera(client, tmp_path):
    video = write_video(tmp_path / "a.mp4", passing(10), rate=50, movflags="faststart")
    with site({"/a.mp4": video.read_bytes()}) as web:
        assert [found.frame_index for found in client.track(f"{web.url}/a.mp4")] == [*range(10)]
    played = list(client.track(video, live=True))
    assert len(played) + sum(found.skipped for found in played) == 10


@pytest.mark.parametrize(
    ("codec", "mirrored"), [("libx264", False), ("libx264", True), ("mpeg4", False)]
)
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_phones_video_is_turned_upright(client, tmp_path, degrees, codec, mirrored):
    upright = scene((20, 40, RED))
    # A player turns it counterclockwise, and then mirrors it.
    stored = np.rot90(upright[:, ::-1] if mirrored else upright, -degrees // 90)
    video = write_video(tmp_path / "a.mp4", [stored], codec=codec, turn=(degrees, mirrored))
    (found,) = client.track(video)
    assert (found.image_height, found.image_width) == upright.shape[:2]
    assert found.boxes[0] == pytest.approx([20, 40, 52, 72], abs=2)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {"codec": "mpeg4"})],
)
def test_a_file_that_is_cut_short_gives_its_frames_and_then_says_so(
    client, tmp_path, name, options
):
    video = write_video(tmp_path / name, passing(50), **options)
    whole = video.read_bytes()
    for share in (0.61, 0.75, 0.83):
        video.write_bytes(whole[: int(len(whole) * share)])
        results = []
        with pytest.raises(boxserve.Error, match=f"DATA_LOSS: .*{name} is damaged or cut short"):
            results += client.track(video)
        assert 10 < len(results) < 50


def test_the_frames_after_a_damaged_place_are_not_lost(client, tmp_path):
    video = write_video(tmp_path / "a.mp4", passing(50))
    with av.open(str(video)) as container:
        packet = next(itertools.islice(container.demux(), 23, None))
        start, size = packet.pos, packet.size
    data = bytearray(video.read_bytes())
    data[start : start + size] = b"\xff" * size
    video.write_bytes(data)
    results = []
    with pytest.raises(boxserve.Error, match=r"damaged .* [12]\.\d s"):
        results += client.track(video)
    assert len(results) > 40 and results[-1].timestamp == pytest.approx(4.9)


def test_what_is_no_video_is_named(client, tmp_path, clip):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.txt").write_text("Not a video.\n" * 500)
    (tmp_path / "unfinished.mp4").write_bytes(clip.read_bytes()[:5000])
    with av.open(str(tmp_path / "tone.wav"), "w") as output:
        output.mux(output.add_stream("pcm_s16le", 16_000, layout="mono").encode(tone(0, 1600)))
    for name, words in {
        "absent.mp4": "No such file",
        "": "Is a directory",
        "empty.mp4": "is not a video",
        "unfinished.mp4": "has no index",
        "notes.txt": "has no video",
        "tone.wav": "has no video",
    }.items():
        with pytest.raises(boxserve.Error, match=words) as raised:
            next(client.track(tmp_path / name))
        assert raised.value.code == "INVALID_ARGUMENT" and name in raised.value.message


def test_a_webcam_that_is_not_there_is_named(client):
    with pytest.raises(boxserve.Error, match="cannot open webcam 9999: No such file"):
        next(client.track(9999))


def test_without_the_extra_frames_still_work_and_a_file_says_what_to_install(server, clip):
    program = f"""
import sys
sys.modules["av"] = None
import boxserve, numpy
client = boxserve.Client({server.grpc!r})
print(len(list(client.track([numpy.zeros((9, 9), "uint8")]))))
next(client.track({str(clip)!r}))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "1\n" and "pip install 'boxserve[video]'" in done.stderr


def test_a_camera_that_drops_is_called_again_and_its_password_is_never_shown(client, caplog):
    frames = [scene((100, 60, RED))]
    with rtsp_server() as address:
        with Camera(address, frames, 20):
            with pytest.raises(boxserve.Error, match="refused the login") as raised:
                next(client.track(with_login(address, "viewer:wr0ng")))
            assert "wr0ng" not in str(raised.getrepr(style="short", chain=True).reprcrash)
            results = client.track(with_login(address), max_missed_seconds=600)
            before = list(itertools.islice(results, 5))
        with Camera(address, [scene((104, 60, RED))], 20):
            back = next(found for found in results if found.source_reconnected)
            after = next(results)
            results.close()
    assert number_in(before[0]) < number_in(before[-1])
    assert back.timestamp > before[-1].timestamp + 0.25 and not after.source_reconnected
    assert back.boxes[0, 0] == pytest.approx(104, abs=2)
    assert back.track_ids.tolist() == before[0].track_ids.tolist() == [1]
    assert f"{address} has dropped" in caplog.text and "s3cret" not in caplog.text


ABANDON = """
import sys, threading, av.logging
from boxserve.video.source import VideoSource
av.logging.set_level(av.logging.ERROR)  # As importing torchvision may.
for _ in range(100):
    shots = VideoSource(sys.argv[1]).shots(threading.Event())
    next(shots)
    shots.close()
"""


def test_leaving_a_video_early_does_not_deadlock_with_the_decoders_threads(clip):
    subprocess.run([sys.executable, "-c", ABANDON, clip], check=True, timeout=60)
