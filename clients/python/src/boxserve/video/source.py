"""Decodes a video into frames with their times, and stays with a camera that drops."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from fractions import Fraction
from typing import Any

import av
from av.video.reformatter import VideoReformatter

from .._errors import Error
from .._frames import FrameSource, Shot
from .._images import Raw
from .opening import origin_of, video_stream
from .upright import upright_pixels

_log = logging.getLogger("boxserve")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0
# These say how long they are, so one that ends sooner was cut short. Others' lengths are guesses.
_FORMATS_WITH_LENGTH = ("avi", "mov", "matroska")


class VideoSource(FrameSource):
    """A file or a camera, opened at once. With `live`, a file plays at its own pace.

    Attributes:
        frame_count: None if it is not known.
        sound: PyAV's audio stream or None, until `shots` has begun.
        on_sound: Gets each of that stream's packets, and the seconds to add to its time.
    """

    def __init__(self, source: str | os.PathLike[str] | int, live: bool | None = None) -> None:
        self._origin = origin_of(source)
        self._container = self._origin.open()
        stream = video_stream(self._container)
        kind = self._origin.kind
        duration = (self._container.duration or 0) / av.time_base
        self.is_camera = kind in ("webcam", "camera") or (kind == "url" and not duration)
        self.live = self.is_camera if live is None else live
        self.rate = _fraction(stream.guessed_rate or stream.average_rate or 25)
        self.pixel_aspect = _fraction(stream.sample_aspect_ratio or 1)
        self.frame_count = stream.frames or round(duration * self.rate) or None
        self.sound = _sound_stream(self._container)
        self.on_sound: Callable[[Any, float], None] | None = None
        self._codec = stream.codec_context.codec.canonical_name
        self._converter = VideoReformatter()
        self._converting = threading.Lock()
        self._last_time: float | None = None
        self._last_arrival = 0.0
        self._offset: float | None = None  # From the stream's times to ours.
        self._damage: list[float] = []  # The times of its first and last place.

    def shots(self, closed: threading.Event) -> Generator[Shot, None, None]:
        return self._camera_shots(closed) if self.is_camera else self._file_shots(closed)

    def _file_shots(self, closed: threading.Event) -> Generator[Shot, None, None]:
        self._offset = -(self._container.start_time or 0) / av.time_base
        started = time.monotonic()
        with self._closing_container():
            for frame, seconds in self._decode():
                if self.live and closed.wait(started + seconds - time.monotonic()):
                    return
                yield Shot(functools.partial(self._pixels, frame), seconds)
        name = self._origin.name
        if self._last_time is None:
            raise Error("DATA_LOSS", f"{name} is damaged: no frame of it can be decoded.")
        if self._damage:
            first, last = (f"{seconds:.1f} s" for seconds in self._damage)
            where = f"at {first}" if first == last else f"between {first} and {last}"
            raise Error(
                "DATA_LOSS",
                f"{name} is damaged or cut short {where}. Every frame that could be decoded was "
                "used; copy the file again for the rest.",
            )

    def _camera_shots(self, closed: threading.Event) -> Generator[Shot, None, None]:
        connection, pause = 0, _FIRST_PAUSE
        while True:
            with self._closing_container():
                for frame, seconds in self._decode():
                    pause = _FIRST_PAUSE
                    yield Shot(functools.partial(self._pixels, frame), seconds, connection)
            _log.warning("%s has dropped. Reconnecting.", self._origin.name)
            connection += 1
            self._offset = None
            while True:
                if closed.wait(pause):
                    return
                pause = min(2 * pause, _LONGEST_PAUSE)
                try:
                    self._container = self._origin.open()
                    break
                except Error as error:
                    _log.info("%s", error.message)

    @contextlib.contextmanager
    def _closing_container(self) -> Iterator[None]:
        with self._container:
            try:
                yield
            finally:
                # PyAV frees a decoder with the GIL held, and waits for its threads, which may need
                # the GIL to log. Flushing waits for them without it.
                video_stream(self._container).codec_context.flush_buffers()

    def _pixels(self, frame: Any) -> Raw:
        with self._converting:
            return upright_pixels(frame, self._codec, self._converter)

    def _decode(self) -> Iterator[tuple[Any, float]]:
        """Every frame that can be had from the open container. Damage is noted, and passed over."""
        video, sound = video_stream(self._container), _sound_stream(self._container)
        # Decoding several frames at once would hold each of a camera's back.
        video.thread_type = "SLICE" if self.is_camera else "AUTO"
        for packet in self._packets(video):
            if packet is not None and packet.stream.index != video.index:
                is_sound = sound is not None and packet.stream.index == sound.index
                if is_sound and self.on_sound and self._offset is not None:
                    self.on_sound(packet, self._offset)
                continue
            try:
                frames = video.codec_context.decode(packet)
            except av.FFmpegError:
                frames = []
                # A recording may begin between key frames.
                if self._last_time is not None:
                    self._note_damage()
            for frame in frames:
                seconds = self._time_of(frame, video)
                if frame.is_corrupt:
                    self._note_damage()
                yield frame, seconds

    def _packets(self, video: Any) -> Iterator[Any]:
        """Ends with None, which empties a decoder."""
        reached = 0.0
        try:
            for packet in self._container.demux():
                if packet.size == 0:
                    continue
                if packet.is_corrupt and packet.stream.index == video.index:
                    self._note_damage()
                if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                    reached = max(
                        reached, float((start + (packet.duration or 0)) * packet.time_base)
                    )
                yield packet
            whole = reached > self._declared_seconds(video) - max(0.25, float(2 / self.rate))
        except av.FFmpegError:
            whole = False
        yield None
        if not whole:
            self._note_damage()

    def _declared_seconds(self, video: Any) -> float:
        name = self._container.format.name.partition(",")[0]
        if name == "avi":  # FFmpeg shortens its duration to fit the file.
            return float(video.frames * video.time_base)
        return (self._container.duration or 0) / av.time_base if name in _FORMATS_WITH_LENGTH else 0

    def _time_of(self, frame: Any, video: Any) -> float:
        """Seconds from the start, which always advance, across a reconnection too."""
        last, interval = self._last_time, float(1 / self.rate)
        seconds = 0.0 if last is None else last + interval
        if frame.pts is not None:
            own = float(frame.pts * video.time_base)
            if self._offset is None:
                gap = 0.0 if last is None else time.monotonic() - self._last_arrival
                self._offset = seconds + gap - own
            elif own + self._offset < seconds - 1:  # Its clock was set back.
                self._offset = seconds - own
            seconds = own + self._offset
        if last is not None and seconds <= last:
            seconds = last + interval / 2
        self._last_time, self._last_arrival = seconds, time.monotonic()
        return seconds

    def _note_damage(self) -> None:
        now = self._last_time or 0.0
        self._damage = [self._damage[0] if self._damage else now, now]


def _sound_stream(container: Any) -> Any:
    return next((stream for stream in container.streams.audio if stream.codec_context), None)


def _fraction(value: Any) -> Fraction:
    return Fraction(value.numerator, value.denominator)
