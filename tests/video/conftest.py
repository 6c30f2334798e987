import pytest

from tests.clients.conftest import connect, refusing, silent  # noqa: F401
from tests.support.server import Server
from tests.support.tiny import tiny_yolo
from tests.video.files import write_video
from tests.video.squares import passing, squares_model


@pytest.fixture(scope="package")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    squares_model(folder / "squares.torchscript")
    tiny_yolo(folder / "things.torchscript")
    tiny_yolo(folder / "poses.torchscript", labels=["face"], keypoints=5)
    tiny_yolo(folder / "shapes.torchscript", masks=True)
    tiny_yolo(folder / "slow.torchscript", slowness=12)
    return folder


@pytest.fixture(scope="package")
def server(models):
    with Server(models, "--default-model", "squares") as running:
        yield running


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected


@pytest.fixture(scope="package")
def clip(tmp_path_factory):
    """Three seconds of two squares, with a tone."""
    return write_video(tmp_path_factory.mktemp("clip") / "clip.mp4", passing(), sound="aac")
