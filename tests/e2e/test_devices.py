"""Each trouble that a GPU can have, replayed on simulated ones. No request may fail for it."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import boxserve
from tests.support.server import Server, wait_until
from tests.support.simulated import SimulatedServer
from tests.support.simulated.models import MAGENTA, as_if_traced_on_cuda, baked_devices
from tests.support.simulated.traffic import FULL_BATCHES, GIB, leave_room_for, send_at_once, steps
from tests.support.simulated.zoo import assert_cpus_boxes, detect_all, folder_of, images_for

# fp16 moves a box by a fraction of a pixel.
HALF = {"pixels": 0.5, "score": 0.01}


def assert_reported(server, answer, kind, subject, cause, device="cuda:0"):
    """The step is in the reply, in the metrics, and once in the log."""
    taken = answer.execution.fallbacks
    (step,) = [s for s in taken if (s.kind, s.subject, s.device) == (kind, subject, device)]
    assert cause in step.reason
    assert server.metric("boxserve_fallbacks_total", kind=kind, subject=subject, device=device) >= 1
    what = f"{kind} ({subject})" if subject else kind
    assert server.log().count(f"{what} on {device}: {step.reason}") == 1


def assert_refusal(error, cause, cure):
    for part in ("--fallback off", "cuda:0", cause, cure):
        assert part in error.message


def refusal(server, model):
    with pytest.raises(boxserve.Error) as caught:
        detect_all(server.client(retries=0), model)
    return caught.value


@pytest.mark.parametrize(
    ("model", "operator"), [("torchvision", "nms"), ("traced", "nms"), ("yolo", "yolo_detect")]
)
def test_without_an_nms_kernel_nms_alone_runs_on_the_cpu(tmp_path, model, operator):
    with SimulatedServer(folder_of(tmp_path, model), [f"missing={operator}"]) as server:
        answers = detect_all(server.client(), model)
        assert_cpus_boxes(model, answers)
        assert {answer.execution.device for answer in answers} == {"cuda:0"}
        assert steps(answers[0].execution) == [("operator_on_cpu", operator)]
        assert_reported(server, answers[0], "operator_on_cpu", operator, "no kernel image")


def test_without_proposal_kernels_those_alone_run_on_the_cpu(tmp_path):
    moved = ["generate_proposals", "distribute_fpn_proposals"]
    with SimulatedServer(folder_of(tmp_path, "caffe2"), [f"missing={','.join(moved)}"]) as server:
        client = server.client()
        answers = detect_all(client, "caffe2")
        assert_cpus_boxes("caffe2", answers)
        assert answers[0].execution.device == "cuda:0"
        assert steps(answers[0].execution) == [("operator_on_cpu", name) for name in moved]
        assert [op.name for op in client.devices()[0].operators if not op.on_device] == moved
        for name in moved:
            assert_reported(server, answers[0], "operator_on_cpu", name, "no kernel image")


def test_a_pascal_gpu_asked_for_bf16_runs_attention_in_fp16(tmp_path):
    folder = folder_of(tmp_path, "detr")
    with SimulatedServer(folder, ["capability=6.1"], "--precision", "bf16") as server:
        answers = detect_all(server.client(), "detr")
        assert_cpus_boxes("detr", answers, **HALF)
        assert (answers[0].execution.device, answers[0].execution.precision) == ("cuda:0", "fp16")
        assert steps(answers[0].execution) == [("precision_lowered", "bf16")]
        assert_reported(server, answers[0], "precision_lowered", "bf16", "6.1")


def test_without_fused_attention_precision_goes_first_and_then_the_fusion(tmp_path):
    gpu = "capability=6.1 no_fused_attention"
    with SimulatedServer(folder_of(tmp_path, "detr"), [gpu], "--precision", "bf16") as server:
        answers = detect_all(server.client(), "detr")
        assert_cpus_boxes("detr", answers)
        assert (answers[0].execution.device, answers[0].execution.precision) == ("cuda:0", "fp32")
        later = [("precision_lowered", "fp16"), ("plain_attention", "")]
        assert steps(answers[0].execution) == [("precision_lowered", "bf16"), *later]
        for step in later:
            assert_reported(server, answers[0], *step, "cutlassF: no kernel found to launch")


@pytest.mark.parametrize("model", ["yolo", "detr", "torchvision"])
def test_fp16_that_gives_nan_is_given_up(tmp_path, model):
    gpu = "capability=7.5 fp16_nan"
    with SimulatedServer(folder_of(tmp_path, model), [gpu], "--precision", "fp16") as server:
        answers = detect_all(server.client(), model)
        assert_cpus_boxes(model, answers)
        assert (answers[0].execution.device, answers[0].execution.precision) == ("cuda:0", "fp32")
        assert_reported(server, answers[0], "precision_lowered", "fp16", "NaN")


def overfill_with_a_batch_of_eight(server):
    gpu = server.gpus[0]
    leave_room_for(server, 3)
    with ThreadPoolExecutor(40) as pool, gpu.holding():
        (first,) = send_at_once(server, pool, "yolo", 1)
        wait_until(lambda: gpu.waiting == 1, "the first lane to take one image")
        futures = send_at_once(server, pool, "yolo", 39)
        wait_until(lambda: gpu.waiting == 2, "the second lane to take eight")
    answers = [future.result() for future in futures]
    assert_cpus_boxes("yolo", [first.result()])
    assert_cpus_boxes("yolo", answers)
    assert {answer.execution.device for answer in [first.result(), *answers]} == {"cuda:0"}
    assert "batch_halved on cuda:0: from 8 to 4" in server.log()


def test_a_full_gpu_halves_the_batch(tmp_path):
    # A retry would double the batch, and rightly halve it a second time.
    flags = ("--gpu-retry-interval", "1h", *FULL_BATCHES)
    with SimulatedServer(folder_of(tmp_path, "yolo"), ["memory_mib=4096"], *flags) as server:
        overfill_with_a_batch_of_eight(server)
        client = server.client()
        (replica,) = client.model("yolo").replicas
        assert replica.max_batch <= 4
        last = client.detect(images_for("yolo")[0])
        assert_reported(server, last, "batch_halved", "", "CUDA out of memory")


def test_a_full_gpu_leaves_for_the_cpu_then_comes_back_with_its_whole_batch(tmp_path):
    flags = ("--gpu-retry-interval", "200ms", *FULL_BATCHES)
    with SimulatedServer(folder_of(tmp_path, "yolo"), ["memory_mib=4096"], *flags) as server:
        client, gpu = server.client(), server.gpus[0]
        overfill_with_a_batch_of_eight(server)

        gpu.taken_bytes = 4 * GIB
        answers = detect_all(client, "yolo")
        assert_cpus_boxes("yolo", answers)
        assert {answer.execution.device for answer in answers} == {"cpu"}
        assert ("out_of_memory", "") in steps(answers[0].execution)
        assert server.metric("boxserve_fallbacks_total", kind="out_of_memory") >= 1
        assert "out_of_memory on cuda:0: CUDA out of memory" in server.log()

        gpu.taken_bytes = 0
        back = lambda: client.detect(images_for("yolo")[0]).execution.device == "cuda:0"  # noqa: E731
        wait_until(back, "the GPU to be used again")
        answers = detect_all(client, "yolo")
        assert_cpus_boxes("yolo", answers)
        assert (answers[0].execution.device, steps(answers[0].execution)) == ("cuda:0", [])
        assert client.model("yolo").replicas[0].max_batch == 8
        assert client.devices()[0].state == "READY"


@pytest.mark.parametrize(("model", "operator"), [("torchvision", "nms"), ("yolo", "yolo_detect")])
def test_the_self_test_catches_a_wrong_kernel(tmp_path, model, operator):
    with SimulatedServer(folder_of(tmp_path, model), [f"wrong={operator}"]) as server:
        answers = detect_all(server.client(), model)
        assert_cpus_boxes(model, answers)
        assert answers[0].execution.device == "cuda:0"
        assert_reported(server, answers[0], "operator_on_cpu", operator, "self-test")


def test_one_of_two_gpus_is_lost_amid_a_thousand_requests(tmp_path):
    flags = ("--max-queue", 1000, "--max-requests-in-flight", 1000)
    with SimulatedServer(folder_of(tmp_path, "yolo"), ["", ""], *flags) as server:
        first, second = server.gpus
        with ThreadPoolExecutor(1000) as pool, first.holding(), second.holding():
            futures = send_at_once(server, pool, "yolo", 1000)
            first.lose_after(1000)
        answers = [future.result() for future in futures]
        assert_cpus_boxes("yolo", answers)
        devices = [answer.execution.device for answer in answers]
        assert set(devices) == {"cuda:0", "cuda:1", "cpu"}
        # Only what was running as the GPU was lost: a batch of eight on each of its two lanes.
        assert devices.count("cpu") <= 2 * 8
        assert server.metric("boxserve_requests_total", code="OK") == 1000
        assert server.metric("boxserve_requests_total") == 1000

        last = [answer for answer in answers if answer.execution.fallbacks][-1]
        assert_reported(server, last, "device_lost", "", "illegal memory access")
        assert [device.state for device in server.client().devices()] == ["LOST", "READY", "READY"]
        assert server.metric("boxserve_device_state", device="cuda:0", state="lost") == 1
        assert (server.probe("healthz"), server.probe("readyz")) == (200, 200)


def test_an_image_that_poisons_one_gpu_is_not_offered_to_the_next(tmp_path):
    with SimulatedServer(folder_of(tmp_path, "yolo"), ["", ""]) as server:
        for gpu in server.gpus:
            gpu.lose_after(10)
        client = server.client()
        answer = client.detect(images_for("yolo")[0])
        assert_cpus_boxes("yolo", [answer])
        assert answer.execution.device == "cpu"
        assert sorted(device.state for device in client.devices()) == ["LOST", "READY", "READY"]


def test_a_disguised_fault_that_poisons_every_gpu_leaves_the_cpu(tmp_path):
    folder = folder_of(tmp_path, "torchvision")
    with SimulatedServer(folder, ["contagious disguised"] * 2) as server:
        for gpu in server.gpus:
            gpu.lose_after(100)
        answers = detect_all(server.client(), "torchvision")
        assert_cpus_boxes("torchvision", answers)
        assert answers[0].execution.device == "cpu"
        for device in ("cuda:0", "cuda:1"):
            assert_reported(server, answers[0], "device_lost", "", "CUDNN_STATUS", device)

        # Loading goes on too, with nothing left of any GPU.
        folder_of(tmp_path, "yolo")
        ready = lambda: [m.state for m in server.client().models()] == ["READY"] * 2  # noqa: E731
        wait_until(ready, "the second model")
        assert_cpus_boxes("yolo", detect_all(server.client(), "yolo"))


@pytest.mark.parametrize(
    ("gpu", "cause"),
    [("missing=aten::silu", "Could not run 'aten::silu'"), ("broken_cudnn", "cuDNN error")],
)
def test_a_network_that_cannot_run_on_a_gpu_moves(tmp_path, gpu, cause):
    with SimulatedServer(folder_of(tmp_path, "yolo"), [gpu, ""]) as server:
        answers = detect_all(server.client(), "yolo")
        assert_cpus_boxes("yolo", answers)
        assert {answer.execution.device for answer in answers} == {"cuda:1"}
        assert_reported(server, answers[0], "model_moved", "", cause)
        assert server.client().devices()[0].state == "READY"


@pytest.mark.parametrize(
    ("gpu", "device", "cause"),
    [("capability=3.5", "cuda:0", "capability 3.5"), ("", "cuda:3", "no such GPU")],
)
def test_an_unusable_or_absent_gpu_is_skipped(tmp_path, gpu, device, cause):
    with SimulatedServer(folder_of(tmp_path, "yolo"), [gpu], "--device", device) as server:
        answers = detect_all(server.client(), "yolo")
        assert_cpus_boxes("yolo", answers)
        assert answers[0].execution.device == "cpu"
        assert_reported(server, answers[0], "device_skipped", "", cause, device)
        assert server.gpus[0].operations == 0


@pytest.mark.parametrize("fallback", ["on", "off"])
def test_cuda_and_fp16_baked_into_an_export_are_no_fallback_on_a_cpu(tmp_path, fallback):
    folder = folder_of(tmp_path, "half")
    assert baked_devices(as_if_traced_on_cuda(folder / "half.ts"), "cuda:0") > 0
    with Server(folder, "--fallback", fallback) as server:
        answers = detect_all(server.client(), "half")
        assert_cpus_boxes("yolo", answers, **HALF)
        execution = answers[0].execution
        assert (execution.device, execution.precision, steps(execution)) == ("cpu", "fp32", [])
        assert "'half': A GPU was baked into the file" in server.log()
        assert "'half': Half precision was baked into the file" in server.log()
        assert server.metric("boxserve_fallbacks_total") == 0


@pytest.mark.parametrize("fallback", ["on", "off"])
def test_cpu_baked_into_an_export_is_no_fallback_on_a_gpu(tmp_path, fallback):
    folder = folder_of(tmp_path, "yolo", "traced")
    with SimulatedServer(folder, ["", ""], "--device", "cuda:1", "--fallback", fallback) as server:
        for model in ("yolo", "traced"):
            assert baked_devices(folder / f"{model}.ts", "cpu") > 0
            answers = detect_all(server.client(), model)
            assert_cpus_boxes(model, answers)
            assert (answers[0].execution.device, steps(answers[0].execution)) == ("cuda:1", [])
            assert re.search(f"{model}.*baked into the file is rewritten to cuda:1", server.log())
        assert server.metric("boxserve_fallbacks_total") == 0
        assert server.gpus[0].operations == 0


def test_a_model_that_throws_on_one_image_fails_that_request_alone(tmp_path):
    with SimulatedServer(folder_of(tmp_path, "picky"), [""]) as server:
        client, gpu = server.client(retries=0), server.gpus[0]
        with ThreadPoolExecutor(19) as pool, gpu.holding():
            futures = send_at_once(server, pool, "picky", 6)
            bad = pool.submit(client.detect, MAGENTA)
            wait_until(lambda: server.metric("boxserve_requests_in_flight") == 7, "the bad one")
            futures += send_at_once(server, pool, "picky", 12)
        assert bad.exception().code == "INTERNAL"
        assert "says the model" in bad.exception().message
        assert "Traceback" not in bad.exception().message
        answers = [future.result() for future in futures]
        assert_cpus_boxes("yolo", answers)
        assert {(a.execution.device, *steps(a.execution)) for a in answers} == {("cuda:0",)}
        assert client.devices()[0].state == "READY"
        assert server.metric("boxserve_fallbacks_total") == 0


DRIVER = "Update the NVIDIA driver"


@pytest.mark.parametrize(
    ("model", "gpu", "precision", "cause", "cure"),
    [
        ("torchvision", "missing=nms", "fp32", "(nms)", DRIVER),
        ("caffe2", "missing=generate_proposals", "fp32", "no kernel image", DRIVER),
        ("detr", "capability=6.1", "bf16", "has no bf16", "--precision"),
        ("detr", "no_fused_attention", "fp32", "cutlassF", "without fused attention"),
        ("yolo", "capability=7.5 fp16_nan", "fp16", "NaN", "--precision"),
        ("torchvision", "wrong=nms", "fp32", "self-test", DRIVER),
    ],
)
def test_fallback_off_refuses_a_model(tmp_path, model, gpu, precision, cause, cure):
    flags = ("--fallback", "off", "--precision", precision)
    with SimulatedServer(folder_of(tmp_path, model), [gpu], *flags, ready=False) as server:
        server.wait_for_log("no model is ready")
        error = refusal(server, model)
        assert error.code == "FAILED_PRECONDITION"
        assert_refusal(error, cause, cure)
        assert server.metric("boxserve_fallbacks_total") == 0


def test_fallback_off_refuses_requests_while_a_gpu_is_full_or_lost(tmp_path):
    flags = ("--fallback", "off", *FULL_BATCHES)
    with SimulatedServer(folder_of(tmp_path, "yolo"), ["memory_mib=4096"], *flags) as server:
        gpu = server.gpus[0]
        leave_room_for(server, 3)
        with ThreadPoolExecutor(24) as pool, gpu.holding():
            futures = send_at_once(server, pool, "yolo", 24)
        errors = [error for future in futures if (error := future.exception())]
        assert_refusal(errors[0], "CUDA out of memory", "--gpu-memory-limit")
        assert any("Lower --max-batch" in error.message for error in errors)

        gpu.taken_bytes = 4 * GIB
        assert_refusal(refusal(server, "yolo"), "CUDA out of memory", "Free memory on the GPU")
        gpu.taken_bytes = 0
        assert_cpus_boxes("yolo", detect_all(server.client(), "yolo"))

        gpu.lose_after(5)
        for _ in range(2):
            assert_refusal(refusal(server, "yolo"), "illegal memory access", "Restart the server")
        assert server.metric("boxserve_batch_size_count", device="cpu") == 0
        assert server.metric("boxserve_fallbacks_total") == 0
