"""Installs the wheels on a bare Debian system, and the client from git, as the manual says to.

It takes minutes, and needs root and debootstrap, so `./run test` leaves it out. Before a release:

    ./run package wheel
    ./run exec python -m pytest -s tests/deploy/check_wheels.py
"""

import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from tests.deploy.tools import run
from tests.docs.pages import samples
from tests.support.data import ROOT, shared_data
from tests.support.models import ultralytics_export

pytestmark = pytest.mark.timeout(3600)

AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"
SERVE_AND_CALL = """
boxserve serve --models models --grpc 127.0.0.1:0 --http off --metrics off 2>log &
until grep -q 'ready models=' log; do kill -0 $! || { cat log; exit 1; }; sleep 0.1; done
python - <<'END'
import re, boxserve
client = boxserve.Client(re.search(r"protocol=grpc address=(\\S+)", open("log").read())[1])
for model in ("yolox_nano", "yolov8n"):
    print(*client.detect("bus.jpg", model=model).class_ids)
END
"""
PERSON, BUS = "0", "5"


def documented(page, text):
    """The one line of the page's samples that holds the text."""
    lines = [line for sample in samples(ROOT / page) for line in sample.code.splitlines()]
    (line,) = (line for line in lines if text in line)
    return line


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """Runs a script in a system with Python alone, in a folder with dist/, models/ and a photo."""
    from ultralytics.utils import ASSETS

    root = tmp_path_factory.mktemp("debian")
    run("debootstrap", "--variant=minbase", "--include=python3,python3-venv", "bookworm", root)
    # With them, pip reaches the package index as it does outside.
    for file in ("/etc/hosts", AUTHORITIES):
        shutil.copy(file, root / file[1:])
    pip = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}

    home = root / "root"
    for folder in ("dist", "models"):
        (home / folder).mkdir()
    for wheel in ROOT.glob("dist/*.whl"):
        shutil.copy(wheel, home / "dist")
    for model in (shared_data("onnx/yolox_nano.onnx"), ultralytics_export("yolov8n")):
        shutil.copy(model, home / "models")
    shutil.copy(ASSETS / "bus.jpg", home)

    def inside(script):
        # Whatever the script leaves running ends with its namespace.
        enter = ["--pid", "--fork", "--mount-proc", f"--root={root}", "--wd=/root"]
        env = pip | {"PATH": "/root/venv/bin:/usr/bin:/bin", "HOME": "/root"}
        return run("unshare", *enter, "bash", "-ec", script, env=env)

    inside("python3 -m venv venv")
    yield inside
    shutil.rmtree(root)


def test_the_servers_wheel_is_at_most_250_mb():
    (wheel,) = ROOT.glob("dist/boxserve_server-*.whl")
    print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.0f} MB")
    assert wheel.stat().st_size <= 250e6


def test_a_bare_system_installs_in_a_minute_and_serves_both_formats(bare):
    assert bare("type -P gcc g++ cc git || true") == ""
    started = time.monotonic()
    bare(documented("README.md", "boxserve[server]"))
    seconds = time.monotonic() - started
    print(f"Installed in {seconds:.0f} s: {bare('du -sh venv')}")
    assert "torch" not in bare("pip list")

    from_onnx, from_torchscript = bare(SERVE_AND_CALL).splitlines()
    assert {PERSON, BUS} <= set(from_onnx.split()) & set(from_torchscript.split())
    assert seconds < 60


@pytest.mark.parametrize("pip", ["pip==23.2", "pip"])
def test_the_client_installs_from_git(tmp_path, pip):
    env = os.environ | {"PATH": f"{tmp_path}/bin:{os.defpath}", "PYTHONPATH": ""}
    run(sys.executable, "-m", "venv", tmp_path, env=env)
    run("pip", "install", "--upgrade", pip, env=env)
    print(run("pip", "--version", env=env))
    run("bash", "-ec", documented("docs/deploying.md", "git+file"), env=env, cwd=ROOT)
    module = run("python", "-c", "import boxserve; print(boxserve.__file__)", env=env, cwd="/")
    assert Path(module).is_relative_to(tmp_path)
