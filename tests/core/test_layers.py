"""The folders of core/ stay layers, as docs/architecture.md describes them."""

import re

import pytest

from tests.support.data import ROOT

CORE = ROOT / "core"
BOTTOM_UP = re.findall(r"^add_subdirectory\((\w+)\)", (CORE / "CMakeLists.txt").read_text(), re.M)
WITH_LIBTORCH = {"ops", "devices", "network", "formats", "families", "serving", "calibration"}


def sources(folder, pattern="**/*"):
    return [path for path in folder.glob(pattern) if path.suffix in (".h", ".cc")]


def includes(layer):
    text = "".join(path.read_text() for path in sources(CORE / layer))
    return set(re.findall(r'^#include ["<](.+)[">]', text, re.M))


def layers_used_by(layer):
    return {name.split("/")[1] for name in includes(layer) if name.startswith("core/")} - {layer}


def test_every_source_file_is_in_a_layer():
    assert {path.relative_to(CORE).parts[0] for path in sources(CORE)} == set(BOTTOM_UP)


@pytest.mark.parametrize("layer", BOTTOM_UP)
def test_a_layer_includes_only_those_below_it(layer):
    assert layers_used_by(layer) <= set(BOTTOM_UP[: BOTTOM_UP.index(layer)])


@pytest.mark.parametrize("layer", sorted(set(BOTTOM_UP) - WITH_LIBTORCH))
def test_a_layer_that_the_sanitizers_build_needs_no_libtorch(layer):
    assert not layers_used_by(layer) & WITH_LIBTORCH
    assert not [name for name in includes(layer) if name.startswith(("torch/", "ATen/", "c10/"))]


def test_no_folder_is_much_over_two_thousand_lines():
    lines = {
        str(folder): sum(path.read_text().count("\n") for path in sources(folder, "*"))
        for folder in {path.parent for path in sources(CORE)}
    }
    assert {folder: count for folder, count in lines.items() if count > 2100} == {}


def test_families_know_nothing_of_torchscript():
    assert not [name for name in includes("families") if "jit/" in name or "torchscript/" in name]
    assert not [path for path in sources(CORE / "families") if "jit::" in path.read_text()]


def test_the_manual_names_every_layer():
    manual = (ROOT / "docs" / "architecture.md").read_text()
    assert re.findall(r"^\| `(\w+)/` \|", manual.split("## Layers")[1], re.M) == BOTTOM_UP[::-1]
