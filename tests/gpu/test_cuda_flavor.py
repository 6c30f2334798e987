"""The CUDA flavour's binary, which `BOXSERVE_FLAVOR=cuda ./run build` makes. Needs no GPU."""

import os
import re
import subprocess

import numpy as np
import pytest

from tests.support.data import ROOT
from tests.support.models import picture, tiny_yolo
from tests.support.server import Server

BINARY = ROOT / "build/cuda/bin/boxserve"
ENVIRONMENT = ROOT / ".env/cuda"

pytestmark = pytest.mark.skipif(
    not BINARY.exists() and not os.environ.get("CI"),
    reason="needs BOXSERVE_FLAVOR=cuda ./run build",
)


def output(*command):
    return subprocess.check_output(command, text=True)


def test_it_holds_our_kernels_for_every_architecture_of_libtorch():
    scripts = "".join(path.read_text() for path in ENVIRONMENT.glob("etc/conda/activate.d/*torch*"))
    listed = re.search(r'CF_TORCH_CUDA_ARCH_LIST="(.+)\+PTX"', scripts)[1]
    wanted = listed.replace(".", "").split(";")
    assert "50" in wanted

    dump = ENVIRONMENT / "bin/cuobjdump"
    sections = output(dump, "--dump-resource-usage", BINARY).split("arch = sm_")[1:]
    steps = ("SortTiles", "Compare", "Scan", "Prune", "Walk")
    for kernel in ("LetterboxPixel", "RoiBin", *(f"{step}Kernel" for step in steps)):
        assert [text.split()[0] for text in sections if kernel in text] == wanted, kernel
    assert f"sm_{wanted[-1]}.ptx" in output(dump, "--list-ptx", BINARY)


def test_nms_keeps_everything_in_registers():
    usage = output(ENVIRONMENT / "bin/cuobjdump", "--dump-resource-usage", BINARY)
    found = re.findall(
        r"(?:Filter|SortTiles|Compare|Scan|Prune|Walk)Kernel.*\n.*STACK:(\d+).*LOCAL:(\d+)", usage
    )
    assert set(found) == {("0", "0")}


def test_it_loads_libtorch_cuda_and_needs_neither_torchvision_nor_a_driver():
    libraries = output("ldd", BINARY)
    assert "libtorch_cuda.so" in libraries
    assert "torchvision" not in libraries
    assert "libcuda.so" not in libraries


def test_it_serves_what_the_cpu_flavor_serves(tmp_path):
    tiny_yolo(tmp_path / "tiny.torchscript")
    image = picture(1, 320, 240)
    with Server(tmp_path) as server:
        expected = server.client().detect(image)
    with Server(tmp_path, binary=BINARY, env={"CUDA_VISIBLE_DEVICES": ""}) as server:
        actual = server.client().detect(image)
        # Only the CUDA backend gives these reasons.
        assert re.search("no NVIDIA driver|leaves no GPU", server.log())
    assert actual.execution.device == "cpu"
    assert len(expected.boxes) >= 10
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.01)
