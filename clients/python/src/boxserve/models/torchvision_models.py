"""torchvision's detectors, scripted. They resize and normalise their input themselves."""

import json
from pathlib import Path
from typing import Any

import torch
from torchvision.models import get_model, get_model_weights

from boxserve.models import torchvision_weights
from boxserve.models.archive import Export
from boxserve.models.compare import compare
from boxserve.models.errors import ExportError

# These scale to 160 by an exact factor. torchvision works out the factor in single precision when
# scripted and in double when not, so other sizes may be resized one pixel apart.
_SHAPES = [(1, 128, 180), (2, 110, 80)]
# Keypoint R-CNN spends 7 GFLOP on each one.
_MOST_RCNN_DETECTIONS = 10


def _pretrained(name: str, weights: Any) -> Any:
    try:
        return get_model(name, weights=weights)
    except OSError as error:
        raise ExportError(
            f"could not download {weights.url} ({error}). Get it another way, and pass --weights"
        ) from error


def _unthresholded(model: Any, images: torch.Tensor) -> list[torch.Tensor]:
    """Runs small and with no score threshold, so that there is always something to compare."""
    getattr(model, "roi_heads", model).score_thresh = 0.0
    model.transform.min_size, model.transform.max_size = (160,), 256
    if hasattr(model, "rpn"):
        model.rpn.score_thresh, model.rpn._post_nms_top_n = 0.0, {"testing": 50}
        model.roi_heads.detections_per_img = _MOST_RCNN_DETECTIONS
    output = model(list(images))
    results = output[1] if isinstance(output, tuple) else output
    return [result[key].reshape(1, 1, -1) for result in results for key in sorted(result)]


def convert(
    name: str,
    *,
    weights: Path | None,
    labels: list[str] | None,
    trust: bool,
    size: int | None,
    trained_from: str | None = None,
) -> Export:
    published = get_model_weights(name).DEFAULT
    coco = published.meta["categories"]
    coco_keypoints = len(published.meta.get("keypoint_names", ()))
    if weights:
        saved = torchvision_weights.read(name, weights, trust=trust, trained_from=trained_from)
        model = torchvision_weights.rebuild(saved)
        original = torchvision_weights.as_torchvision_loads_it(saved)
        classes, keypoints = saved.class_count, saved.keypoint_count
    else:
        model = original = _pretrained(name, published)
        classes, keypoints = len(coco), coco_keypoints
    if labels is not None and len(labels) != classes:
        raise ExportError(
            f"it has {classes} classes, but --labels has {len(labels)} lines. "
            "Give one line for each class id from 0, the background included"
        )
    description: dict[str, object] = {"family": "torchvision"}
    if labels or (classes, keypoints) == (len(coco), coco_keypoints):
        description["labels"] = labels or coco

    transform = model.transform
    if size and transform.fixed_size:
        raise ExportError(f"its input is always {transform.fixed_size[0]} pixels; drop --size")
    if size:
        transform.max_size = round(size * transform.max_size / transform.min_size[-1])
        transform.min_size = (size,)

    return Export(
        torch.jit.script(model.eval().requires_grad_(False)),
        {"boxserve.json": json.dumps(description)},
        lambda exported: compare(
            lambda images: _unthresholded(original.eval(), images),
            lambda images: _unthresholded(exported, images),
            _SHAPES,
        ),
    )
