"""The two wheels, installed together. check_wheels.py does that on a bare system, by hand."""

import json
import os
import re
import shutil
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import boxserve
from deploy.scripts.licences import write_licences
from tests.deploy.tools import attempt, run
from tests.support.cache import cache_root
from tests.support.data import ROOT
from tests.support.loopback import site
from tests.support.onnx_models import tiny_onnx
from tests.support.pictures import picture
from tests.support.server import Server
from tests.support.tiny import tiny_yolo

ENVIRONMENT = (ROOT / ".env/cpu").resolve()
GLIBC = re.compile(r"(ld-linux-x86-64|lib(c|m|dl|rt|pthread|nss_\w+))\.so")
# Hides the checkout from what is installed.
CLEAN = {"PATH": os.defpath, "PYTHONPATH": ""}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    wheels, venv = folder / "dist", folder / "an environment"
    run(ROOT / "run", "package", "wheel", "--uncompressed", "--to", wheels)
    uv = [shutil.which("uv"), f"--cache-dir={cache_root().parent / 'uv'}"]
    run(*uv, "venv", "--python", sys.executable, venv)
    # Past uv's cache, which would keep every build's gigabyte.
    server = next(wheels.glob("boxserve_server-*.whl"))
    run(uv[0], "pip", "install", "--no-cache", "--python", venv, server)
    server.unlink()
    run(*uv, "pip", "install", "--python", venv, f"{next(wheels.glob('*.whl'))}[server]")
    yield venv
    shutil.rmtree(folder)


def installed(prefix, name):
    (found,) = metadata.distributions(name=name, path=list(map(str, prefix.glob("lib/*/site-*"))))
    return found


def binaries(prefix):
    return [prefix / "bin/boxserve", *(prefix / "lib/boxserve").iterdir()]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tiny_yolo(folder / "script.torchscript")
    tiny_onnx(folder / "graph.onnx")
    return folder


@pytest.fixture(scope="module")
def server(prefix, models):
    # As in a shell that is set up for another LibTorch or MKL.
    env = CLEAN | {"LD_LIBRARY_PATH": str(ENVIRONMENT / "lib"), "MKL_THREADING_LAYER": "INTEL"}
    with Server(models, binary=prefix / "bin/boxserve", env=env) as server:
        yield server


def test_it_finds_what_the_checkouts_server_finds(server, models):
    with Server(models) as checkout:
        for model in ("script", "graph"):
            ours, theirs = (
                each.client().detect(picture(1, 320, 240), model=model)
                for each in (server, checkout)
            )
            assert len(theirs) >= 10
            np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=1e-3)


def test_it_loads_only_its_own_libraries_and_one_openmp(server, prefix):
    maps = Path(f"/proc/{server.process.pid}/maps").read_text()
    loaded = {Path(name) for name in re.findall(r" (/.+\.so[.\d]*)$", maps, re.MULTILINE)}
    own = {path for path in loaded if path.is_relative_to(prefix)}
    assert [path for path in loaded - own if not GLIBC.match(path.name)] == []
    assert [path.name for path in own if re.match("lib[gi]?omp", path.name)] == ["libomp.so"]


def test_it_draws(prefix, models, tmp_path):
    pixels = picture(1, 320, 240)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    flags = ["--model", models / "graph.onnx", "--draw", tmp_path / "drawn"]
    run(prefix / "bin/boxserve", "detect", tmp_path / "a.png", *flags, env=CLEAN)
    (drawn,) = (tmp_path / "drawn").iterdir()
    assert np.abs(np.asarray(Image.open(drawn), int) - pixels).max() > 100


def test_the_tag_names_the_newest_glibc_that_is_needed(prefix):
    needs = run("x86_64-conda-linux-gnu-readelf", "--dyn-syms", "--wide", prefix / "bin/boxserve")
    newest = max(map(int, re.findall(r"@GLIBC_2\.(\d+)", needs)))
    wheel = installed(prefix, "boxserve-server").read_text("WHEEL")
    assert f"Tag: py3-none-manylinux_2_{newest}_x86_64\n" in wheel
    promised = re.search(r"glibc 2\.(\d+) or later", (ROOT / "docs/deploying.md").read_text())
    assert newest <= int(promised[1])


def test_mkl_is_unchanged_and_nothing_names_the_building_machine(prefix):
    for file in binaries(prefix):
        content = file.read_bytes()
        assert os.fsencode(ENVIRONMENT) not in content, file.name
        if file.name.startswith("libmkl_"):
            assert content == (ENVIRONMENT / "lib" / file.name).read_bytes()


def test_every_library_comes_with_its_licence(prefix):
    names = {f"lib/{file.name}" for file in binaries(prefix)}
    records = [json.loads(path.read_text()) for path in ENVIRONMENT.glob("conda-meta/*.json")]
    packages = {record["name"] for record in records if names.intersection(record["files"])}
    assert {"libtorch", "mkl", "libstdcxx"} <= packages
    server = installed(prefix, "boxserve-server")
    texts = dict.fromkeys(packages | {"cli11"}, "")
    for name in server.metadata.get_all("License-File"):
        if (package := name.split("/")[0]) in texts:
            texts[package] += server.read_text(f"licenses/{name}")
    assert [package for package, text in texts.items() if len(text) < 200] == []
    assert "Intel Simplified Software License" in texts["mkl"]
    assert "GNU GENERAL PUBLIC LICENSE" in texts["libstdcxx"]
    assert re.search(r"/libiconv-[\d.]+\.tar", server.read_text("licenses/README.txt"))


def test_a_library_under_the_gpl_stops_the_packaging(tmp_path):
    libraries = {path.resolve() for path in ENVIRONMENT.glob("lib/libx265.so*")}
    with pytest.raises(SystemExit, match=r"x265 cannot be bundled.*GPL-2\.0"):
        write_licences(libraries, ENVIRONMENT, tmp_path)


def test_both_carry_the_version_and_neither_brings_pytorch(prefix):
    client, server = (installed(prefix, name) for name in ("boxserve", "boxserve-server"))
    assert client.version == server.version == boxserve.__version__
    assert f"boxserve {server.version} (cpu)" in run(prefix / "bin/boxserve", "--version")
    assert "Apache License" in client.read_text("licenses/LICENSE")
    libtorch = re.search(r"libtorch=([\d.]+)", (ROOT / "deploy/environments/cpu.txt").read_text())
    assert f'torch=={libtorch[1]}.*; extra == "export"' in client.requires
    assert f'boxserve-server=={server.version}; extra == "server"' in client.requires
    assert list(prefix.glob("lib/*/site-packages/torch*")) == []


def test_the_readmes_second_line_gives_boxes(prefix, tmp_path):
    (line,) = re.findall(r"^boxserve-models pull .+", (ROOT / "README.md").read_text(), re.M)
    model = tiny_onnx(tmp_path / "published.onnx", labels=[f"class {n}" for n in range(80)])
    Image.fromarray(picture(1, 320, 240)).save(tmp_path / "photo.jpg")
    address = "/opencv/object_detection_yolox/resolve/main/object_detection_yolox_2022nov.onnx"
    with site({address: model.read_bytes()}) as hub:
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hub")}
        env["PATH"] = f"{prefix}/bin:{os.defpath}"
        printed = run("bash", "-c", line, env=env, cwd=tmp_path)
    assert re.search(r"photo.jpg .*: [1-9]\d* detections by yolox_s", printed)


def test_an_export_says_what_it_needs(prefix, tmp_path):
    export = ["export", "fasterrcnn_resnet50_fpn", "--to", tmp_path]
    refused = attempt(prefix / "bin/boxserve-models", *export, env=CLEAN)
    assert refused.returncode == 1
    assert "--torch-backend cpu 'boxserve[export]'" in refused.stderr


def test_no_message_assumes_a_checkout(prefix):
    sources = list(prefix.glob("lib/*/site-packages/boxserve/**/*.py"))
    assert len(sources) > 20
    for file in [prefix / "bin/boxserve", *sources]:
        content = file.read_bytes()
        assert not re.search(rb"\./run\b", content), file.name
        for page in re.findall(rb"\bdocs/[\w-]+\.md", content):
            assert (prefix / "share/doc/boxserve" / page.decode()).is_file()
