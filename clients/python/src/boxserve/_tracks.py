"""What was found in one frame of a video."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ._detection import Detection
from ._results import Detections

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tracks(Detections):
    """The detections in one frame, each with the id of its object.

    Attributes:
        track_ids: [N], from 1. One stream never gives an id to a second track.
        frame_index: The frame's place in its source, from 0. Skipped frames count.
        timestamp: When it was taken, in seconds. None if nothing said.
        skipped: How many frames just before it were dropped to keep a live stream current.
        reconnected: The server was lost just before it, and all tracks with it.
        source_reconnected: The camera dropped just before it, and came back.
        untracked: Detections that have no id: too weak, seen too briefly so far, or a second box
            on an object that has one. None in `untracked` and `missed` themselves.
        missed: Tracks that have no detection in this frame, where they are expected.
    """

    track_ids: NDArray[np.int64]
    frame_index: int = 0
    timestamp: float | None = None
    skipped: int = 0
    reconnected: bool = False
    source_reconnected: bool = False
    untracked: Tracks | None = None
    missed: Tracks | None = None

    def __iter__(self) -> Iterator[Detection]:
        for row, track_id in zip(super().__iter__(), self.track_ids.tolist(), strict=True):
            row.track_id = track_id
            yield row

    def __getitem__(self, selection: int | slice | Sequence[int] | NDArray[Any]) -> Tracks:
        """Those that a NumPy index selects, as in `found[found.track_ids == 7]`."""
        kept = super().__getitem__(selection)
        assert isinstance(kept, Tracks)
        return dataclasses.replace(kept, track_ids=np.atleast_1d(self.track_ids[selection]))

    def to_supervision(self) -> Any:
        """The same as a `supervision.Detections`, with the ids as its `tracker_id`."""
        converted = super().to_supervision()
        converted.tracker_id = self.track_ids
        return converted


def with_track_ids(found: Detections, track_ids: Sequence[int], **more: Any) -> Tracks:
    fields = {field.name: getattr(found, field.name) for field in dataclasses.fields(found)}
    return Tracks(**fields, track_ids=np.array(track_ids, np.int64), **more)
