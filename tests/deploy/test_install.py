"""`cmake --install`, and a project that builds on what it installs."""

import json
from pathlib import Path

import pytest
from PIL import Image

from tests.deploy.tools import attempt, run
from tests.support.data import ROOT
from tests.support.models import picture


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", ROOT / "build" / "cpu", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def configure(prefix, folder, layer, *flags):
    source = Path(__file__).with_name("consumer")
    flags = [f"-Dboxserve_ROOT={prefix}", f"-DLAYER={layer}", *flags]
    return attempt("cmake", "-G", "Ninja", "-S", source, "-B", folder, *flags)


def build(prefix, folder, layer):
    result = configure(prefix, folder, layer, "-DWANTED_VERSION=0.1")
    assert result.returncode == 0, result.stderr
    run("cmake", "--build", folder)
    rules = (folder / "build.ninja").read_text()
    assert f"{ROOT}/build" not in rules and f"-I{ROOT} " not in rules
    return folder / "consumer"


def test_the_kernels_link_without_libtorch(prefix, tmp_path):
    program = build(prefix, tmp_path, "kernels")
    assert run(program).split() == ["1", "2"]
    assert "libtorch" not in (tmp_path / "CMakeCache.txt").read_text()


def test_core_finds_what_the_installed_program_finds(prefix, models, tmp_path):
    photo = tmp_path / "photo.png"
    Image.fromarray(picture(1, 320, 240)).save(photo)
    with photo.open("rb") as stream:
        scores = run(build(prefix, tmp_path / "build", "core"), models, stdin=stream).split()

    command = [prefix / "bin" / "boxserve", "detect", photo, "--model", models / "tiny.torchscript"]
    expected = [each["score"] for each in json.loads(run(*command, "--json"))["detections"]]
    assert len(expected) >= 10
    assert list(map(float, scores)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("layer", "flags", "message"),
    [
        ("server", [], "There is no component 'server'"),
        ("kernels", ["-DWANTED_VERSION=0.99"], 'requested version "0.99"'),
    ],
)
def test_what_the_package_lacks_is_refused(prefix, tmp_path, layer, flags, message):
    result = configure(prefix, tmp_path, layer, *flags)
    assert result.returncode != 0
    assert message in " ".join(result.stderr.split())
