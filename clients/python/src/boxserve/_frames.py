"""Turns whatever holds a video into frames with their times."""

from __future__ import annotations

import abc
import functools
import math
import numbers
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ._errors import Error, invalid
from ._images import Encoded, ImageLike, Raw, snapshot


class Frame(NamedTuple):
    """An image, and when it was taken, in seconds from any start."""

    image: ImageLike
    timestamp: float


@dataclass(frozen=True)
class Shot:
    """A frame as it was read. `image` does the work that a frame which is skipped never needs."""

    image: Callable[[], Encoded | Raw] | Error
    timestamp: float | None
    connection: int = 0  # How often its camera has dropped so far.


class FrameSource(abc.ABC):
    live: bool

    @abc.abstractmethod
    def shots(self, closed: threading.Event) -> Generator[Shot, None, None]:
        """Reads it once, and may block. It stops waiting once `closed` is set."""


VideoLike: TypeAlias = "Iterable[ImageLike | Frame] | str | os.PathLike[str] | int | FrameSource"


def open_source(source: VideoLike, live: bool | None, fps: float | None) -> FrameSource:
    """Blocks while a file or a camera is opened."""
    if fps is not None and not 0 < fps < math.inf:
        raise ValueError(f"fps must be above 0, not {fps}.")
    if isinstance(source, FrameSource):
        return source
    if isinstance(source, str | os.PathLike | int):
        if fps is not None:
            raise ValueError("fps goes with frames; a file or a camera has timestamps of its own.")
        try:
            from .video.source import VideoSource
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                "reading a video needs PyAV: pip install 'boxserve[video]'", name=error.name
            ) from error
        return VideoSource(source, live)
    # Iterating over one image would make a frame of each of its rows.
    one_image = isinstance(source, bytes | Frame) or (
        getattr(source, "ndim", 0) in (2, 3) and getattr(source, "shape", [0])[-1] <= 4
    )
    if one_image or not isinstance(source, Iterable):
        raise TypeError(
            "expected several frames, a video's path, a camera's address or a webcam's number, "
            f"not one {type(source).__name__}."
        )
    return _GivenFrames(source, bool(live), fps)


class _GivenFrames(FrameSource):
    def __init__(self, frames: Iterable[ImageLike | Frame], live: bool, fps: float | None) -> None:
        self._frames = frames
        self._fps = fps
        self.live = live

    def shots(self, closed: threading.Event) -> Generator[Shot, None, None]:
        started = time.monotonic()
        for index, frame in enumerate(self._frames):
            timestamp = time.monotonic() - started if self.live else None
            if self._fps:
                timestamp = index / self._fps
            try:
                image, timestamp = (
                    _checked(frame) if isinstance(frame, Frame) else (frame, timestamp)
                )
                # Copied now, since a camera may reuse its buffer.
                shot = Shot(functools.partial(_itself, snapshot(image)), timestamp)
            except Error as error:
                shot = Shot(error, None)
            yield shot


def _checked(frame: Frame) -> Frame:
    timestamp: object = frame.timestamp
    if not isinstance(timestamp, numbers.Real):
        raise invalid(f"a timestamp must be a number of seconds, not {timestamp!r}.")
    return Frame(frame.image, float(timestamp))


def _itself(image: Encoded | Raw) -> Encoded | Raw:
    return image
