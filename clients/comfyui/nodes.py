"""The nodes.

A saved workflow holds inputs by name, widget values by position and outputs by position. So add
inputs only under "optional", and inputs and outputs only at the end.
"""

from __future__ import annotations

import dataclasses
import json
from typing import Any

import numpy as np
import torch

from . import masks, server
from .bundled import boxserve
from .impact import Detector

_MODELS = server.ModelList()

_TILINGS: dict[str, bool | boxserve.Tiling] = {
    "off": False,
    "auto": True,
    **{f"{side} px": boxserve.Tiling(side) for side in (320, 640, 1024, 1536)},
}
_TILING_INPUT = (list(_TILINGS), {"tooltip": "Also searches in tiles, which finds small faces."})


def _text_input(tooltip: str) -> tuple[str, dict[str, str]]:
    return "STRING", {"default": "", "tooltip": tooltip}


_SIZE_TOOLTIP = "The size that the model sees. Larger finds smaller faces; 0 is the model's own."
_OPTIONAL_INPUTS = {
    "tiling": _TILING_INPUT,
    "input_size": (
        "INT",
        {"default": 0, "min": 0, "max": 16384, "step": 32, "tooltip": _SIZE_TOOLTIP},
    ),
    "class_ids": _text_input("Class numbers to keep, between commas."),
    "label_min_scores": _text_input("Thresholds for some labels, as in person:0.5, car:0.3."),
    "agnostic_nms": ("BOOLEAN", {"default": False, "tooltip": "One box where classes overlap."}),
}


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _options(
    tiling: str = "off",
    input_size: int = 0,
    class_ids: str = "",
    label_min_scores: str = "",
    agnostic_nms: bool = False,
) -> boxserve.DetectOptions:
    """The optional inputs, as the client takes them."""
    try:
        ids = [int(item) for item in _items(class_ids)]
    except ValueError:
        raise ValueError(f"class_ids must be numbers such as 0, 2, not {class_ids!r}.") from None
    try:
        pairs = (item.rsplit(":", 1) for item in _items(label_min_scores))
        scores = {label.strip(): float(score) for label, score in pairs}
    except ValueError:
        message = f"label_min_scores must be like person:0.5, car:0.3, not {label_min_scores!r}."
        raise ValueError(message) from None
    return {
        "tiling": _TILINGS[tiling],
        "input_size": input_size or None,
        "class_ids": ids,
        "label_min_scores": scores,
        "agnostic_nms": agnostic_nms,
    }


class _Node:
    CATEGORY = "boxserve"
    FUNCTION = "run"

    @classmethod
    def VALIDATE_INPUTS(cls, model: str) -> bool:
        """Naming `model` stops ComfyUI checking it against a menu that may be empty or stale."""
        return True

    @classmethod
    def IS_CHANGED(cls, model: str | None = None, **_: Any) -> str | float:
        """ComfyUI keeps a node's outputs until this changes, as when the model is replaced."""
        return server.version_of(model)


def _model_input() -> tuple[list[str], dict[str, str]]:
    return _MODELS.get(), {"tooltip": "A model on the boxserve server. Press R to refresh."}


class DetectorProvider(_Node):
    DESCRIPTION = "Takes the place of UltralyticsDetectorProvider for Impact Pack's nodes."
    RETURN_TYPES = ("BBOX_DETECTOR", "SEGM_DETECTOR")
    OUTPUT_TOOLTIPS = ("Masks each box.", "Masks each outline. It needs a segmentation model.")

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"model": _model_input()}, "optional": _OPTIONAL_INPUTS}

    def run(self, model: str, **optional: Any) -> tuple[Detector, Detector]:
        described = server.describe(model)
        boxes = Detector(described, with_masks=False, options=_options(**optional))
        return boxes, dataclasses.replace(boxes, with_masks=True)


class Detect(_Node):
    DESCRIPTION = "Finds faces or objects in a batch of images. It needs no other node pack."
    RETURN_TYPES = ("MASK", "IMAGE", "MASK", "IMAGE", "STRING", "BOUNDING_BOX")
    RETURN_NAMES = ("masks", "crops", "crop_masks", "preview", "json", "bboxes")
    OUTPUT_IS_LIST = (False, True, True, False, False, False)
    OUTPUT_TOOLTIPS = (
        "One mask for each image: outlines from a segmentation model, else boxes.",
        "A list of every detection, cut out. If there is none, the nodes it feeds are skipped.",
        "The mask of each crop.",
        "The images with the detections drawn on them.",
        "For each image, its size and its boxes, scores, labels and keypoints.",
        "For each image, its boxes as ComfyUI's own nodes take them.",
    )

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        def number(kind: str, default: float, low: float, high: float, tooltip: str) -> Any:
            step = 1 if kind == "INT" else 0.01
            limits = {"default": default, "min": low, "max": high, "step": step}
            return kind, {**limits, "tooltip": tooltip}

        return {
            "required": {
                "image": ("IMAGE",),
                "model": _model_input(),
                "threshold": number("FLOAT", 0.5, 0, 1, "Keeps what scores above this."),
                "labels": _text_input("Labels to keep, between commas. Empty keeps all."),
                "max_detections": number("INT", 100, 1, 1000, "The most to keep in an image."),
                "dilation": number("INT", 0, 0, 512, "Grows masks by a square of this side."),
                "crop_margin": number("FLOAT", 0.25, 0, 10, "Around a crop, in sizes of its box."),
            },
            "optional": _OPTIONAL_INPUTS,
        }

    def run(
        self,
        image: torch.Tensor,
        model: str,
        threshold: float = 0.5,
        labels: str = "",
        max_detections: int = 100,
        dilation: int = 0,
        crop_margin: float = 0.25,
        **optional: Any,
    ) -> tuple[torch.Tensor, list[Any], list[Any], torch.Tensor, str, list[Any]]:
        described = server.describe(model)
        options = _options(**optional) | {
            "model": described.name,
            "min_score": threshold,
            "labels": _items(labels),
            "max_detections": max_detections,
            "with_masks": described.has_masks,
        }
        with server.connect() as client:
            results = client.detect_many(
                map(server.pixels_of, image),
                concurrency=4,
                **options,
            )

        crops, crop_masks = [], []
        for pixels, found in zip(image, results, strict=True):
            regions = found.crop_regions(crop_margin)
            for detection, (x1, y1, x2, y2) in zip(found, regions, strict=True):
                crops.append(pixels[None, y1:y2, x1:x2].clone())
                mask = masks.single(found, detection, dilation)
                crop_masks.append(torch.from_numpy(mask[None, y1:y2, x1:x2].copy()))
        return (
            torch.from_numpy(np.stack([masks.union(found, dilation) for found in results])),
            crops or _nothing(),
            crop_masks or _nothing(),
            torch.from_numpy(np.stack([np.asarray(found.draw()) for found in results])) / 255,
            json.dumps([_as_json(found) for found in results], ensure_ascii=False),
            [list(map(_as_bounding_box, found)) for found in results],
        )


def _nothing() -> list[Any]:
    """An empty list would crash the next node in ComfyUI; this makes it skip that node."""
    try:
        from comfy_execution.graph import ExecutionBlocker
    except ImportError:
        return []
    return [ExecutionBlocker(None)]


def _as_bounding_box(detection: boxserve.Detection) -> dict[str, Any]:
    x1, y1, x2, y2 = map(float, detection.box)
    place = {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1}
    return place | {"label": detection.label, "score": detection.score}


def _as_json(found: boxserve.Detections) -> dict[str, Any]:
    detections = [
        {
            "box": np.round(detection.box, 2).tolist(),
            "score": round(detection.score, 4),
            "class_id": detection.class_id,
            "label": detection.label,
            "keypoints": np.round(detection.keypoints, 2).tolist(),
        }
        | (
            {"oriented_box": np.round(turned, 4).tolist()}
            if (turned := detection.oriented_box)
            else {}
        )
        for detection in found
    ]
    return {"width": found.image_width, "height": found.image_height, "detections": detections}
