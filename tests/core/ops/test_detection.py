import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
import torchvision

from tests.core.ops.inputs import clustered_boxes, features_and_rois
from tests.core.ops.library import ops
from tests.support.data import ROOT

HALVES = [torch.float16, torch.bfloat16]


@pytest.mark.parametrize("count", [0, 1, 2, 17, 127, 128, 129, 1000, 1024, 1025, 5000, 30000])
def test_nms_keeps_what_torchvision_keeps(every_backend, count):
    if every_backend.startswith("emulated"):
        count = min(count, 2049 + count // 10)
    for seed, threshold in enumerate([0.5, 0.0, 0.7, 1.0][: 4 if count <= 2000 else 1]):
        boxes, scores = clustered_boxes(count, seed)
        assert torch.equal(
            ops.nms(boxes, scores, threshold), torchvision.ops.nms(boxes, scores, threshold)
        )


@pytest.mark.parametrize("threshold", [0.1, 0.2, 0.25, 0.3, 1 / 3, 0.4, 0.5, 0.6])
def test_nms_agrees_where_ious_equal_the_threshold_and_scores_tie(both_backends, threshold):
    random = torch.Generator().manual_seed(1)
    corners = torch.randint(0, 12, (600, 2), generator=random)
    boxes = torch.cat([corners, corners + torch.randint(0, 6, (600, 2), generator=random)], 1)
    scores = torch.randint(0, 9, (600,), generator=random).float()
    expected = torchvision.ops.nms(boxes.float(), scores, threshold)
    assert torch.equal(ops.nms(boxes.float(), scores, threshold), expected)


@pytest.mark.parametrize("dtype", [*HALVES, torch.float64])
def test_nms_works_in_fp32_whatever_comes_in(both_backends, dtype):
    boxes, scores = clustered_boxes(300)
    boxes = (boxes * 20).to(dtype)  # Areas are far beyond fp16.
    expected = torchvision.ops.nms(boxes.float(), scores, 0.5)
    assert len(expected) < 100
    assert torch.equal(ops.nms(boxes.t().contiguous().t(), scores, 0.5), expected)


def test_batched_nms_separates_images_and_groups(both_backends):
    images = [clustered_boxes(700, seed) for seed in range(3)]
    boxes, scores = (torch.stack(part) for part in zip(*images, strict=True))
    groups = torch.randint(3, scores.shape, generator=torch.Generator().manual_seed(0))
    for limit in (0, 50):
        kept = ops.batched_nms(boxes, scores, groups, 0.5, 0.2, limit)
        assert len(kept) == 3
        for i, actual in enumerate(kept):
            expected = torchvision.ops.boxes._batched_nms_vanilla(
                boxes[i], scores[i], groups[i], 0.5
            )
            assert torch.equal(actual, expected[scores[i][expected] > 0.2][: limit or None])


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [-1, 2])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_roi_align_matches_torchvision(every_backend, aligned, sampling_ratio, layout):
    features, rois = features_and_rois(70, (2, 37, 40, 27), stride=8)
    expected = torchvision.ops.roi_align(features, rois, (7, 5), 1 / 8, sampling_ratio, aligned)
    features = features.contiguous(memory_format=layout)
    actual = ops.roi_align(features, rois, 1 / 8, 7, 5, sampling_ratio, aligned)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
    assert actual.is_contiguous()


@pytest.mark.parametrize("dtype", [*HALVES, torch.float64])
def test_roi_align_returns_the_features_precision(both_backends, dtype):
    features, rois = features_and_rois(20, (1, 9, 20, 27), stride=4)
    features = features.to(dtype)[:, 1:, :, ::2]
    expected = torchvision.ops.roi_align(features.float(), rois, 7, 1 / 4, 2, True).to(dtype)
    actual = ops.roi_align(features, rois, 1 / 4, 7, 7, 2, True)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=torch.finfo(dtype).eps)


def check_letterbox(source, target, dtype=torch.float32, layout=torch.contiguous_format):
    picture = np.random.default_rng(source).integers(0, 256, (source[1], source[0], 3), np.uint8)
    resized = cv2.resize(picture, target, interpolation=cv2.INTER_LINEAR)
    padded = cv2.copyMakeBorder(resized, 2, 3, 1, 4, cv2.BORDER_CONSTANT, value=(114,) * 3)
    expected = torch.from_numpy(padded).permute(2, 0, 1).to(dtype) / 255
    batch = torch.zeros(2, *expected.shape, dtype=dtype).contiguous(memory_format=layout)
    ops.letterbox(torch.from_numpy(picture), *target, 1, 2, False, batch[1])
    assert torch.equal(batch[1], expected), f"{source} to {target}"
    assert not batch[0].any()


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ((640, 427), (640, 427)),
        ((1280, 720), (640, 360)),
        ((1920, 1080), (640, 360)),
        ((1280, 721), (640, 360)),
        ((810, 1080), (480, 640)),
        ((500, 375), (640, 480)),
        ((160, 120), (320, 240)),
        ((4032, 302), (640, 48)),
        ((1, 1), (64, 64)),
        ((1, 900), (1, 640)),
        ((3000, 2), (640, 1)),
    ],
)
def test_letterbox_is_opencvs_resize_bit_for_bit(every_backend, source, target):
    check_letterbox(source, target)


@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_letterbox_at_random_sizes_in_every_precision_and_layout(both_backends, dtype, layout):
    for a, b, c, d in np.random.default_rng(0).integers(1, 150, (40, 4)).tolist():
        check_letterbox((a, b), (c, d), dtype, layout)


@pytest.mark.parametrize("has_objectness", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
def test_yolo_detect_matches_torchvision(both_backends, has_objectness, dtype):
    rows = torch.rand(2, 900, 10 + has_objectness, generator=torch.Generator().manual_seed(0))
    rows[..., :4] *= 200
    head = rows.to(dtype) if has_objectness else rows.to(dtype).transpose(1, 2).contiguous()
    results = ops.yolo_detect(head, has_objectness, 4, 0.5, 0.25, 60)
    for image, actual in zip(rows.to(dtype).float(), results, strict=True):
        scores, classes = (image[:, -6:-2] * (image[:, 4:5] if has_objectness else 1)).max(1)
        boxes = torchvision.ops.box_convert(image[:, :4], "cxcywh", "xyxy")
        table = torch.cat([boxes, scores[:, None], classes[:, None], image[:, -2:]], 1)
        kept = torchvision.ops.nms(boxes.double() + classes[:, None] * 1000, scores.double(), 0.25)
        assert len(actual) == 60
        assert torch.equal(actual, table[kept[:60]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda z: ops.nms(z(3, 5), z(3), 0.5), r"boxes \[N, 4\].*\[3, 5\]"),
        (lambda z: ops.nms(z(3, 4), z(2), 0.5), r"scores \[N\].*\[2\]"),
        (lambda z: ops.nms(z(3, 4), z(3), float("nan")), "iou_threshold"),
        (lambda z: ops.batched_nms(z(1, 3, 4), z(1, 3), z(1, 3), 0.5), "integer groups"),
        (lambda z: ops.roi_align(z(1, 2, 0, 4), z(1, 5), 1.0, 2, 2, 0, True), "at least one cell"),
        (lambda z: ops.letterbox(z(4, 4, 3), 4, 4, 0, 0, False, z(3, 4, 4)), "uint8 image"),
        (lambda z: ops.letterbox(z(4, 4, 3).byte(), 4, 4, 1, 0, False, z(3, 4, 4)), "inside"),
        (lambda z: ops.yolo_detect(z(1, 6, 9), False, 3, 0.5, 0.5, 9), "3 classes"),
    ],
)
def test_bad_arguments_are_refused_by_name(cpu_backend, call, message):
    with pytest.raises(RuntimeError, match=message):
        call(torch.zeros)


def test_a_device_without_kernels_is_refused_by_name(cpu_backend):
    boxes, scores = (tensor.to("meta") for tensor in clustered_boxes(5))
    with pytest.raises(RuntimeError, match="no nms kernel for META"):
        ops.nms(boxes, scores, 0.5)


def test_the_environment_can_force_the_instruction_set():
    code = "from tests.core.ops.library import load; print(load().CurrentInstructionSet().decode())"
    environment = os.environ | {"BOXSERVE_SIMD": "sse2"}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment)
    assert output.split() == [b"sse2"]
