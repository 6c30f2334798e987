"""Turns detections into ComfyUI's masks."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .bundled import boxserve

if TYPE_CHECKING:
    from numpy.typing import NDArray


def paint(canvas: NDArray[np.float32], detection: boxserve.Detection, dilation: int) -> None:
    """Sets a detection's mask to 1, or its box if it has none, grown by a square of that side."""
    if detection.mask:
        left, top, shape = detection.mask.x, detection.mask.y, detection.mask.window()
    else:
        left, top, right, bottom = map(int, detection.box)
        shape = np.ones((bottom - top + 1, right - left + 1), bool)
        if detection.oriented_box:
            shape &= _inside(detection.oriented_box, left, top, shape.shape)
    if dilation > 1:
        shape = _grow_rows(_grow_rows(shape, dilation).T, dilation).T
        # As in OpenCV, an even side reaches one pixel further right and down than left and up.
        left, top = left - (dilation - 1) // 2, top - (dilation - 1) // 2
    shape = shape[max(-top, 0) :, max(-left, 0) :]
    window = canvas[max(top, 0) :, max(left, 0) :][: shape.shape[0], : shape.shape[1]]
    window[shape[: window.shape[0], : window.shape[1]]] = 1


def single(
    found: boxserve.Detections, detection: boxserve.Detection, dilation: int
) -> NDArray[np.float32]:
    """One detection's mask, of the image's size."""
    canvas = np.zeros((found.image_height, found.image_width), np.float32)
    paint(canvas, detection, dilation)
    return canvas


def union(found: boxserve.Detections, dilation: int) -> NDArray[np.float32]:
    """Every detection's mask in one, of the image's size."""
    canvas = np.zeros((found.image_height, found.image_width), np.float32)
    for detection in found:
        paint(canvas, detection, dilation)
    return canvas


def _inside(
    box: boxserve.OrientedBox, left: int, top: int, size: tuple[int, ...]
) -> NDArray[np.bool_]:
    """Which pixels of a window have their centres in the box."""
    x = np.arange(size[1]) + (left + 0.5 - box.center_x)
    y = np.arange(size[0])[:, None] + (top + 0.5 - box.center_y)
    cosine, sine = math.cos(box.angle), math.sin(box.angle)
    along, across = np.abs(x * cosine + y * sine), np.abs(y * cosine - x * sine)
    inside: NDArray[np.bool_] = (along <= box.width / 2) & (across <= box.height / 2)
    return inside


def _grow_rows(shape: NDArray[np.bool_], side: int) -> NDArray[np.bool_]:
    """Adds side - 1 rows; each row is the union of the `side` rows that end at it."""
    counts = np.pad(shape, ((side, side - 1), (0, 0))).cumsum(axis=0, dtype=np.int32)
    return counts[side:] > counts[:-side]
