"""GPUs as hosts really give them: partitioned, under WSL2, one among several, or hung."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import wait_until
from tests.support.simulated import SimulatedServer
from tests.support.simulated.traffic import GIB, send_at_once, steps
from tests.support.simulated.zoo import assert_cpus_boxes, detect_all, folder_of, images_for


@pytest.mark.parametrize("host", ["mig", "wsl"])
def test_a_full_gpu_is_left_for_a_while_though_it_does_not_say_out_of_memory(tmp_path, host):
    folder = folder_of(tmp_path, "yolo")
    flags = ("--gpu-retry-interval", "200ms")
    with SimulatedServer(folder, [f"memory_mib=4096 {host}"], *flags) as server:
        client, gpu = server.client(), server.gpus[0]
        gpu.taken_bytes = 4 * GIB - gpu.allocated_bytes
        answers = detect_all(client, "yolo")
        assert_cpus_boxes("yolo", answers)
        assert answers[0].execution.device == "cpu"
        assert steps(answers[0].execution) == [("out_of_memory", "")]
        assert gpu.spilled_bytes == 0

        gpu.taken_bytes = 0
        image = images_for("yolo")[0]
        wait_until(lambda: client.detect(image).execution.device == "cuda:0", "the GPU")


def test_the_idle_release_makes_no_context_on_a_gpu_that_was_not_asked_for(tmp_path):
    flags = ("--device", "cuda:1", "--gpu-idle-release", "50ms")
    with SimulatedServer(folder_of(tmp_path, "yolo"), ["", ""], *flags) as server:
        unused, used = server.gpus
        detect_all(server.client(), "yolo")
        wait_until(lambda: used.reserved_bytes == used.allocated_bytes, "the release")
        assert (unused.has_context, used.has_context) == (0, 1)


def test_a_gpu_that_hangs_under_a_thousand_requests_fails_none(tmp_path):
    flags = ("--stall-timeout", "4s", "--max-queue", 1000, "--max-requests-in-flight", 1000)
    with SimulatedServer(folder_of(tmp_path, "yolo"), [""], *flags) as server:
        client, images = server.client(retries=0), images_for("yolo")
        server.gpus[0].held = 1
        with ThreadPoolExecutor(1000) as pool:
            futures = [pool.submit(client.detect, images[i % 3], timeout=120) for i in range(1000)]
        answers = [future.result() for future in futures]
        assert_cpus_boxes("yolo", answers)
        assert {(a.execution.device, *steps(a.execution)) for a in answers} == {
            ("cpu", ("device_lost", ""))
        }
        assert server.metric("boxserve_requests_total") == 1000
        assert [device.state for device in client.devices()] == ["LOST", "READY"]
        assert (server.probe("healthz"), server.probe("readyz")) == (200, 200)
        # Its threads never come back, and must not keep the process alive.
        assert server.stop() == 0


def test_a_gpu_that_wakes_after_it_was_retired_disturbs_nothing(tmp_path):
    with SimulatedServer(folder_of(tmp_path, "yolo"), ["", ""], "--stall-timeout", "4s") as server:
        first, second = server.gpus
        with first.holding(), ThreadPoolExecutor(24) as pool, second.holding():
            futures = send_at_once(server, pool, "yolo", 24)
        assert_cpus_boxes("yolo", [future.result() for future in futures])
        wait_until(lambda: first.waiting == 0, "the first GPU to wake")
        answers = detect_all(server.client(), "yolo")
        assert_cpus_boxes("yolo", answers)
        assert {answer.execution.device for answer in answers} == {"cuda:1"}
        assert server.metric("boxserve_requests_total") == 24 + len(answers)


def test_a_gpu_that_hangs_from_the_start_does_not_keep_the_server_from_serving(tmp_path):
    server = SimulatedServer(folder_of(tmp_path, "yolo"), [""], "--stall-timeout", "4s")
    server.gpus[0].held = 1
    with server:
        answers = detect_all(server.client(), "yolo")
        assert_cpus_boxes("yolo", answers)
        assert steps(answers[0].execution) == [("device_lost", "")]
