"""The steps for a GPU host, on a simulated GPU, so that they work when a real one is at hand."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from tests.gpu import driver, pack
from tests.gpu.agreement import compare
from tests.support.data import ROOT
from tests.support.models import picture, tiny_yolo
from tests.support.server import SIMULATED_BINARY, Server
from tests.support.simulated import environment

BRIDGE = ROOT / "build/cpu/tests/lib/libboxserve_bridge.so"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pack")
    for name in ("bin", "lib", "photos"):
        (folder / name).mkdir()
    (folder / "bin/boxserve").symlink_to(SIMULATED_BINARY)
    (folder / "lib" / BRIDGE.name).symlink_to(BRIDGE)
    tiny_yolo(folder / "models/boxes.torchscript", input_size=160)
    tiny_yolo(folder / "models/masks.torchscript", input_size=160, masks=True)
    for seed in range(8):
        Image.fromarray(picture(seed, 160, 120)).save(folder / f"photos/{seed}.png")
    (folder / "pack.json").write_text(json.dumps({"torch": torch.__version__, "commit": "test"}))
    return folder


def run_steps(unpacked, out, steps, *, gpu="", minutes=60, simulated=True):
    """The exit status, and each step's results."""
    command = [sys.executable, "-m", "tests.gpu.driver", unpacked, "all", "--out", out]
    command += ["--only", ",".join(steps), "--minutes", str(minutes)]
    command += ["--rehearse", "simulated"] if simulated else []
    status = subprocess.call(command, cwd=ROOT, env=os.environ | environment([gpu]))
    return status, json.loads((out / "all-summary.json").read_text())


def test_every_step_passes_on_a_healthy_gpu(unpacked, tmp_path):
    # The sanitizer's three steps differ only in a tool's name.
    steps = [name for name in driver.STEPS if name not in ("racecheck", "synccheck")]
    status, results = run_steps(unpacked, tmp_path, steps)
    assert [name for name in steps if not results[name]["passed"]] == []
    assert status == 0
    tried = {case["name"] for case in results["precisions"]["cases"]}
    assert {"boxes fp32", "boxes fp16", "masks bf16"} <= tried
    # Both of the host's commands may write to one folder, and only eight files come back.
    assert len(list(tmp_path.iterdir())) <= 4


def test_a_failure_spoils_neither_the_next_case_nor_the_next_step(unpacked, tmp_path):
    status, results = run_steps(unpacked, tmp_path, ["layouts", "sigterm"], gpu="fp16_nan")
    failed = [case["name"] for case in results["layouts"]["cases"] if case["error"]]
    assert failed == ["fp16 channels-first", "fp16 channels-last"]
    assert (status, results["layouts"]["passed"], results["sigterm"]["passed"]) == (1, False, True)


def test_a_step_that_hangs_is_stopped_and_the_next_one_starts(unpacked, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "photos").symlink_to(unpacked / "photos")
    (tmp_path / "bin/boxserve").write_text("#!/bin/sh\nexec sleep 3600\n")
    (tmp_path / "bin/boxserve").chmod(0o755)
    status, results = run_steps(tmp_path, tmp_path, ["threads", "sigterm"], minutes=0.04)
    assert status == 1
    assert ["stopped" in result["cases"][-1]["error"] for result in results.values()] == [True] * 2


def test_a_sanitizer_that_runs_nothing_does_not_pass(unpacked, tmp_path, monkeypatch):
    (tmp_path / "compute-sanitizer").symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    status, results = run_steps(unpacked, tmp_path, ["memcheck"], simulated=False)
    (case,) = results["memcheck"]["cases"]
    assert status == 1
    assert "did not run" in case["error"]


def test_a_timeout_ends_what_the_step_started():
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as pipe:
        assert driver.run_with_limit(["sh", "-c", "sleep 3600 & wait"], 0.3, stdout=write_end)
        os.close(write_end)
        assert pipe.read() == b""  # It would block while any process held the other end.


def test_steps_that_all_hang_each_get_time_and_keep_to_the_whole():
    steps = [step for step in driver.STEPS.values() if step.suite == "serving"]
    seconds_left = 570
    for index in range(len(steps)):
        limit = driver.time_limit(seconds_left, steps[index:])
        assert 0 < limit <= seconds_left
        seconds_left -= limit


def test_a_pack_that_does_not_fit_beside_the_checkout_is_refused_and_removed(tmp_path):
    archive = tmp_path / "pack.tar.gz"
    archive.write_bytes(bytes(pack.MIB))
    pack.require_room(archive, pack.checkout_bytes() + 2 * pack.MIB)
    with pytest.raises(SystemExit):
        pack.require_room(archive, pack.checkout_bytes() + pack.MIB // 2)
    assert not archive.exists()


@pytest.fixture(scope="module")
def answers(unpacked):
    with Server(unpacked / "models", "--device", "cpu", binary=SIMULATED_BINARY) as server:
        photos = sorted((unpacked / "photos").iterdir())
        return server.client().detect_many(photos, model="masks", with_masks=True)


def emptied_masks(answer):
    masks = [dataclasses.replace(m, runs=np.array([m.width * m.height])) for m in answer._masks]
    return dataclasses.replace(answer, _masks=masks)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda good: [*good * 8, good[0][:0]],
        lambda good: [*good * 8, good[1]],
        lambda good: [dataclasses.replace(each, boxes=each.boxes + 4) for each in good],
        lambda good: [dataclasses.replace(each, scores=each.scores + 0.1) for each in good],
        lambda good: [dataclasses.replace(each, scores=each.scores * np.nan) for each in good],
        lambda good: [dataclasses.replace(each, class_ids=each.class_ids + 1) for each in good],
        lambda good: list(map(emptied_masks, good)),
    ],
    ids=["one empty", "one of another image", "boxes", "scores", "NaN", "classes", "masks"],
)
def test_wrong_answers_do_not_agree(answers, spoil, precision):
    assert compare(answers, answers * 2, precision)["matched"] == 1
    with pytest.raises(AssertionError):
        compare(answers, spoil(answers), precision)


def test_finding_nothing_is_no_agreement(answers):
    nothing = [answers[0][:0]]
    with pytest.raises(AssertionError):
        compare(nothing, nothing, "fp32")
