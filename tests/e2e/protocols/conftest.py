"""One server of tiny models for the tests of other people's protocols and file formats."""

import pytest

from tests.support import wire
from tests.support.models import picture, tiny_yolo
from tests.support.server import Server

# Awkward in a Python literal, in YAML and in a list between commas.
ODD_LABELS = ('it\'s "a", \\n: b', "顔😀", "no")


@pytest.fixture(scope="package")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tiny_yolo(folder / "detect.torchscript")
    tiny_yolo(folder / "pose.torchscript", keypoints=5)
    tiny_yolo(folder / "segment.torchscript", masks=True)
    tiny_yolo(folder / "obb.torchscript", oriented=True)
    tiny_yolo(folder / "fixed.torchscript", fixed_size=True, input_size=(256, 320))
    tiny_yolo(folder / "shop" / "odd.torchscript", labels=ODD_LABELS, seed=1)
    (folder / "broken.torchscript").write_text("not a model")
    return folder


@pytest.fixture(scope="package")
def server(models):
    with Server(models, "--default-model", "detect") as running:
        yield running


@pytest.fixture(scope="package")
def client(server):
    return server.client()


@pytest.fixture(scope="package")
def jpeg():
    return wire.encode(picture(), "JPEG")


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    """Other people's clients would send even loopback through one."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
