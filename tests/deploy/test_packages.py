"""./run package, short of the wheels (test_wheels.py) and the conda package (check_conda.py)."""

import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from tests.deploy.tools import REPOSITORY, attempt, run, tool
from tests.support.data import ROOT
from tests.support.server import BINARY

VERSIONED = [
    "clients/python/pyproject.toml",
    "clients/python/src/boxserve/__init__.py",
    "clients/comfyui/pyproject.toml",
    "deploy/helm/boxserve/Chart.yaml",
]


@pytest.fixture(scope="module")
def version():
    return re.search(r"\d+\.\d+\.\d+", run(BINARY, "--version"))[0]


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    kinds = ["comfyui", "chart"]
    printed = run(ROOT / "run", "package", *kinds, "--to", tmp_path_factory.mktemp("dist"))
    return dict(zip(kinds, map(Path, printed.splitlines()), strict=True))


def recipe(flavor, version, folder):
    variables = {"BOXSERVE_FLAVOR": flavor, "BOXSERVE_VERSION": version}
    flags = ["--render-only", f"--recipe={ROOT / 'deploy/conda'}", f"--output-dir={folder}"]
    (output,) = json.loads(run(tool("rattler-build"), "build", *flags, env=os.environ | variables))
    return output["recipe"]


def linked_packages():
    """The conda packages whose libraries the built server names, less the compiler's own."""
    header = run("x86_64-conda-linux-gnu-readelf", "--dynamic", BINARY)
    needed = {f"lib/{name}" for name in re.findall(r"\(NEEDED\).*\[(.+)\]", header)}
    records = [json.loads(path.read_text()) for path in ROOT.glob(".env/cpu/conda-meta/*.json")]
    names = {record["name"] for record in records if needed.intersection(record["files"])}
    assert "libtorch" in names
    names -= {"libgcc", "libstdcxx", "libgomp", "_openmp_mutex"}
    return {re.sub(r"^libavif\d+", "libavif", name).replace("libzlib", "zlib") for name in names}


def test_everything_carries_the_servers_version(packages, version, tmp_path):
    assert all(version in path.name for path in packages.values())
    with zipfile.ZipFile(packages["comfyui"]) as nodes:
        client = nodes.read("ComfyUI-boxserve/boxserve/__init__.py").decode()
        assert f'__version__ = "{version}"' in client
    chart = yaml.safe_load(run(tool("helm"), "show", "chart", packages["chart"]))
    assert chart["version"] == chart["appVersion"] == version
    assert recipe("cpu", version, tmp_path)["package"]["version"] == version


@pytest.mark.parametrize("stale", VERSIONED)
def test_a_file_with_another_version_stops_the_packaging(stale, version, tmp_path):
    for name in [*VERSIONED, "CMakeLists.txt", "deploy/scripts/package.py"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / stale).write_text((ROOT / stale).read_text().replace(version, "0.0.1"))
    result = attempt(sys.executable, tmp_path / "deploy/scripts/package.py", "chart")
    assert result.returncode == 1
    assert f"{stale} has 0.0.1, but CMakeLists.txt has {version}" in result.stderr


def test_the_packaged_chart_holds_its_alerts_and_dashboard(packages):
    values = ["--values", ROOT / "deploy/helm/examples/autoscaling.yaml"]
    values += [f"--set=image.repository={REPOSITORY}"]
    rendered = run(tool("helm"), "template", packages["chart"], *values)
    assert "BoxserveServingFromCpu" in rendered and '"panels"' in rendered


@pytest.mark.parametrize("flavor", ["cpu", "cuda"])
def test_the_recipe_builds_with_the_libraries_that_the_tests_ran_on(flavor, version, tmp_path):
    needs = recipe(flavor, version, tmp_path)["requirements"]
    specs = {spec.split()[0]: spec for part in ("build", "host", "run") for spec in needs[part]}
    lists = [ROOT / f"deploy/environments/{name}.txt" for name in ("build", flavor)]
    for line in "".join(path.read_text() for path in lists).splitlines():
        name, *pin = re.split("[=<]", line)
        if name in specs:
            assert re.split("[ <]+", specs[name].replace(".*", "")) == [name, *pin]
    assert linked_packages() <= set(specs)
    assert not re.search(r"gxx|gcc_|nvcc|python|pytorch|ultralytics", " ".join(needs["run"]))
