"""Healthy simulated GPUs: placement, precision, sharing a GPU, liveness and `doctor`."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import SIMULATED_BINARY, wait_until
from tests.support.simulated import SimulatedServer, environment
from tests.support.simulated.zoo import assert_cpus_boxes, detect_all, folder_of, images_for

MODELS = ("yolo", "detr", "torchvision", "caffe2", "traced", "scripted")


def run(gpus, *arguments):
    env = {**os.environ, **environment(gpus)}
    command = [SIMULATED_BINARY, *map(str, arguments)]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("precision", "pixels", "score"), [("fp32", 0.01, 1e-4), ("fp16", 0.5, 0.01), ("bf16", 3, 0.05)]
)
def test_every_family_runs_on_a_gpu_with_no_fallback(tmp_path, precision, pixels, score):
    flags = ("--precision", precision, "--fallback", "off")
    with SimulatedServer(folder_of(tmp_path, *MODELS), ["capability=8.6"], *flags) as server:
        for model in MODELS:
            answers = detect_all(server.client(), model)
            assert_cpus_boxes(model, answers, pixels, score)
            assert {(a.execution.device, a.execution.precision) for a in answers} == {
                ("cuda:0", precision)
            }


def test_gpus_of_two_generations_and_the_cpu_serve_side_by_side(tmp_path):
    gpus = ["capability=8.6", "capability=7.5 fp16_nan missing=yolo_detect"]
    flags = ("--device", "cuda,cpu", "--precision", "fp16", "--max-batch", 1)
    with SimulatedServer(folder_of(tmp_path, "yolo"), gpus, *flags) as server:
        client, images = server.client(), images_for("yolo")
        # With both GPUs busy, the CPU takes the rest.
        with ThreadPoolExecutor(12) as pool, server.gpus[0].holding(), server.gpus[1].holding():
            futures = [pool.submit(client.detect, image) for image in images * 4]
            wait_until(lambda: sum(future.done() for future in futures) >= 8, "the CPU's share")
        answers = [future.result() for future in futures]
        assert_cpus_boxes("yolo", answers, 0.5, 0.01)
        assert {
            (a.execution.device, a.execution.precision, *(s.subject for s in a.execution.fallbacks))
            for a in answers
        } == {("cuda:0", "fp16"), ("cuda:1", "fp32", "fp16", "yolo_detect"), ("cpu", "fp32")}


def test_work_goes_to_the_least_loaded_gpu(tmp_path):
    with SimulatedServer(folder_of(tmp_path, "yolo"), ["", ""]) as server:
        client, image = server.client(), images_for("yolo")[0]
        with ThreadPoolExecutor(1) as pool, server.gpus[0].holding(), server.gpus[1].holding():
            stuck = pool.submit(client.detect, image)
            wait_until(lambda: any(gpu.waiting for gpu in server.gpus), "a GPU to be busy")
            idle = 1 if server.gpus[0].waiting else 0
            server.gpus[idle].held = 0
            assert {a.execution.device for a in detect_all(client, "yolo")} == {f"cuda:{idle}"}
        assert stuck.result().execution.device == f"cuda:{1 - idle}"


def test_the_memory_cap_holds_and_what_does_not_fit_runs_on_the_cpu(tmp_path):
    folder = folder_of(tmp_path, "yolo", "torchvision")
    with SimulatedServer(folder, [""], "--gpu-memory-limit", "6MiB") as server:
        for model, device in (("yolo", "cuda:0"), ("torchvision", "cpu")):
            answers = detect_all(server.client(), model)
            assert_cpus_boxes(model, answers)
            assert {answer.execution.device for answer in answers} == {device}
        assert "6.00 MiB allowed" in answers[0].execution.fallbacks[0].reason
        assert 0 < server.gpus[0].peak_bytes <= 6 << 20


@pytest.mark.parametrize(("idle", "released"), [("50ms", True), ("0s", False)])
def test_caches_are_given_back_when_idle(tmp_path, idle, released):
    with SimulatedServer(folder_of(tmp_path, "yolo"), [""], "--gpu-idle-release", idle) as server:
        gpu = server.gpus[0]
        for _ in range(2):
            gpu.peak_bytes = 0
            detect_all(server.client(), "yolo")
            assert gpu.peak_bytes > gpu.allocated_bytes > 0
            if released:
                wait_until(lambda: gpu.reserved_bytes == gpu.allocated_bytes, "the release")
            else:
                assert gpu.reserved_bytes >= gpu.peak_bytes


def test_a_removed_model_frees_its_gpu(tmp_path):
    with SimulatedServer(folder_of(tmp_path, "torchvision"), [""]) as server:
        detect_all(server.client(), "torchvision")
        assert server.gpus[0].allocated_bytes > 0
        (tmp_path / "torchvision.ts").unlink()
        wait_until(lambda: server.gpus[0].allocated_bytes == 0, "the weights to be freed", 60)


def test_a_gpu_that_is_full_at_the_start_is_used_once_it_has_room(tmp_path):
    flags = ("--gpu-retry-interval", "200ms")
    server = SimulatedServer(folder_of(tmp_path, "yolo"), ["wrong=yolo_detect"], *flags)
    server.gpus[0].taken_bytes = 8 << 30
    with server:
        client, image = server.client(), images_for("yolo")[0]
        execution = client.detect(image).execution
        assert (execution.device, execution.fallbacks[0].kind) == ("cpu", "out_of_memory")
        server.gpus[0].taken_bytes = 0
        wait_until(lambda: client.detect(image).execution.device == "cuda:0", "the GPU")
        # The self-test was put off, not left out.
        answers = detect_all(client, "yolo")
        assert_cpus_boxes("yolo", answers)
        assert [step.subject for step in answers[0].execution.fallbacks] == ["yolo_detect"]


def test_gpu_liveness_asks_for_a_restart_while_requests_are_still_served(tmp_path):
    with SimulatedServer(folder_of(tmp_path, "yolo"), [""], "--liveness", "gpu") as server:
        assert server.probe("healthz") == 200
        server.gpus[0].lose_after(5)
        assert_cpus_boxes("yolo", detect_all(server.client(), "yolo"))
        assert (server.probe("healthz"), server.probe("readyz")) == (503, 200)


def test_fallback_off_will_not_start_without_the_gpu(tmp_path):
    ports = [f"--{name}=127.0.0.1:0" for name in ("grpc", "http", "metrics")]
    result = run([""], "serve", "--models", tmp_path, "--device=cuda:3", "--fallback=off", *ports)
    assert result.returncode == 1
    for part in ("cuda:3", "no such GPU", "out of --device"):
        assert part in result.stderr


TROUBLED = ["capability=7.5 memory_mib=4096 fp16_nan missing=roi_align", "capability=3.5"]


def test_doctor_prints_devices_operators_models_and_cures(tmp_path):
    result = run(TROUBLED, "doctor", "--models", folder_of(tmp_path, "yolo"), "--precision=fp16")
    assert result.returncode == 0, result.stderr
    report, advice = result.stdout.split("What to do")
    lines = [" ".join(line.split()) for line in report.splitlines()]
    assert "cuda:0 ready Simulated GPU 7.5 4.0 GiB fp16 fp32" in lines
    assert any(line.startswith("cuda:1 skipped") for line in lines)
    assert {"roi_align falls back works", "nms works works"} <= set(lines)
    assert "yolo ready yolo cuda:0 (fp32, batch 8)" in lines
    for part in ("capability 3.5", "no kernel image", "Update the NVIDIA driver", "NaN"):
        assert part in advice


def test_doctor_prints_json():
    report = json.loads(run(TROUBLED, "doctor", "--json").stdout)
    assert [device["name"] for device in report["devices"]] == ["cuda:0", "cuda:1", "cpu"]
    moved = [op for op in report["devices"][0]["operators"] if not op["onDevice"]]
    assert [op["name"] for op in moved] == ["roi_align"]
    assert "no kernel image" in moved[0]["reason"]
    assert len(report["advice"]) == 2
