"""Hides what is found in a video."""

from __future__ import annotations

import math
from collections.abc import Sequence

from PIL import Image

from .._tracks import Tracks

# How far beyond a box the blur goes, as a share of its size. An expected box is less sure.
_MARGIN, _MISSED_MARGIN = 0.15, 0.3
# All that is left of a region is this many colours along its shorter side.
_CELLS = 4


class Blur:
    """Follows one video. It hides a new object at once, and a tracked one while it is missed."""

    def __init__(self) -> None:
        self._last_seen: dict[int, Sequence[float]] = {}

    def apply(self, found: Tracks) -> Image.Image:
        assert found.untracked is not None and found.missed is not None
        last_seen = {row.track_id: row.box for row in found}
        regions = [(row.box, _MARGIN) for row in (*found, *found.untracked)]
        for row in found.missed:
            # It may have gone on as expected, or stopped, or anything between.
            was = last_seen[row.track_id] = self._last_seen.get(row.track_id, row.box)
            regions.append((_around_both(was, row.box), _MISSED_MARGIN))
        self._last_seen = last_seen

        image = found._open(None)
        for box, margin in regions:
            _hide(image, box, margin)
        return image


def _around_both(a: Sequence[float], b: Sequence[float]) -> Sequence[float]:
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


def _hide(image: Image.Image, box: Sequence[float], margin: float) -> None:
    x1, y1, x2, y2 = box
    across, down = (x2 - x1) * margin, (y2 - y1) * margin
    left, top = max(math.floor(x1 - across), 0), max(math.floor(y1 - down), 0)
    right, bottom = (
        min(math.ceil(x2 + across), image.width),
        min(math.ceil(y2 + down), image.height),
    )
    width, height = right - left, bottom - top
    if width <= 0 or height <= 0:
        return
    # Shrinking throws the detail away, where a Gaussian blur can be undone in part.
    cell = max(min(width, height) / _CELLS, 4)
    cells = (math.ceil(width / cell), math.ceil(height / cell))
    colors = image.resize(cells, Image.Resampling.BOX, (left, top, right, bottom))
    image.paste(colors.resize((width, height), Image.Resampling.BILINEAR), (left, top))
