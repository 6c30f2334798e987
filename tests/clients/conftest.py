import contextlib
import socket

import pytest

import boxserve
from tests.clients.comfy import load_nodes, unpack_zip
from tests.clients.flavors import Awaited
from tests.support.models import tiny_yolo
from tests.support.server import Server

# Awkward in a URL, a JSON text and a bitmap font.
ODD_NAME = "odd/a b&c=100%+é"
ODD_LABELS = ("a&b=c", "顔 +%20", '"dog"')


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    tiny_yolo(models / "bbox/things.torchscript")
    tiny_yolo(models / "bbox/faces.torchscript", labels=["face"], keypoints=5)
    tiny_yolo(models / "segm/shapes.torchscript", masks=True)
    tiny_yolo(models / f"{ODD_NAME}.torchscript", labels=ODD_LABELS)
    (models / "broken.torchscript").write_text("not a model")
    with Server(models, "--default-model", "bbox/things") as running:
        yield running


@pytest.fixture(params=["grpc", "http"])
def protocol(request):
    return request.param


@pytest.fixture
def client(server, protocol):
    with server.client(getattr(server, protocol)) as connected:
        yield connected


@pytest.fixture
def refusing():
    """A loopback address of ours that refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def silent():
    """A loopback address of ours that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield f"127.0.0.1:{listening.getsockname()[1]}"


@pytest.fixture(params=[boxserve.Client, Awaited], ids=["blocking", "asyncio"])
def connect(request):
    """Makes clients of either kind, and closes them afterwards."""
    with contextlib.ExitStack() as clients:
        yield lambda *arguments, **options: clients.enter_context(
            request.param(*arguments, **options)
        )


@pytest.fixture
def nodes(tmp_path, monkeypatch):
    """The ComfyUI nodes, freshly unpacked from their zip."""
    monkeypatch.setenv("BOXSERVE_TORCHVISION_FALLBACK", "off")  # It would outlast the test.
    return load_nodes(unpack_zip(tmp_path))
