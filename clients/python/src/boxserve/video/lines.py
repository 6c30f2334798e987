"""A frame's tracks as text."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from .._detection import Detection
from .._tracks import Tracks


def json_line(found: Tracks) -> str:
    frame = {
        "frame_index": found.frame_index,
        "timestamp": round(found.timestamp or 0, 6),
        "image_width": found.image_width,
        "image_height": found.image_height,
        "skipped": found.skipped,
        "reconnected": found.reconnected,
        "source_reconnected": found.source_reconnected,
        "detections": [_fields(row) for row in found],
    }
    return json.dumps(frame) + "\n"


def mot_lines(found: Tracks) -> str:
    """MOTChallenge's rows: frame from 1, id, left, top, width, height, score, and no x, y or z."""
    return "".join(
        f"{found.frame_index + 1},{track_id},{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},"
        f"{score:.4f},-1,-1,-1\n"
        for track_id, (x1, y1, x2, y2), score in zip(
            found.track_ids.tolist(), found.boxes.tolist(), found.scores.tolist(), strict=True
        )
    )


def _fields(row: Detection) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "track_id": row.track_id,
        "label": row.label,
        "class_id": row.class_id,
        "score": round(row.score, 4),
        "box": _rounded(row.box),
    }
    if row.oriented_box:
        fields["oriented_box"] = _rounded(row.oriented_box)
    if row.keypoints:
        fields["keypoints"] = [_rounded(point) for point in row.keypoints]
    if row.mask:
        fields["mask"] = {**vars(row.mask), "runs": row.mask.runs.tolist()}
    return fields


def _rounded(values: Iterable[float]) -> list[float]:
    return [round(value, 3) for value in values]
