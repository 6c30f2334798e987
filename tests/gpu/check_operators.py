"""Holds the operators on a GPU to the recorded cases, our CPU kernels and torchvision's.

As a program, which compute-sanitizer runs, it takes the bridge's path, the device, and a file to
create once every check has passed.
"""

import ctypes
import sys
import time
from functools import partial
from pathlib import Path

import torch
import torchvision  # noqa: F401  It registers torch.ops.torchvision.

from tests.core.ops import inputs, recorded
from tests.gpu.rig import Rig

ops = torch.ops.boxserve
theirs = torch.ops.torchvision
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
LAYOUTS = [torch.contiguous_format, torch.channels_last]
same = partial(torch.testing.assert_close, atol=0, rtol=0, check_device=False)


def check_recorded(device: str) -> None:
    for name in recorded.CASES:
        recorded.check(name, device)


def check_nms(device: str, counts=(0, 1, 33, 1024, 1025, 3000)) -> None:
    for count in counts:
        boxes, scores = inputs.clustered_boxes(count)
        same(ops.nms(boxes.to(device), scores.to(device), 0.5), ops.nms(boxes, scores, 0.5))
        # With whole coordinates, the fused multiply-add in torchvision's kernel changes nothing.
        whole = (boxes.round().to(device), scores.to(device), 0.5)
        same(ops.nms(*whole), theirs.nms(*whole))


def check_roi_align(device: str) -> None:
    features, rois = inputs.features_and_rois(50, (2, 37, 40, 27), stride=8)
    for dtype in DTYPES:
        close = partial(same, atol=1e-4, rtol=torch.finfo(dtype).eps)
        for layout in LAYOUTS:
            host = features.to(dtype, memory_format=layout)
            for options in [(1 / 8, 7, 5, 0, True), (1 / 8, 7, 7, 2, False)]:
                actual = ops.roi_align(host.to(device), rois.to(device), *options)
                close(actual, ops.roi_align(host, rois, *options))
                wide = theirs.roi_align(host.float().to(device), rois.to(device), *options)
                close(actual, wide.to(dtype))


def check_yolo(device: str) -> None:
    picture = torch.randint(256, (187, 333, 3), dtype=torch.uint8)
    head = torch.rand(2, 12, 2100)
    head[:, :4] *= 300
    for dtype in DTYPES:
        for layout in LAYOUTS:
            host = torch.zeros(1, 3, 160, 160).to(dtype, memory_format=layout)
            on_device = host.to(device, copy=True)
            for target in (host, on_device):
                ops.letterbox(picture.to(target.device), 160, 90, 0, 35, False, target[0])
            same(on_device, host)
        for has_objectness, rows in [(False, head), (True, head.transpose(1, 2).contiguous())]:
            options = (has_objectness, 5, 0.25, 0.7, 300)
            expected = ops.yolo_detect(rows.to(dtype), *options)
            assert len(expected[0]) == 300
            same(ops.yolo_detect(rows.to(device, dtype), *options), expected)


CHECKS = {
    "recorded cases": check_recorded,
    "nms": check_nms,
    "roi_align": check_roi_align,
    "letterbox and yolo_detect": check_yolo,
}


def register_kernels(bridge: Path, device: str) -> None:
    gpu_count = ctypes.CDLL(str(bridge)).RegisterKernels()
    torch.manual_seed(0)
    if device != "cpu":
        assert gpu_count > 0, "there is no GPU; the log says why"
        # Kernels that ignored the current stream would then race with LibTorch's copies.
        torch.cuda.set_stream(torch.cuda.Stream())


def median_ms(device: str, function, *arguments) -> float:
    backend = torch.cpu if device == "cpu" else torch.cuda
    times = []
    for _ in range(1 if device == "cpu" else 51):
        backend.synchronize()
        started = time.perf_counter()
        function(*arguments)
        backend.synchronize()
        times.append(time.perf_counter() - started)
    return sorted(times)[len(times) // 2] * 1000


def operators(rig: Rig) -> None:
    device = rig.torch_device
    register_kernels(rig.bridge, device)
    for name, check in CHECKS.items():
        with rig.case(name):
            check(device)
    with rig.case("nms, the most boxes"):
        check_nms(device, rig.scale.box_counts[-1:])

    rows = [("nms", count, inputs.clustered_boxes(count), [0.5]) for count in rig.scale.box_counts]
    count = rig.scale.box_counts[0]
    pooled = inputs.features_and_rois(count, (1, 256, 50, 68), stride=16)
    rows.append(("roi_align", count, pooled, [1 / 16, 7, 7, 2, True]))
    for name, count, tensors, options in rows:
        with rig.case(f"{name}, {count} boxes") as figures:
            arguments = [tensor.to(device) for tensor in tensors] + options
            ours, other = (median_ms(device, getattr(o, name), *arguments) for o in (ops, theirs))
            figures.update(ms=round(ours, 3), torchvision_ms=round(other, 3))


def main(bridge: str, device: str, passed_file: str) -> None:
    register_kernels(Path(bridge), device)
    for check in CHECKS.values():
        check(device)
    Path(passed_file).touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
