"""int8 is calibrated on photos, keeps fp32's boxes, and steps to fp32 wherever it cannot run."""

import json
import os
import pty
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import boxserve
from tests.support.accuracy import kept_boxes
from tests.support.data import shared_data
from tests.support.models import picture, tiny_yolo, ultralytics_export
from tests.support.onnx_models import image_batch, quantise_statically, tiny_onnx
from tests.support.parity import shared_photos
from tests.support.server import BINARY, Server, run_boxserve, wait_until
from tests.support.simulated import SimulatedServer

UNSEEN = [picture(seed, 320, 240) for seed in range(50, 54)]
INT8 = ("--precision", "int8")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for seed in range(12):
        Image.fromarray(picture(seed, 320, 240)).save(folder / f"{seed}.png")
    return folder


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory, photos):
    model = tiny_yolo(tmp_path_factory.mktemp("calibrated") / "m.ts")
    result = run_boxserve("calibrate", model, photos)
    assert result.returncode == 0, result.stderr
    return model, result.stdout


@pytest.fixture
def folder(calibrated, tmp_path):
    return shutil.copytree(calibrated[0].parent, tmp_path / "models")


def detect_all(server, images=UNSEEN, **options):
    client = server.client()
    return [client.detect(image, **options) for image in images]


def share_kept(exact, rounded):
    kept, boxes = kept_boxes(exact, rounded)
    assert boxes >= 30
    return kept / boxes


def test_calibration_reports_on_photos_that_it_held_back(calibrated):
    report = calibrated[1]
    kept, boxes = map(int, re.search(r"keeps (\d+) of fp32's (\d+) boxes", report).groups())
    assert "Calibrated on 9 photos" in report
    assert "On the 3 photos that were held back" in report
    assert boxes >= 10
    assert kept >= 0.8 * boxes
    assert re.search(r"\d\.\d\dx as fast", report)


def test_int8_is_never_the_default_and_keeps_the_boxes_when_asked_for(folder):
    with Server(folder) as server:
        exact = detect_all(server)
    (folder / "m.yaml").write_text("precision: INT8\n")
    with Server(folder) as server:
        rounded = detect_all(server)

    assert {one.execution.precision for one in exact} == {"fp32"}
    assert {one.execution.precision for one in rounded} == {"int8"}
    assert not rounded[0].execution.fallbacks
    assert share_kept(exact, rounded) >= 0.9
    assert not np.array_equal(exact[0].scores, rounded[0].scores)


def test_threads_change_no_bit_and_other_instruction_sets_keep_the_boxes(folder):
    with Server(folder, *INT8) as server:
        usual = detect_all(server)
    with Server(folder, *INT8, "--threads", 1, "--max-batch", 4) as server:
        assert server.client().model("m").replicas[0].max_batch == 4
        for expected, actual in zip(usual, detect_all(server), strict=True):
            np.testing.assert_allclose(actual.boxes, expected.boxes, atol=1e-4)
    with Server(folder, *INT8, env={"BOXSERVE_SIMD": "sse2"}) as server:
        plain = detect_all(server)
    assert plain[0].execution.precision == "int8"
    assert share_kept(usual, plain) >= 0.9


def edited(change):
    def edit(folder):
        file = folder / "m.calibration.json"
        calibration = json.loads(file.read_text())
        change(calibration)
        file.write_text(json.dumps(calibration))

    return edit


def with_tiny_ranges(calibration):
    for layer in calibration["layers"]:
        layer["highest"] = [1e-4] * len(layer["highest"])


SPOILED = {
    "is missing. Run `boxserve calibrate": lambda folder: (folder / "m.calibration.json").unlink(),
    "was made for other weights": lambda folder: tiny_yolo(folder / "m.ts", seed=1),
    "is damaged": lambda folder: os.truncate(folder / "m.calibration.json", 200),
    "lacks a number": edited(lambda calibration: calibration["layers"][0]["mean"].pop()),
    "from a later release": edited(lambda calibration: calibration.update(format=2)),
    "none of its layers faster": edited(lambda calibration: calibration["layers"].clear()),
    "int8 strays from the CPU's fp32": edited(with_tiny_ranges),
}


@pytest.mark.parametrize("reason", SPOILED)
def test_without_a_usable_calibration_it_steps_to_fp32_and_says_why(folder, reason):
    SPOILED[reason](folder)
    with Server(folder, *INT8) as server:
        (answer,) = detect_all(server, UNSEEN[:1])
        assert server.metric("boxserve_fallbacks_total", kind="precision_lowered") == 1
    (step,) = answer.execution.fallbacks
    assert (answer.execution.precision, step.subject) == ("fp32", "int8")
    assert reason in step.reason
    assert len(answer) >= 10


def test_with_fallback_off_that_step_is_a_refusal(folder):
    (folder / "m.calibration.json").unlink()
    with Server(folder, *INT8, "--fallback", "off", ready=False) as server:
        server.wait_for_log("no model is ready")
        with pytest.raises(boxserve.Error, match="boxserve calibrate"):
            detect_all(server)


def test_a_running_server_takes_up_a_calibration_when_it_is_written(folder, photos):
    (folder / "m.calibration.json").unlink()
    with Server(folder, *INT8, "--poll-interval", "20ms") as server:
        client = server.client()
        assert client.detect(UNSEEN[0]).execution.precision == "fp32"
        assert run_boxserve("calibrate", folder / "m.ts", photos).returncode == 0
        wait_until(lambda: client.detect(UNSEEN[0]).execution.precision == "int8", "the reload")


def test_a_gpu_steps_to_fp32(folder):
    with SimulatedServer(folder, ["capability=8.6"], *INT8) as server:
        (answer,) = detect_all(server, UNSEEN[:1])
    assert (answer.execution.device, answer.execution.precision) == ("cuda:0", "fp32")
    assert "int8 is for the CPU" in answer.execution.fallbacks[0].reason


def test_a_statically_quantised_file_runs_with_its_own_scales(tmp_path):
    plain = tiny_onnx(tmp_path / "plain.onnx")
    feeds = [{"images": image_batch(seed, 320, 256)} for seed in range(8)]
    quantise_statically(plain, tmp_path / "m.onnx", feeds, per_channel=True)
    (tmp_path / "m.yaml").write_text("precision: int8\n")
    with Server(tmp_path) as server:
        exact, rounded = (detect_all(server, model=name) for name in ("plain", "m"))
    assert rounded[0].execution.precision == "int8"
    assert share_kept(exact, rounded) >= 0.85


def test_photos_in_which_nothing_is_found_or_too_few_are_refused(tmp_path, photos):
    model = tiny_yolo(tmp_path / "m.ts")
    for index in range(8):
        Image.new("RGB", (320, 240), (114, 114, 114)).save(tmp_path / f"{index}.png")
    for arguments, reason in (
        ((model, tmp_path), "finds nothing that scores over 0.35"),
        ((model, photos / "0.png"), "at least 8 photos, and has 1"),
        ((photos, photos), "There is no file"),
    ):
        result = run_boxserve("calibrate", *arguments)
        assert result.returncode == 1
        assert reason in result.stderr
    assert not list(tmp_path.glob("*.json"))


def test_a_terminal_sees_progress_and_the_photo_that_was_left_out(folder, photos, tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    terminal, screen = pty.openpty()
    command = [BINARY, "calibrate", folder / "m.ts", photos, tmp_path / "broken.jpg"]
    subprocess.run(command, stderr=screen, stdout=subprocess.DEVNULL, check=True)
    shown = os.read(terminal, 1 << 16).decode()
    os.close(terminal)
    os.close(screen)
    assert re.search(r"\[#+-+\] ranges 4/9", shown)
    assert "Leaving out" in shown


# So few photos cannot resolve a point of mAP, which is why only the benchmark reports that.
def test_a_trained_yolo_keeps_its_boxes_on_photos_it_has_not_seen(tmp_path):
    export = ultralytics_export(shared_data("models/yolo11n.pt"), dynamic=True)
    for name in ("fp32", "int8"):
        shutil.copy(export, tmp_path / f"{name}.ts")
        (tmp_path / f"{name}.yaml").write_text(f"precision: {name}\ninput_size: 416\n")
    everything = shared_photos("coco/images")
    seen = everything[::4]
    unseen = [photo for photo in everything if photo not in seen]
    assert run_boxserve("calibrate", tmp_path / "int8.ts", *seen).returncode == 0

    with Server(tmp_path) as server:
        exact, rounded = (detect_all(server, unseen, model=name) for name in ("fp32", "int8"))

    assert rounded[0].execution.precision == "int8"
    assert share_kept(exact, rounded) >= 0.95
