"""What a simulated GPU is asked to do for each batch, and what it is spared."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.models import picture, tiny_yolo
from tests.support.parity import Agreement
from tests.support.server import Server, wait_until
from tests.support.simulated import SimulatedServer
from tests.support.simulated.traffic import FULL_BATCHES, leave_room_for, send_at_once, steps
from tests.support.simulated.zoo import assert_cpus_boxes, detect_all, folder_of, images_for


def burst(server, count):
    """Answers to requests that have all arrived before the GPU ran any."""
    with ThreadPoolExecutor(count) as pool, server.gpus[0].holding():
        futures = send_at_once(server, pool, "yolo", count)
    return [future.result() for future in futures]


def max_batch(server):
    return server.client().model("yolo").replicas[0].max_batch


def test_no_request_waits_for_cudnn_to_plan_its_batch_size(tmp_path):
    tiny_yolo(tmp_path / "yolo.ts", input_size=160, fixed_size=True)
    with SimulatedServer(tmp_path, [""]) as server:
        gpu = server.gpus[0]
        planned_at_load = gpu.plans_built
        answers = [answer for count in (1, 4, 7, 8, 13) for answer in burst(server, count)]
        assert {answer.execution.batch_size for answer in answers} - {1, 2, 4, 8}
        assert gpu.plans_built == planned_at_load > 0
        assert [size for size in range(63) if gpu.batch_sizes >> size & 1] == [1, 2, 4, 8]


def test_the_usual_shapes_are_warm(tmp_path):
    with SimulatedServer(folder_of(tmp_path, "yolo"), [""]) as server:
        gpu, client = server.gpus[0], server.client()
        planned_at_load = gpu.plans_built
        for width, height in ((400, 300), (300, 400), (320, 180), (200, 200)):
            client.detect(picture(0, width, height))
        assert gpu.plans_built == planned_at_load
        client.detect(picture(0, 400, 100))
        assert gpu.plans_built > planned_at_load


@pytest.mark.parametrize(("asked", "limit"), [(None, 2048), ("5", 5)])
def test_the_plan_cache_is_capped_unless_the_user_has_chosen(tmp_path, asked, limit):
    env = {"TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT": asked} if asked else {}
    with SimulatedServer(folder_of(tmp_path, "yolo"), [""], env=env) as server:
        assert server.gpus[0].plan_cache_limit == limit


def test_a_gpu_that_mixes_the_images_of_a_batch_keeps_to_the_sizes_that_it_gets_right(tmp_path):
    with SimulatedServer(folder_of(tmp_path, "yolo"), ["mixes_batches"]) as server:
        answers = burst(server, 18)
        assert_cpus_boxes("yolo", answers)
        assert {answer.execution.device for answer in answers} == {"cuda:0"}
        assert max(answer.execution.batch_size for answer in answers) == max_batch(server) == 2
        assert steps(answers[0].execution) == [("batch_halved", "")]


def test_a_halved_batch_grows_back_once_there_is_room(tmp_path):
    flags = ("--gpu-retry-interval", "100ms", *FULL_BATCHES)
    with SimulatedServer(folder_of(tmp_path, "yolo"), ["memory_mib=4096"], *flags) as server:
        leave_room_for(server, 3)
        assert_cpus_boxes("yolo", burst(server, 24))
        assert max_batch(server) < 8

        server.gpus[0].taken_bytes = 0
        client, image = server.client(), images_for("yolo")[0]
        wait_until(lambda: not client.detect(image).execution.fallbacks, "the full batch", 60)
        assert max_batch(server) == 8
        answers = burst(server, 24)
        assert_cpus_boxes("yolo", answers)
        assert max(answer.execution.batch_size for answer in answers) == 8


def test_inference_time_is_the_gpus_own_and_not_that_of_the_launches(tmp_path):
    folder = folder_of(tmp_path, "yolo")
    with SimulatedServer(folder, ["convolution_ms=100"], "--max-batch", 1) as server:
        (answer, *_) = detect_all(server.client(), "yolo")
        assert answer.execution.times.inference_ms >= 3 * 100


def test_a_twelve_megapixel_image_is_shrunk_before_it_is_uploaded(tmp_path):
    folder = folder_of(tmp_path, "yolo")
    image = np.repeat(np.repeat(picture(0, 160, 120), 25, 0), 25, 1)
    with Server(folder) as server:
        expected = server.client().detect(image)
    with SimulatedServer(folder, [""], "--max-batch", 1) as server:
        server.gpus[0].uploaded_bytes = 0
        answer = server.client().detect(image)
        assert answer.execution.device == "cuda:0"
        assert 0 < server.gpus[0].uploaded_bytes <= 160 * 160 * 3 * 4
    agreement = Agreement(pixels=0.1, score=1e-4, min_score=0.25)
    agreement.check("large", expected, answer)
    assert agreement.matched > 0


def test_masks_are_the_cpus_though_they_are_rasterised_after_the_gpu_is_free(tmp_path):
    tiny_yolo(tmp_path / "masks.ts", input_size=160, masks=True)
    image = images_for("yolo")[0]
    with Server(tmp_path) as server:
        expected = server.client().detect(image, with_masks=True)
    with SimulatedServer(tmp_path, [""]) as server:
        answer = server.client().detect(image, with_masks=True)
    agreement = Agreement(pixels=0.01, score=1e-4, min_score=0.25)
    agreement.check("masks", expected, answer)
    assert answer.execution.device == "cuda:0"
    assert min(agreement.mask_ious) > 0.99


def test_thresholds_by_label_and_agnostic_nms_run_on_the_gpu(tmp_path):
    tiny_yolo(tmp_path / "yolo.ts")
    options = {"label_min_scores": {"car": 0.1}, "agnostic_nms": True, "input_size": 256}
    with Server(tmp_path) as cpu, SimulatedServer(tmp_path, [""]) as gpu:
        expected, found = (each.client().detect(picture(), **options) for each in (cpu, gpu))
    assert (found.execution.device, found.execution.fallbacks) == ("cuda:0", [])
    assert found.labels == expected.labels and found.scores.min() < 0.2
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)
