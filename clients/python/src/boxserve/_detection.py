"""One detection, and its mask."""

from __future__ import annotations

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


class Detection(NamedTuple):
    """One face or object. `box` is x1, y1, x2, y2, and each keypoint is x, y, score."""

    box: Sequence[float]
    score: float
    class_id: int
    label: str
    keypoints: Sequence[Sequence[float]]
    mask: Mask | None
