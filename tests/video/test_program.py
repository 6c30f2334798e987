"""boxserve-video."""

import json
import os
import pty
import signal
import subprocess
import sys
import termios

import av
import motmetrics
import numpy as np
import pytest

from boxserve.video import cli
from tests.support.pictures import picture
from tests.support.server import Server, wait_until
from tests.video.files import TONE, read_sound, read_video, write_video
from tests.video.rtsp import Camera, rtsp_server, with_login
from tests.video.squares import BLUE, RED, SIDE, passing, scene


@pytest.fixture
def program(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: cli.main(["--server", server.grpc, *map(str, arguments)])


def start(server, *arguments, **options):
    command = [sys.executable, "-m", "boxserve.video", "--server", server.grpc, *arguments]
    return subprocess.Popen(command, **options)


def stripes(frame, x, y):
    """How much of a square's pattern is left."""
    patch = frame[y + 4 : y + SIDE - 4, x + 4 : x + SIDE - 4].astype(int).sum(2)
    return np.abs(patch[:, 4:] - 2 * patch[:, 2:-2] + patch[:, :-4]).mean()


@pytest.mark.filterwarnings("ignore:Operation with tuple")  # In motmetrics.
def test_one_run_writes_a_video_json_lines_and_motchallenge_text(program, client, clip, tmp_path):
    assert program(clip, "--out", "a.mp4", "--out", "a.jsonl", "-o", "a.txt") == 0

    results = list(client.track(clip))
    lines = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    table = motmetrics.io.loadtxt("a.txt", "mot15-2D")
    frames = read_video("a.mp4")
    assert len(table) == 60
    for found, line, (seconds, frame) in zip(results, lines, frames, strict=True):
        assert line["timestamp"] == pytest.approx(found.timestamp) == seconds
        assert np.abs(frame - np.asarray(found.draw(), int)).mean() < 2
        for row, written in zip(found, line["detections"], strict=True):
            assert (written["track_id"], written["label"]) == (row.track_id, "person")
            assert written["box"] == pytest.approx(row.box, abs=0.001)
            # motmetrics takes 1 from each coordinate.
            x, y, width, height = table.loc[found.frame_index + 1, row.track_id].iloc[:4]
            assert [x + 1, y + 1, x + 1 + width, y + 1 + height] == pytest.approx(row.box, abs=0.02)
    assert np.abs(frames[9][1] - read_video(clip)[9][1].astype(int)).mean() > 2


def test_without_an_output_it_prints_json_lines_with_masks_and_keypoints(program, capsys):
    write_video("a.mp4", [picture(0)])
    assert program("a.mp4", "--model", "shapes", "--masks") == 0
    assert program("a.mp4", "--model", "poses") == 0
    printed = capsys.readouterr()
    shape, pose = (json.loads(line)["detections"][0] for line in printed.out.splitlines())
    assert sum(shape["mask"]["runs"]) == shape["mask"]["width"] * shape["mask"]["height"]
    assert np.shape(pose["keypoints"]) == (5, 3) and printed.err == ""


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--class-ids", "1, 2"], {"class_ids": [1, 2]}),
        (["--label-min-scores", "person:0.99"], {"label_min_scores": {"person": 0.99}}),
        (["--agnostic-nms"], {"agnostic_nms": True}),
        (["--input-size", "160"], {"input_size": 160}),
    ],
)
def test_a_flag_does_what_its_option_does(program, client, capsys, flags, options):
    def boxes(**given):
        (found,) = client.track("a.mp4", model="things", nms_iou=0.1, **given)
        return found.boxes

    write_video("a.mp4", [picture(0)])
    assert program("a.mp4", "--model", "things", "--nms-iou", 0.1, *flags) == 0
    printed = [row["box"] for row in json.loads(capsys.readouterr().out)["detections"]]
    assert printed and printed == pytest.approx(boxes(**options), abs=0.001)
    assert not np.array_equal(boxes(**options), boxes())


def test_blur_hides_from_the_first_frame_and_holds_while_a_track_is_missed(program, client):
    def frame(n):
        # The model sees no colour in frames 10 to 17. From 10 on, blue stands still.
        red, blue = ((240, 240, 240),) * 2 if 10 <= n < 18 else (RED, BLUE)
        doubtful = [(200, 20, (110, 0, 0))] if n == 5 else []
        return scene((20 + 4 * n, 20, red), (260 - 6 * min(n, 10), 120, blue), *doubtful)

    write_video("a.mp4", [frame(n) for n in range(20)])
    results = list(client.track("a.mp4"))
    assert [len(found) for found in results] == [2] * 10 + [0] * 8 + [2] * 2
    assert len(results[5].untracked) == 1

    assert program("a.mp4", "--blur", "--out", "b.mp4") == 0

    pairs = zip(read_video("a.mp4"), read_video("b.mp4"), strict=True)
    for n, ((_, plain), (_, blurred)) in enumerate(pairs):
        for place in [(20 + 4 * n, 20), (260 - 6 * min(n, 10), 120)] + [(200, 20)] * (n == 5):
            assert stripes(blurred, *place) < stripes(plain, *place) / 5, (n, place)
        assert np.abs(blurred[70:100] - plain[70:100].astype(int)).mean() < 2


def test_blur_looks_for_people_unless_it_is_given_labels(program, capsys):
    def labels(*flags):
        flags = ("--model", "things", "--blur", "-o", "b.mp4", "--format", "jsonl", *flags)
        assert program("a.mp4", *flags) == 0
        return {each["label"] for each in json.loads(capsys.readouterr().out)["detections"]}

    write_video("a.mp4", [picture(0)])
    assert (labels(), labels("--labels", "car, dog")) == ({"person"}, {"car", "dog"})


@pytest.mark.parametrize(
    ("source", "sound", "target"),
    [
        ("a.mp4", "aac", "b.mp4"),
        ("a.mp4", "aac", "b.mkv"),
        ("a.mp4", "aac", "b.webm"),
        ("a.mov", "pcm_mulaw", "b.MOV"),
        ("a.ts", "aac", "b.mp4"),
        ("a.avi", "mp3", "b.mp4"),
    ],
)
def test_the_sound_is_kept(program, source, sound, target):
    write_video(source, passing(), sound=sound)
    assert program(source, "--blur", "--out", target) == 0
    seconds, frequency = read_sound(target)
    assert seconds == pytest.approx(3, abs=0.2) and frequency == pytest.approx(TONE, abs=2)
    assert len(read_video(target)) == 30
    with av.open(target) as written:
        assert written.duration / av.time_base == pytest.approx(3, abs=0.3)


def test_sound_that_fits_is_copied_untouched(program, clip):
    def packets(path):
        with av.open(str(path)) as container:
            return [(packet.pts, bytes(packet)) for packet in container.demux(audio=0)]

    assert program(clip, "--out", "b.mp4") == 0
    assert packets("b.mp4") == packets(clip)


def test_a_turned_video_of_odd_size_comes_out_upright_in_its_own_colours(program):
    upright = np.full((75, 101, 3), (60, 60, 60), np.uint8)
    upright[:20, :20] = (200, 30, 90)
    write_video("a.mp4", [np.rot90(upright, -1)] * 2, turn=(90, False))
    assert program("a.mp4", "--out", "b.mp4", "--min-score", 1) == 0
    (_, frame), _ = read_video("b.mp4")
    assert frame.shape == (76, 102, 3) and frame[8, 8] == pytest.approx(upright[8, 8], abs=5)


def test_a_damaged_source_is_an_error_and_what_was_written_plays(program, tmp_path, caplog):
    video = write_video(tmp_path / "a.mkv", passing(50), sound="aac")
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    assert program("a.mkv", "--out", "b.mp4", "--out", "b.jsonl") == 1
    assert "a.mkv is damaged or cut short" in caplog.text
    frames = len(read_video("b.mp4"))
    assert 20 < frames == len((tmp_path / "b.jsonl").read_text().splitlines())
    assert read_sound("b.mp4")[0] == pytest.approx(frames / 10, abs=0.4)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.mp4"], "cannot read absent.mp4"),
        (["CLIP", "--model", "absent"], "absent"),
        (["CLIP", "--min-score", "7"], "min_score must be"),
        (["CLIP", "--token-file", "absent"], "cannot read absent"),
    ],
)
def test_a_run_that_cannot_start_touches_no_file(program, clip, tmp_path, caplog, arguments, words):
    for name in ("b.mp4", "b.txt"):
        (tmp_path / name).write_text("yesterday's")
    arguments = [clip if each == "CLIP" else each for each in arguments]
    assert program(*arguments, "-o", "b.mp4", "-o", "b.txt") == 1
    assert words in caplog.text
    assert {path.read_text() for path in tmp_path.iterdir()} == {"yesterday's"}


@pytest.mark.parametrize("name", ["absent/b.mp4", "absent/b.jsonl"])
def test_an_output_that_cannot_be_written_is_named(program, clip, caplog, name):
    assert program(clip, "--out", name) == 1
    assert f"cannot write {name}: No such file" in caplog.text


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["-o", "link.mp4"], "overwrite"), (["-o", "b.gif"], ".webm"), (["--blur"], "needs a video")],
)
def test_a_wrong_command_line_exits_with_2(program, clip, tmp_path, capsys, flags, words):
    (tmp_path / "link.mp4").symlink_to(clip)
    with pytest.raises(SystemExit, match="2"):
        program(clip, *flags)
    assert words in capsys.readouterr().err


def test_a_token_file_may_be_saved_in_any_editor(models, clip, tmp_path):
    token = tmp_path / "token"
    token.write_text("a-long-enough-secret")
    with Server(models / "squares.torchscript", "--token-file", token) as server:
        flags = [str(clip), "--server", server.grpc, "--format", "mot"]
        assert cli.main(flags) == 1
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            (tmp_path / "mine").write_text("a-long-enough-secret\r\n", encoding)
            assert cli.main([*flags, "--token-file", str(tmp_path / "mine")]) == 0


def test_a_terminal_gets_a_progress_bar(server, clip, tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    assert start(server, clip, "--out", tmp_path / "a.txt", stderr=theirs).wait() == 0
    assert b"30/30" in os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_cameras_recording_plays_however_it_ends(server, tmp_path, stop):
    video, lines = tmp_path / "a.mp4", tmp_path / "a.jsonl"
    with rtsp_server() as address, Camera(address, passing(), 25, sound=True):
        process = start(server, with_login(address), "-o", video, "-o", lines)
        try:
            wait_until(
                lambda: (
                    process.poll() is not None or (video.exists() and b"mdat" in video.read_bytes())
                ),
                "the first fragment",
            )
        finally:
            process.send_signal(stop)
        assert process.wait() == (130 if stop == signal.SIGTERM else -stop)
    assert read_video(video) and read_sound(video)[1] == pytest.approx(TONE, abs=5)
    assert all(json.loads(line) for line in lines.read_text().splitlines())
