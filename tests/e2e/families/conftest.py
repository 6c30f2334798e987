"""Each module here has a `folder` of models, which is served on the CPU and on a simulated GPU."""

import pytest

from tests.support.parity import seeded_photos
from tests.support.server import Server
from tests.support.simulated import SimulatedServer


@pytest.fixture(scope="package")
def photos(tmp_path_factory):
    """One that is shrunk, and one that is enlarged."""
    return seeded_photos(tmp_path_factory.mktemp("photos"), (331, 250), (117, 170))


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder, "--max-batch", 2) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return server.client()


@pytest.fixture(scope="module", params=["cpu", "cuda:0"])
def detect(request, folder, client):
    """Detects in each photo, and holds the server to the device, with no fallback."""

    def detect_with(connected):
        def run(model, photos, **options):
            results = [connected.detect(photo, model=model, **options) for photo in photos]
            for found in results:
                assert (found.execution.device, found.execution.fallbacks) == (request.param, [])
            return results

        return run

    if request.param == "cpu":
        yield detect_with(client)
    else:
        with SimulatedServer(folder, [""], "--max-batch", 2, "--precision", "fp32") as running:
            yield detect_with(running.client())
