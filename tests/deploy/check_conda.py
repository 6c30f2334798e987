"""Packages the last commit for conda, moves its checkout away, and installs it as a user would.

It compiles the server again, so `./run test` leaves it out. Before a release:

    ./run exec python -m pytest -s tests/deploy/check_conda.py
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.deploy.tools import run
from tests.support.data import ROOT
from tests.support.models import ultralytics_export
from tests.support.server import Server

pytestmark = pytest.mark.timeout(7200)

# Hides the checkout's environment from what is installed.
CLEAN = {"PATH": os.defpath, "PYTHONPATH": "", "CONDA_PREFIX": ""}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    checkout = folder / "checkout"
    run("git", "clone", ROOT, checkout)
    (checkout / ".env").symlink_to((ROOT / ".env").resolve())
    print(run(checkout / "run", "package", "conda", "--to", folder / "dist"))
    (checkout / ".env").unlink()
    checkout.rename(folder / "moved")
    return folder


@pytest.fixture(scope="module")
def prefix(folder):
    installer = shutil.which("micromamba") or ROOT / ".env" / "bin" / "micromamba"
    channels = ["--override-channels", "-c", (folder / "dist/conda").as_uri(), "-c", "conda-forge"]
    cache = {"MAMBA_ROOT_PREFIX": f"{os.environ['BOXSERVE_CACHE_DIR']}/mamba"}
    command = [installer, "create", "--yes", "--prefix", folder / "env", *channels, "boxserve"]
    run(*command, env=cache | os.environ)
    return folder / "env"


@pytest.fixture(scope="module")
def server(prefix, folder):
    (folder / "models").mkdir()
    shutil.copy(ultralytics_export("yolov8n"), folder / "models")
    with Server(folder / "models", binary=prefix / "bin" / "boxserve", env=CLEAN) as server:
        yield server


def test_the_package_brings_no_compiler_pytorch_or_ultralytics(prefix):
    records = [json.loads(path.read_text()) for path in (prefix / "conda-meta").glob("*.json")]
    names = {record["name"] for record in records}
    print(f"{len(names)} packages, {sum(record['size'] for record in records) >> 20} MiB to fetch")
    assert {"boxserve", "libtorch"} <= names
    # Python itself does come, since conda-forge's libopencv depends on NumPy.
    unwanted = ("gcc", "gxx", "clang", "cuda-nvcc", "pytorch", "torchvision", "ultralytics")
    assert [name for name in names if name.startswith(unwanted)] == []


def test_the_server_loads_nothing_from_the_checkout(server, prefix):
    maps = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert f"{prefix}/lib/libtorch_cpu.so" in maps
    assert str((ROOT / ".env").resolve()) not in maps


def test_it_finds_what_is_in_a_photo(server):
    from ultralytics.utils import ASSETS

    assert {"bus", "person"} <= set(server.client().detect(ASSETS / "bus.jpg").labels)
