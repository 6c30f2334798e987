"""Ultralytics' ONNX exports give what Ultralytics finds in them on ONNX Runtime."""

import itertools
import os

import pytest

from tests.support import oracles
from tests.support.accuracy import coco_map
from tests.support.data import shared_data
from tests.support.onnx_models import ultralytics_onnx
from tests.support.parity import Agreement, distinct, seeded_photos, served, shared_photos
from tests.support.server import run_boxserve

BOUNDS = {"pixels": 0.5, "score": 0.002, "min_score": 0.25}
TASKS = {
    "yolov8n": "detect",
    "yolov8n-face": "pose",
    "yolov8n-seg": "segment",
    "yolo11n": "detect",
    "yolo26n": "detect",
}
STYLES = {
    "default": {},
    "dynamic": {"dynamic": True},
    "unsimplified": {"simplify": False, "imgsz": (384, 640)},
    "dynamic-unsimplified": {"dynamic": True, "simplify": False, "opset": 12},
    "opset-11": {"opset": 11},
    "opset-22": {"opset": 22},
    "half": {"quantize": 16},
    "nms": {"nms": True},
    "dynamic-nms": {"nms": True, "dynamic": True, "batch": 2},
    "end-to-end": {"nms": False, "dynamic": True},
}
# Each model and each style at least once. The whole table takes ten minutes.
COVERING = [
    ("yolov8n", "default"),
    ("yolov8n", "half"),
    ("yolov8n", "dynamic-nms"),
    ("yolov8n-face", "opset-11"),
    ("yolov8n-seg", "dynamic"),
    ("yolov8n-seg", "nms"),
    ("yolo11n", "dynamic-unsimplified"),
    ("yolo11n", "opset-22"),
    ("yolo26n", "unsimplified"),
    ("yolo26n", "end-to-end"),
]
EVERY_STYLE = "BOXSERVE_TEST_EVERY_STYLE" in os.environ


@pytest.mark.parametrize(
    ("name", "style"), list(itertools.product(TASKS, STYLES)) if EVERY_STYLE else COVERING
)
def test_a_trained_yolo_agrees_with_onnx_runtime(name, style, tmp_path):
    model = ultralytics_onnx(shared_data(f"models/{name}.pt"), **STYLES[style])
    photos = shared_photos("faces")[::2] if "face" in name else shared_photos("coco/images")[::6]
    masks = TASKS[name] == "segment"
    expected = oracles.ultralytics(model, TASKS[name], photos)
    actual = served(model, photos, tmp_path, with_masks=masks)

    agreement = Agreement(**BOUNDS, ignore_empty_masks=masks).check_all(photos, expected, actual)

    assert agreement.matched >= 25
    assert not masks or min(agreement.mask_ious) > 0.97
    assert ("keypoint" in agreement.worst) == (TASKS[name] == "pose")


def test_a_seeded_yolo_agrees_and_gets_every_fusion_and_batches(tmp_path):
    model = ultralytics_onnx("yolo11n", dynamic=True)
    photos = seeded_photos(tmp_path, (640, 480), (431, 703))
    expected = oracles.ultralytics(model, "detect", photos)

    Agreement(**BOUNDS).check_all(photos, expected, served(model, photos, tmp_path))

    assert min(map(distinct, expected)) >= 10
    model_folder = tmp_path / "models"
    (model_folder / "yolo11n.yaml").write_text("max_batch: 4\n")
    report = " ".join(run_boxserve("inspect", model_folder / model.name).stdout.split())
    assert "sparse YOLO head, fused attention, fused convolutions" in report
    assert "Batches of up to 4 give each image its own results" in report


# What ONNX Runtime 1.32 scores. It needs a minute for that, so it is asked only with every style.
@pytest.mark.parametrize(("name", "expected"), [("yolo11n_int8", 0.2952), ("yolo26n_int8", 0.4190)])
def test_a_users_int8_file_is_as_accurate_as_on_onnx_runtime(name, expected, tmp_path):
    model, photos = shared_data(f"onnx/{name}.onnx"), shared_photos("coco/images")
    if EVERY_STYLE:
        expected, _ = coco_map(photos, oracles.ultralytics(model, "detect", photos, min_score=0.01))

    actual, _ = coco_map(photos, served(model, photos, tmp_path, min_score=0.01))

    print(f"mAP50-95 {actual:.4f}, and {expected:.4f} on ONNX Runtime")
    assert actual == pytest.approx(expected, abs=0.01)
