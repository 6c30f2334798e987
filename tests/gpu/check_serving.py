"""The steps that hold a healthy server on the GPU to the boxes of the CPU."""

import importlib.metadata
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

from boxserve import Detections
from tests.gpu.agreement import TOLERANCES, box_ious, compare
from tests.gpu.check_speed import bench_figures, warm_up
from tests.gpu.rig import RCNN, Rig
from tests.gpu.server import Server

# A GPU is faster than this client, and would seldom fill a batch in the usual 2 ms.
BATCHING = ("--max-batch", 8, "--max-batch-wait", "50ms")


def _loaded_libraries(pid: int) -> set[Path]:
    maps = Path(f"/proc/{pid}/maps").read_text()
    return set(map(Path, re.findall(r" (/.*\.so[.\d]*)$", maps, re.MULTILINE)))


def doctor(rig: Rig) -> None:
    import torch

    with rig.case("host") as figures:
        packed = json.loads((rig.pack / "pack.json").read_text())
        figures.update(commit=packed["commit"], cores=len(os.sched_getaffinity(0)))
        figures.update(torch=torch.__version__, grpcio=importlib.metadata.version("grpcio"))
        assert torch.__version__ == packed["torch"], f"the pack needs PyTorch {packed['torch']}"

    with rig.case("libraries") as figures:
        with rig.serve(rig.model("boxes"), "--device", "cpu") as server:
            loaded = _loaded_libraries(server.process.pid)
        print(*sorted(loaded), sep="\n")
        figures.update(loaded=len(loaded), packed=sum(rig.pack in p.parents for p in loaded))
        libtorch = {path for path in loaded if path.name.startswith(("libtorch", "libc10"))}
        assert libtorch, "the server has loaded no LibTorch"
        assert libtorch <= _loaded_libraries(os.getpid()), f"not this Python's: {libtorch}"

    with rig.case(rig.device) as figures:
        report = rig.doctor("--models", rig.pack / "models")
        device = report["device"]
        figures.update(name=device["description"], capability=device.get("computeCapability"))
        figures.update(precisions=",".join(device["precisions"]))
        assert not report["advice"], report["advice"]
        places = [[each["device"] for each in model["replicas"]] for model in report["models"]]
        assert places == [[rig.device]] * 2, places


def _check_batches(rig: Rig, server: Server, model: str, expected: list, precision: str) -> dict:
    answers = []
    # Whether requests meet in a batch is a matter of timing.
    for _ in range(10):
        answers += rig.detect_photos(server, model, rounds=2)
        largest_batch = max(answer.execution.batch_size for answer in answers)
        if largest_batch > 1:
            break
    rig.require_placement(answers, precision)
    figures = compare(expected, answers, precision)
    assert largest_batch > 1, "no batch was formed"
    return figures | {"largest_batch": largest_batch}


def precisions(rig: Rig) -> None:
    # A server for each model, since one that fails to load would hide the other.
    for model in ("boxes", "masks"):
        expected = rig.expected(model)
        for precision in rig.precisions():
            with (
                rig.case(f"{model} {precision}") as figures,
                rig.serve(rig.model(model), "--precision", precision, *BATCHING) as server,
            ):
                figures.update(_check_batches(rig, server, model, expected, precision))


def layouts(rig: Rig) -> None:
    # A server that lacked the setting would ignore the variable, and pass.
    if rig.has_real_gpu:
        assert b"--gpu-layout" in subprocess.check_output([rig.binary, "serve", "--help"])
    expected = rig.expected("boxes")
    for precision in [each for each in rig.precisions() if each in ("fp32", "fp16")]:
        for layout in ("channels-first", "channels-last"):
            flags = ("--precision", precision)
            with (
                rig.case(f"{precision} {layout}") as figures,
                rig.serve(rig.model("boxes"), *flags, BOXSERVE_GPU_LAYOUT=layout) as server,
            ):
                warm_up(rig, server)
                figures.update(bench_figures(rig, server, max(rig.scale.bench_clients)))
                answers = rig.detect_photos(server, "boxes", rounds=1)
                rig.require_placement(answers, precision)
                figures.update(matched=compare(expected, answers, precision)["matched"])


def _require_recorded_boxes(answer: Detections, recorded: dict, precision: str) -> None:
    confident = np.array(recorded["scores"]) > 0.9
    boxes = np.reshape(recorded["boxes"], (-1, 4))[confident]
    same_class = np.array(recorded["classes"])[confident, None] == answer.class_ids
    ious = (box_ious(boxes, answer.boxes) * same_class).max(1, initial=0)
    assert (ious >= TOLERANCES[precision].iou).all(), (ious, answer.boxes)
    assert len(answer) <= len(recorded["scores"]), answer.boxes


def rcnn(rig: Rig) -> None:
    folder, recorded = rig.new_folder(), {}
    for file in sorted(RCNN.glob("*/*.ts")):
        name = f"{file.parent.name}-{file.stem}"
        (folder / f"{name}.ts").symlink_to(file)
        results = json.loads(file.with_name("expected.json").read_text())
        recorded[name] = results.get("native", results)[file.stem]
        if "native" in results:
            (folder / f"{name}.yaml").write_text("min_size: 0")

    for precision in [each for each in rig.precisions() if each in ("fp32", "fp16")]:
        with rig.case(precision) as figures, rig.serve(folder, "--precision", precision) as server:
            for name, results in recorded.items():
                images = [RCNN / "pictures" / image for image in results]
                answers = server.client.detect_many(images, model=name)
                rig.require_placement(answers, precision)
                for answer, result in zip(answers, results.values(), strict=True):
                    _require_recorded_boxes(answer, result, precision)
                figures[name] = sum(map(len, answers))
                assert figures[name] >= 25


def shapes(rig: Rig) -> None:
    """Times the first request of each shape beside the third. The last image has 12 megapixels."""
    photo = Image.open(max(zip(map(len, rig.expected("boxes")), rig.photos, strict=True))[1])
    sizes = [(640, side) for side in rig.scale.short_sides] + [(480, 640), (4000, 3000)]
    folder = rig.new_folder()
    images = [folder / f"{width}x{height}.jpg" for width, height in sizes]
    for size, path in zip(sizes, images, strict=True):
        photo.resize(size).save(path)
    expected = rig.on_cpu(rig.model("boxes"), images)

    with rig.case("total ms, first/third") as figures, rig.serve(rig.model("boxes")) as server:
        figures["ready_s"] = round(server.seconds_to_ready, 1)
        answers = []
        for image in images:
            first, _, third = (server.client.detect(image) for _ in range(3))
            times = [answer.execution.times for answer in (first, third)]
            figures[image.stem] = "/".join(f"{each.total_ms:.1f}" for each in times)
            assert all(0 < each.inference_ms <= each.total_ms for each in times), times
            answers.append(first)
        figures["last_inference_ms"] = round(times[-1].inference_ms, 2)
        rig.require_placement(answers, "fp32")
        figures.update(compare(expected, answers, "fp32"))
