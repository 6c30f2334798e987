"""A model that never comes back takes nothing else with it."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from torch import nn

import boxserve
from tests.support.derived import script_around
from tests.support.models import picture, tiny_yolo
from tests.support.server import Server, wait_until
from tests.support.simulated.models import MAGENTA

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class Loops(nn.Module):
    """Never ends on MAGENTA."""

    def __init__(self, yolo):
        super().__init__()
        self.yolo = yolo

    def is_magenta(self, images) -> bool:
        centres = images[:, :, images.size(2) // 2].mean(2)
        return bool((centres[:, 0] + centres[:, 2] - centres[:, 1] > 1.99).any())

    def forward(self, images):
        while self.is_magenta(images):
            images = images + 0
        return self.yolo(images)


class Sticks(Loops):
    """Stays inside one operator on MAGENTA, where nothing can stop it."""

    def forward(self, images):
        if self.is_magenta(images):
            images = images + images.flatten()[:1].expand(1_000_000_000_000_000).sum()
        return self.yolo(images)


class NeverLoads(Loops):
    def forward(self, images):
        while images.sum() >= 0:
            images = images + 0
        return self.yolo(images)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stalls")
    healthy = tiny_yolo(folder / "healthy.ts", input_size=160)
    for wrapper in (Loops, Sticks, NeverLoads):
        script_around(wrapper, healthy, folder / f"{wrapper.__name__}.ts")
    return folder


def holding(folder, files, *names):
    for name in names:
        shutil.copy(files / f"{name}.ts", folder)
    return folder


def code_of(client, model):
    with pytest.raises(boxserve.Error) as refusal:
        client.detect(MAGENTA, model=model, timeout=60)
    return refusal.value.code


def wait_for_requests(server, count):
    wait_until(lambda: server.metric("boxserve_requests_in_flight") == count, "the requests")


def test_looping_runs_are_answered_and_the_other_models_keep_serving(tmp_path, files):
    folder = holding(tmp_path, files, "healthy", "Loops")
    flags = ("--stall-timeout", "2s", "--threads", 2)
    with Server(folder, *flags) as server, ThreadPoolExecutor(4) as pool:
        client = server.client(retries=0)
        looping = [pool.submit(code_of, client, "Loops") for _ in range(4)]
        wait_for_requests(server, 4)
        assert len(client.detect(picture(), model="healthy", timeout=60).scores) > 0
        assert not all(future.done() for future in looping)

        assert [future.result() for future in looping] == ["INTERNAL"] * 4
        assert len(client.detect(picture(), model="Loops").scores) > 0
        model = client.model("Loops")
        assert (model.state, model.stalled_runs, model.stuck_runs) == ("READY", 4, 0)
        assert server.metric("boxserve_model_stalls_total", model="Loops") == 4
        assert server.probe("healthz") == 200


def test_a_run_that_cannot_be_stopped_fails_liveness(tmp_path, files):
    folder = holding(tmp_path, files, "healthy", "Sticks")
    with Server(folder, "--stall-timeout", "1s", "--threads", 1) as server:
        client = server.client(retries=0)
        assert code_of(client, "Sticks") == "INTERNAL"
        wait_until(lambda: server.probe("healthz") == 503, "liveness to fail", 60)
        assert client.model("Sticks").stuck_runs == 1
        assert server.metric("boxserve_model_stuck_runs", model="Sticks") == 1
        assert len(client.detect(picture(), model="healthy").scores) > 0


@pytest.mark.parametrize("model", ["Loops", "Sticks"])
def test_sigterm_answers_a_run_that_never_ends_and_exits(tmp_path, files, model):
    folder = holding(tmp_path, files, model)
    with Server(folder, "--drain-timeout", "500ms") as server, ThreadPoolExecutor() as pool:
        stalled = pool.submit(code_of, server.client(retries=0), model)
        wait_for_requests(server, 1)
        server.process.terminate()
        assert stalled.result() == "UNAVAILABLE"
        assert server.process.wait(timeout=60) == 0


def test_a_load_that_hangs_holds_up_neither_later_loads_nor_sigterm(tmp_path, files):
    folder = holding(tmp_path, files, "healthy")
    with Server(folder, "--poll-interval", "0", "--load-timeout", "20s") as server:
        client = server.client(retries=0)

        def add(name, state):
            holding(folder, files, name)
            server.process.send_signal(signal.SIGHUP)
            wait_until(lambda: (name, state) in [(m.name, m.state) for m in client.models()], name)

        add("NeverLoads", "LOADING")
        add("Loops", "READY")
        assert client.model("NeverLoads").state == "LOADING"
        server.process.terminate()
        assert server.process.wait(timeout=15) == 0


def test_a_load_that_hangs_fails_in_the_end_and_names_its_limit(tmp_path, files):
    with Server(
        holding(tmp_path, files, "NeverLoads", "healthy"), "--load-timeout", "3s"
    ) as server:
        client = server.client()
        wait_until(lambda: client.model("NeverLoads").state == "FAILED", "the limit")
        assert "--load-timeout" in client.model("NeverLoads").error
