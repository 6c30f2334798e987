"""Holds a device's answers to the CPU's.

Rounding can change which of two overlapping boxes survives, so a small share may go unmatched.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxserve import Detections, Mask


class Tolerance(NamedTuple):
    # Two boxes of one class match if they overlap this much, and their scores are this close.
    iou: float
    score: float
    matched_share: float
    mean_mask_iou: float


TOLERANCES = {
    "fp32": Tolerance(iou=0.99, score=0.002, matched_share=0.99, mean_mask_iou=0.99),
    "tf32": Tolerance(iou=0.95, score=0.02, matched_share=0.95, mean_mask_iou=0.97),
    "fp16": Tolerance(iou=0.95, score=0.02, matched_share=0.95, mean_mask_iou=0.97),
    "bf16": Tolerance(iou=0.85, score=0.08, matched_share=0.85, mean_mask_iou=0.9),
}
# The default for YOLO. A box that scores barely more may be missing from the other side.
MIN_SCORE = 0.25
CONFIDENT_SCORE = 0.5


def box_ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = first[:, None], second[None]
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(
        first[..., :2], second[..., :2]
    )
    shared = sides.clip(0).prod(-1)
    areas = [(boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second)]
    return shared / np.maximum(sum(areas) - shared, 1e-9)


def _mask_iou(first: Mask, second: Mask, image: Detections) -> float:
    canvases = np.zeros((2, image.image_height, image.image_width), bool)
    first.add_to(canvases[0])
    second.add_to(canvases[1])
    union = np.count_nonzero(canvases[0] | canvases[1])
    return np.count_nonzero(canvases[0] & canvases[1]) / union if union else 1.0


def _partners(side: Detections, other: Detections, tolerance: Tolerance) -> list[int | None]:
    """For each box, the index of the one that matches it on the other side."""
    ious = box_ious(side.boxes, other.boxes)
    matches = (
        (ious >= tolerance.iou)
        & (side.class_ids[:, None] == other.class_ids)
        & (np.abs(side.scores[:, None] - other.scores) <= tolerance.score)
    )
    return [int(row.argmax()) if row.any() else None for row in ious * matches]


def _require_same_image(side: Detections, other: Detections, index: int) -> None:
    """A share over all answers would hide one that is empty, or is another image's."""
    confident = side.boxes[side.scores >= CONFIDENT_SCORE]
    found = np.count_nonzero(box_ious(confident, other.boxes).max(1, initial=0) >= 0.5)
    assert 2 * found >= len(confident), (
        f"answer {index} has only {found} of {len(confident)} confident boxes in common"
    )


def compare(expected: Sequence[Detections], answers: Sequence[Detections], precision: str) -> dict:
    """`answers` go round `expected` any number of times. Returns figures, or fails."""
    tolerance = TOLERANCES[precision]
    matched, score_errors, mask_ious = [], [0.0], []
    for index, (wanted, answer) in enumerate(zip(itertools.cycle(expected), answers)):
        for side, other in [(wanted, answer), (answer, wanted)]:
            _require_same_image(side, other, index)
            counterparts = list(other)
            for found, partner in zip(side, _partners(side, other, tolerance), strict=True):
                if partner is not None:
                    score_errors.append(abs(found.score - counterparts[partner].score))
                if partner is not None and side is wanted and found.mask:
                    mask_ious.append(_mask_iou(found.mask, counterparts[partner].mask, wanted))
                if not found.score <= MIN_SCORE + tolerance.score:  # NaN counts too.
                    matched.append(partner is not None)

    assert matched, "there was no box to compare"
    figures = {
        "boxes": sum(map(len, answers)),
        "matched": round(float(np.mean(matched)), 3),
        "score_error": float(f"{max(score_errors):.1g}"),
    }
    if mask_ious:
        figures["mask_iou"] = round(float(np.mean(mask_ious)), 3)
        assert np.mean(mask_ious) >= tolerance.mean_mask_iou, (figures, tolerance)
    assert np.mean(matched) >= tolerance.matched_share, (figures, tolerance)
    return figures
