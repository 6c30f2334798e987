"""A healthy GPU computes in the precision that was asked for, and passes the check with room."""

import re
import zipfile

import pytest
import torch

from tests.gpu.agreement import MIN_SCORE, compare
from tests.support.data import shared_data
from tests.support.models import detr, tiny_yolo, ultralytics_export
from tests.support.parity import Agreement, shared_photos
from tests.support.server import Server
from tests.support.simulated import SimulatedServer
from tests.support.simulated.models import distribution_yolo
from tests.support.simulated.traffic import steps
from tests.support.simulated.zoo import assert_cpus_boxes, detect_all, folder_of, images_for

STRICT = ("--fallback", "off", "--max-batch", 1, "--log-format", "json")


def baked_cudnn_flags(model):
    """Each distinct (benchmark, deterministic, cudnn_enabled, allow_tf32) in the file's code."""
    with zipfile.ZipFile(model) as archive:
        code = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".py"))
    calls = re.findall(r"torch\._convolution\(.*, (\w+), (\w+), (\w+), (\w+)\)", code.decode())
    return {tuple(flag == "True" for flag in call) for call in calls}


@pytest.fixture(scope="module")
def shared_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    trained = ("yolov8n", "yolov8n-face", "yolov8n-seg")
    files = [ultralytics_export(name, dynamic=True) for name in trained]
    files += [
        ultralytics_export(shared_data(f"models/{name}.pt")) for name in ("yolo11n", "yolo26n")
    ]
    files += [shared_data("models/yolov5n.torchscript"), detr()]
    for file in files:
        assert all(flags[-1] for flags in baked_cudnn_flags(file) or [[False]]), file
        (folder / file.name).symlink_to(file)
    return folder


@pytest.fixture(scope="module")
def photo():
    return shared_photos("faces")[0]


@pytest.fixture(scope="module")
def on_the_cpu(shared_models, photo):
    with Server(shared_models) as server:
        client = server.client()
        names = [model.name for model in client.models()]
        return {name: client.detect(photo, model=name, min_score=MIN_SCORE) for name in names}


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16"])
def test_trained_models_stay_on_an_ampere_gpu_and_pass_by_a_factor_of_three(
    shared_models, photo, on_the_cpu, precision
):
    flags = ("--precision", precision, *STRICT)
    with SimulatedServer(shared_models, ["capability=8.6 tf32_truncates"], *flags) as server:
        client = server.client()
        placed = {m.name: [(r.device, r.precision) for r in m.replicas] for m in client.models()}
        assert placed == {name: [("cuda:0", precision)] for name in on_the_cpu}
        assert (server.gpus[0].tf32_convolutions > 0) == (precision == "tf32")

        checks = server.checks_by_value()
        print({check["model"]: check["deviation"] for check in checks})
        assert {check["model"] for check in checks} == set(on_the_cpu)
        for check in checks:
            assert 0 < 3 * float(check["deviation"]) <= float(check["allowed"]), check

        answers = [
            client.detect(photo, model=name, min_score=MIN_SCORE, timeout=600)
            for name in on_the_cpu
        ]

    # Truncating errs one way in every layer, so it strays about as far as bf16 does.
    tolerance = "bf16" if precision == "tf32" else precision
    print(compare(list(on_the_cpu.values()), answers, tolerance))
    if precision == "fp32":
        for (name, expected), answer in zip(on_the_cpu.items(), answers, strict=True):
            # Summing in another order alone moves the score of a DETR's doubtful query by 0.0002.
            agreement = Agreement(0.01, 1e-3 if "detr" in name else 1e-4, MIN_SCORE)
            agreement.check(name, expected, answer)
            assert agreement.matched > 0, name


@pytest.mark.parametrize("model", ["yolo", "torchvision", "traced"])
@pytest.mark.parametrize("precision", ["fp32", "tf32"])
def test_convolutions_use_tf32_when_and_only_when_it_is_asked_for(tmp_path, model, precision):
    folder = folder_of(tmp_path, model)
    with SimulatedServer(folder, ["capability=8.6"], "--precision", precision, *STRICT) as server:
        answers = detect_all(server.client(), model)
        assert_cpus_boxes(model, answers, *((0.5, 0.01) if precision == "tf32" else ()))
        assert {answer.execution.precision for answer in answers} == {precision}
        assert (server.gpus[0].tf32_convolutions > 0) == (precision == "tf32")


def test_tf32_gives_way_to_fp32_before_ampere(tmp_path):
    folder = folder_of(tmp_path, "yolo")
    (folder / "yolo.yaml").write_text("precision: tf32\n")
    with SimulatedServer(folder, ["capability=7.5"]) as server:
        answers = detect_all(server.client(), "yolo")
        assert_cpus_boxes("yolo", answers)
        execution = answers[0].execution
        assert (execution.device, execution.precision) == ("cuda:0", "fp32")
        assert steps(execution) == [("precision_lowered", "tf32")]


def test_cudnn_settings_that_a_trace_baked_in_are_not_followed(tmp_path):
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True):
        model = tiny_yolo(tmp_path / "yolo.ts", input_size=160)
    assert baked_cudnn_flags(model) == {(True, False, True, True)}
    with SimulatedServer(tmp_path, ["capability=8.6"], *STRICT) as server:
        assert_cpus_boxes("yolo", detect_all(server.client(), "yolo"))
        gpu = server.gpus[0]
        assert gpu.plans_built > 0
        assert (gpu.plans_benchmarked, gpu.tf32_convolutions) == (0, 0)


def test_the_distribution_of_a_boxs_sides_is_averaged_in_fp32(tmp_path):
    distribution_yolo(tmp_path / "dfl.ts")
    image = images_for("yolo")[0]
    with Server(tmp_path) as server:
        expected = server.client().detect(image)
    with SimulatedServer(tmp_path, ["capability=8.6"], "--precision", "bf16", *STRICT) as server:
        found = server.client().detect(image)
        assert float(server.checks_by_value()[0]["deviation"]) > 1e-4
    # Its sizes depend on no other layer, and bf16 would round them to a quarter of a pixel.
    sizes = [(answer.boxes[:, 2:] - answer.boxes[:, :2]).max() for answer in (found, expected)]
    assert sizes[0] == pytest.approx(sizes[1], abs=0.001)


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16"])
def test_a_wrong_kernel_in_the_network_fails_the_check_in_every_precision(tmp_path, precision):
    folder = folder_of(tmp_path, "yolo")
    flags = ("--precision", precision, "--max-batch", 1)
    with SimulatedServer(folder, ["misindexed=aten::silu"], *flags) as server:
        answers = detect_all(server.client(), "yolo")
        assert_cpus_boxes("yolo", answers)
        assert answers[0].execution.device == "cpu"
        assert ("model_moved", "") in steps(answers[0].execution)


def test_a_kernel_that_is_out_by_a_tenth_fails_even_the_loosest_check(tmp_path):
    (tmp_path / "yolo.ts").symlink_to(ultralytics_export("yolov8n", dynamic=True))
    flags = ("--precision", "bf16", "--max-batch", 1)
    with SimulatedServer(tmp_path, ["wrong=aten::silu"], *flags) as server:
        execution = server.client().detect(images_for("yolo")[0]).execution
        assert execution.device == "cpu"
        assert ("model_moved", "") in steps(execution)


@pytest.mark.parametrize(
    ("capability", "flags", "channels_last"),
    [
        ("8.6", ("--precision", "fp32"), False),
        ("8.6", ("--precision", "tf32"), True),
        ("7.5", ("--precision", "fp16"), True),
        ("6.1", ("--precision", "fp16"), False),
        ("8.6", ("--gpu-layout", "channels-last"), True),
        ("8.6", ("--gpu-layout", "channels-first", "--precision", "fp16"), False),
    ],
)
def test_the_layout_is_channels_last_only_for_tensor_cores(
    tmp_path, capability, flags, channels_last
):
    folder = folder_of(tmp_path, "yolo")
    with SimulatedServer(folder, [f"capability={capability}"], *flags, *STRICT) as server:
        assert_cpus_boxes("yolo", detect_all(server.client(), "yolo"), 0.5, 0.01)
        gpu = server.gpus[0]
        used = (gpu.channels_last_convolutions > 0, gpu.channels_first_convolutions > 0)
        assert used == (channels_last, not channels_last)
