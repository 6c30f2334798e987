"""A detector that Impact Pack's nodes take as a BBOX_DETECTOR or a SEGM_DETECTOR."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from . import masks, server
from .bundled import boxserve

if TYPE_CHECKING:
    from numpy.typing import NDArray


class SEG(NamedTuple):
    """One element of Impact Pack's SEGS. Regions are x1, y1, x2, y2."""

    cropped_image: torch.Tensor
    cropped_mask: NDArray[np.float32]
    confidence: float
    crop_region: list[int]
    bbox: NDArray[np.float32]
    label: str
    control_net_wrapper: Any = None


@dataclass(frozen=True, eq=False)
class Detector:
    """Holds no connection, so ComfyUI may cache it across restarts of the server."""

    model: boxserve.Model
    with_masks: bool
    options: boxserve.DetectOptions

    def detect(
        self,
        image: torch.Tensor,
        threshold: float,
        dilation: int,
        crop_factor: float,
        drop_size: int = 1,
        detailer_hook: Any = None,
    ) -> Any:
        """Returns SEGS: ((height, width), [SEG, ...])."""
        found = self._find(image, threshold)
        width, height = found.image_width, found.image_height
        elements = []
        for box, detection in zip(found.boxes, found, strict=True):
            if min(box[2:] - box[:2]) <= max(drop_size, 1):
                continue
            left, right = _crop_span(box[0], box[2], crop_factor, width)
            top, bottom = _crop_span(box[1], box[3], crop_factor, height)
            region = [left, top, right, bottom]
            if detailer_hook is not None:
                region = detailer_hook.post_crop_region(width, height, box, region)
            rows, columns = slice(region[1], region[3]), slice(region[0], region[2])
            # A copy, or each face in a crowd would keep a mask of the whole image alive.
            mask = masks.single(found, detection, dilation)[rows, columns].copy()
            crop = image[:, rows, columns]
            elements.append(SEG(crop, mask, detection.score, region, box, detection.label))
        segs = (height, width), elements
        if hasattr(detailer_hook, "post_detection"):
            return detailer_hook.post_detection(segs)
        return segs

    def detect_combined(
        self, image: torch.Tensor, threshold: float, dilation: int
    ) -> torch.Tensor | None:
        """Returns one [H, W] mask of all that is found, or None if nothing is."""
        found = self._find(image, threshold)
        return torch.from_numpy(masks.union(found, dilation)) if len(found) else None

    def setAux(self, x: object) -> None:
        """FaceDetailer gives a prompt here, which only text-driven detectors use."""

    def _find(self, image: torch.Tensor, threshold: float) -> boxserve.Detections:
        if image.ndim != 4 or len(image) != 1:
            raise ValueError(
                f"A detector takes one image as [1, H, W, C], not {list(image.shape)}. "
                "Put an Image Batch to Image List node before it."
            )
        if self.with_masks and not self.model.has_masks:
            raise RuntimeError(
                f"The model {self.model.name} gives no masks, so the provider's SEGM_DETECTOR "
                "output cannot be used. Connect BBOX_DETECTOR, or choose a segmentation model."
            )
        options = self.options | {
            "model": self.model.name,
            "min_score": threshold,
            "with_masks": self.with_masks,
        }
        with server.connect() as client:
            return client.detect(server.pixels_of(image[0]), **options)


def _crop_span(start: float, end: float, factor: float, limit: int) -> tuple[int, int]:
    """Grows a span about its middle, and slides it back inside 0..limit."""
    length = float(end - start) * factor
    first = max(int((float(start + end) - length) / 2), 0)
    if first + length > limit:
        return max(int(limit - length), 0), limit
    return first, int(first + length)
