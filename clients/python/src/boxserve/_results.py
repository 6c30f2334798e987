"""What was found in an image."""

from __future__ import annotations

import dataclasses
import functools
import io
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ._detection import Detection, Mask
from ._images import Encoded, ImageLike, Raw, snapshot
from ._records import Execution

if TYPE_CHECKING:
    import PIL.Image
    from numpy.typing import NDArray

_PREVIEW_SIDE = 1024


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """The N detections in one image, by falling score, in pixels of the upright image.

    Attributes:
        boxes: [N, 4] as x1, y1, x2, y2.
        scores: [N], 0 to 1.
        class_ids: [N], indexes into the model's labels.
        labels: N class names.
        keypoints: [N, K, 3] as x, y, score. K is 0 where there are none.
        truncated: A limit on their number, such as `max_detections`, cut the server's list.
        model_digest: The SHA-256 of the model file that answered.
        oriented_boxes: [N, 5] as centre x, centre y, width, height and clockwise radians, and then
            `boxes` are their hulls. None if the detections are upright; never for an empty result.
    """

    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int32]
    labels: list[str]
    keypoints: NDArray[np.float32]
    image_width: int
    image_height: int
    model: str
    request_id: str
    execution: Execution
    _masks: list[Mask] | None
    _source: Encoded | Raw | Path
    truncated: bool = False
    oriented_boxes: NDArray[np.float32] | None = None
    model_digest: str = ""

    @functools.cached_property
    def corners(self) -> NDArray[np.float32]:
        """[N, 4, 2]: the x, y of each oriented box's corners, or else each box's, clockwise."""
        return np.array([row.corners() for row in self], np.float32).reshape(len(self), 4, 2)

    @functools.cached_property
    def masks(self) -> NDArray[np.bool_] | None:
        """[N, H, W], or None unless the request had `with_masks=True`. Expanded on first use."""
        if self._masks is None:
            return None
        masks = np.zeros((len(self), self.image_height, self.image_width), bool)
        for mask, canvas in zip(self._masks, masks, strict=True):
            mask.add_to(canvas)
        return masks

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Detection]:
        columns: tuple[Sequence[Any], ...] = (
            self.boxes.tolist(),
            self.scores.tolist(),
            self.class_ids.tolist(),
            self.labels,
            self.keypoints.tolist(),
            [None] * len(self) if self._masks is None else self._masks,
        )
        rows = map(Detection._make, zip(*columns, strict=True))
        if self.oriented_boxes is None:
            return rows
        return map(Detection.with_oriented_box, rows, self.oriented_boxes.tolist())

    def __getitem__(self, selection: int | slice | Sequence[int] | NDArray[Any]) -> Detections:
        """Those that a NumPy index selects, as in `found[found.scores > 0.8]`."""
        kept = np.atleast_1d(np.arange(len(self))[selection])
        return dataclasses.replace(
            self,
            boxes=self.boxes[kept],
            scores=self.scores[kept],
            class_ids=self.class_ids[kept],
            labels=[self.labels[index] for index in kept],
            keypoints=self.keypoints[kept],
            oriented_boxes=None if self.oriented_boxes is None else self.oriented_boxes[kept],
            _masks=None if self._masks is None else [self._masks[index] for index in kept],
        )

    def __repr__(self) -> str:
        counts = ", ".join(f"{n} {label}" for label, n in Counter(self.labels).most_common())
        size = f"{self.image_width}x{self.image_height}"
        return f"<Detections by {self.model} in {size}: {counts or 'none'}>"

    def draw(self, image: ImageLike | None = None) -> PIL.Image.Image:
        """The image that was sent, or another of its size, with everything drawn on it."""
        from ._drawing import annotate

        return annotate(self._open(image), self)

    def crops(self, image: ImageLike | None = None, *, margin: float = 0) -> list[PIL.Image.Image]:
        """Each box cut out, after each of its edges has moved out by `margin` times its size."""
        opened = self._open(image)
        return [opened.crop(region) for region in self.crop_regions(margin)]

    def crop_regions(self, margin: float = 0) -> list[tuple[int, int, int, int]]:
        """The whole pixels that `crops` cuts out: x1, y1, x2, y2, never empty, ends excluded."""
        if not 0 <= margin < math.inf:
            raise ValueError(f"margin must be 0 or more, not {margin}.")

        def span(start: float, end: float, limit: int) -> tuple[int, int]:
            extra = (end - start) * margin
            first = min(max(math.floor(start - extra), 0), limit - 1)
            return first, max(min(math.ceil(end + extra), limit), first + 1)

        regions = []
        for x1, y1, x2, y2 in self.boxes.tolist():
            left, right = span(x1, x2, self.image_width)
            top, bottom = span(y1, y2, self.image_height)
            regions.append((left, top, right, bottom))
        return regions

    def to_supervision(self) -> Any:
        """The same as a `supervision.Detections`, with the labels under "class_name".

        Keypoints are where `supervision.KeyPoints.from_detections` looks for them.
        """
        import supervision

        data: dict[str, Any] = {"class_name": np.array(self.labels, dtype=str)}
        if self.oriented_boxes is not None and len(self):
            data["xyxyxyxy"] = self.corners  # Where its annotators look for oriented boxes.
        if self.keypoints.size:
            data["keypoints_xy"] = self.keypoints[..., :2]
            data["keypoints_confidence"] = self.keypoints[..., 2]
        return supervision.Detections(
            xyxy=self.boxes,
            mask=self.masks,
            confidence=self.scores,
            class_id=self.class_ids.astype(int),
            data=data,
        )

    def _repr_jpeg_(self) -> bytes:
        """The preview that Jupyter shows."""
        preview = self.draw()
        preview.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
        file = io.BytesIO()
        preview.save(file, "JPEG", quality=90)
        return file.getvalue()

    def _open(self, image: ImageLike | None) -> PIL.Image.Image:
        from ._drawing import open_rgb

        source = self._source if image is None else snapshot(image)
        opened = open_rgb(snapshot(source) if isinstance(source, Path) else source)
        if opened.size != (self.image_width, self.image_height):
            raise ValueError(
                f"the image is {opened.width}x{opened.height}, but the detections "
                f"are for one of {self.image_width}x{self.image_height}."
            )
        return opened


def gather(
    rows: Sequence[Detection], image: Encoded | Raw, with_masks: bool, **fields: Any
) -> Detections:
    """Turns a response's rows into columns."""
    keypoint_count = len(rows[0].keypoints) if rows else 0
    keypoints = np.array([row.keypoints for row in rows], np.float32)
    turned = [row.oriented_box for row in rows]
    return Detections(
        boxes=np.array([row.box for row in rows], np.float32).reshape(len(rows), 4),
        scores=np.array([row.score for row in rows], np.float32),
        class_ids=np.array([row.class_id for row in rows], np.int32),
        labels=[row.label for row in rows],
        keypoints=keypoints.reshape(len(rows), keypoint_count, 3),
        oriented_boxes=np.array(turned, np.float32).reshape(len(rows), 5) if all(turned) else None,
        _masks=[row.mask for row in rows if row.mask] if with_masks else None,
        # A file is read again if it is drawn, so that a folder's results do not hold the folder.
        _source=image.path if isinstance(image, Encoded) and image.path else image,
        **fields,
    )
