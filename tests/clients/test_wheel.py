"""The built wheel works at both ends of the ranges that it declares."""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tomllib
from filelock import FileLock

import boxserve
from tests.support.cache import cache_root
from tests.support.data import ROOT
from tests.support.pictures import picture
from tests.video.files import TONE, read_sound, read_video, write_video

PROJECT = tomllib.loads((ROOT / "clients/python/pyproject.toml").read_text())["project"]
VIDEO = PROJECT["optional-dependencies"]["video"]
OLDEST = [requirement.replace(">=", "==") for requirement in PROJECT["dependencies"] + VIDEO]


def run(*command):
    env = {
        "UV_CACHE_DIR": str(cache_root().parent / "uv"),
        "MAMBA_ROOT_PREFIX": str(cache_root().parent / "mamba"),
        **os.environ,
    }
    env.pop("PYTHONPATH", None)
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def conda_python(version):
    prefix = cache_root() / f"python-{version}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / ".complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            find = 'root=$0; source "$root/deploy/scripts/environment.sh"; find_installer'
            installer = run("bash", "-c", find, ROOT).strip()
            channel = ["--override-channels", "--channel", "conda-forge"]
            run(installer, "create", "--yes", "--prefix", prefix, *channel, f"python={version}")
            (prefix / ".complete").touch()
    return prefix / "bin/python"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    # From a copy, because setuptools leaves its work beside the sources.
    source = shutil.copytree(ROOT / "clients/python", tmp_path_factory.mktemp("wheel") / "source")
    run("uv", "build", "--wheel", source)
    (built,) = source.glob("dist/*.whl")
    return built


def test_the_wheel_is_typed_and_of_the_packages_version(wheel):
    assert wheel.name == f"boxserve-{boxserve.__version__}-py3-none-any.whl"
    assert {"boxserve/py.typed", "boxserve/v1/detection_pb2.pyi"} <= {
        *zipfile.ZipFile(wheel).namelist()
    }


@pytest.mark.parametrize(
    ("python", "packages"),
    [("3.10", OLDEST), ("3.13", ["supervision", *VIDEO])],
    ids=["oldest", "newest"],
)
def test_the_installed_client_works(server, wheel, tmp_path, python, packages):
    venv = tmp_path / "venv"
    run("uv", "venv", "--python", conda_python(python), venv)
    run("uv", "pip", "install", "--python", venv, wheel, *packages)
    pixels = picture(0, 480, 240)
    np.save(tmp_path / "picture.npy", pixels)
    script = Path(__file__).with_name("installed_client.py")
    output = run(venv / "bin/python", script, server.grpc, server.http, tmp_path / "picture.npy")
    report = json.loads(output)

    assert ".".join(map(str, report["python"])) == python
    assert Path(report["file"]).is_relative_to(venv)
    assert report["needed_for_http"] == []
    assert report["codes"] == ["READY", "READY", "NOT_FOUND"] * 2
    options = {"with_masks": True, "max_detections": 10, "tiling": True}
    found = server.client().detect(pixels, model="segm/shapes", **options)
    assert report["results"] == [[found.boxes.tolist(), found.masks.sum()]] * 9
    assert (report["drawn"], report["crops"]) == (True, 10)
    if "supervision" in packages:
        expected = {"labels": found.labels, "area": found.masks.sum(), "none": 0}
        assert report["supervision"] == expected
        keypoints = server.client().detect(pixels, model="bbox/faces").keypoints
        placed = keypoints[..., :2].any(axis=2)  # supervision takes (0, 0) for padding.
        assert placed.sum() > 50
        np.testing.assert_array_equal(np.float32(report["keypoints"])[placed], keypoints[placed])
    else:
        assert f"protobuf=={report['versions']['protobuf']}" in OLDEST
    assert "yolo11n" in run(venv / "bin/boxserve-models", "list")

    video = write_video(tmp_path / "a.mov", [pixels] * 10, sound="pcm_mulaw", turn=(90, False))
    run(venv / "bin/boxserve-video", video, "--server", server.grpc, "--out", tmp_path / "b.mp4")
    assert [frame.shape for _, frame in read_video(tmp_path / "b.mp4")] == [(480, 240, 3)] * 10
    assert read_sound(tmp_path / "b.mp4") == pytest.approx((1, TONE), rel=0.1)
