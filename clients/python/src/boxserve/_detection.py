"""One detection, with its mask and its oriented box."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Mask:
    """A mask over a window of the image, as sent: runs of background and object."""

    x: int
    y: int
    width: int
    height: int
    runs: NDArray[np.uint32] = field(repr=False)

    def window(self) -> NDArray[np.bool_]:
        """The window's pixels, [height, width]."""
        is_object = np.arange(len(self.runs)) % 2 == 1
        return np.repeat(is_object, self.runs.astype(np.intp)).reshape(self.height, self.width)

    def add_to(self, canvas: NDArray[Any]) -> None:
        """Sets the object's pixels to 1 in an array of the image's size."""
        canvas[self.y : self.y + self.height, self.x : self.x + self.width][self.window()] = 1


def read_mask(x: int, y: int, width: int, height: int, runs: Iterable[int]) -> Mask:
    """The fields of a boxserve.v1.Mask, from either transport."""
    return Mask(x, y, width, height, np.fromiter(runs, np.uint32))


class OrientedBox(NamedTuple):
    """A rectangle turned about its centre by `angle` radians, clockwise on a screen."""

    center_x: float
    center_y: float
    width: float
    height: float
    angle: float

    def corners(self) -> list[tuple[float, float]]:
        """Clockwise, from the one that is at the top left when the angle is 0."""
        cosine, sine = math.cos(self.angle), math.sin(self.angle)
        x, y = self.width / 2, self.height / 2
        return [
            (self.center_x + dx * cosine - dy * sine, self.center_y + dx * sine + dy * cosine)
            for dx, dy in ((-x, -y), (x, -y), (x, y), (-x, y))
        ]


class _Row(NamedTuple):
    box: Sequence[float]
    score: float
    class_id: int
    label: str
    keypoints: Sequence[Sequence[float]]
    mask: Mask | None


class Detection(_Row):
    """One face or object. `box` is x1, y1, x2, y2, and each keypoint is x, y, score.

    It unpacks into six values, which programs rely on, so the rest are only attributes.
    """

    oriented_box: OrientedBox | None = None
    track_id: int = 0  # From 1 in a video; 0 is none.

    def with_oriented_box(self, box: Sequence[float] | None) -> Detection:
        """A copy that has this one: centre, size and angle."""
        copy = Detection(*self)
        copy.oriented_box = None if box is None else OrientedBox(*box)
        return copy

    def corners(self) -> list[tuple[float, float]]:
        """Those of the oriented box, or else of the box, clockwise."""
        if self.oriented_box:
            return self.oriented_box.corners()
        x1, y1, x2, y2 = self.box
        return [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]
