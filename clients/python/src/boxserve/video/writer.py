"""Writes a video, with the times and the sound of its source."""

from __future__ import annotations

import math
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter
from PIL import Image

from .sound import Sound
from .source import VideoSource

_TICK = Fraction(1, 90_000)
_BT709, _LIMITED_RANGE = 1, 1  # FFmpeg's numbers.


class VideoWriter:
    """Make it before the source is read. The file is not touched until the first frame."""

    def __init__(self, path: Path, source: VideoSource) -> None:
        suffix = path.suffix.lower()
        options = {"flush_packets": "1"}
        if source.is_camera and suffix in (".mp4", ".mov"):
            # A recording cannot be made again. In fragments, it plays even if we are killed.
            options |= {"movflags": "delay_moov+default_base_moof", "frag_duration": "1000000"}
        self._output: Any = av.open(str(path.absolute()), "w", container_options=options)
        if suffix == ".webm":
            codec, settings = "libvpx-vp9", {"crf": "30", "deadline": "realtime", "cpu-used": "7"}
        else:
            codec, settings = "libx264", {"crf": "20", "preset": "veryfast"}
        stream: Any = self._output.add_stream(codec, source.rate, settings)
        self._stream, context = stream, stream.codec_context
        stream.pix_fmt = "yuv420p"
        stream.time_base = context.time_base = _TICK
        context.colorspace, context.color_range = _BT709, _LIMITED_RANGE
        context.sample_aspect_ratio = source.pixel_aspect
        context.thread_type = "AUTO"
        self._sound = Sound(source, self._output) if source.sound is not None else None
        self._converter = VideoReformatter()
        self._interval = float(1 / source.rate)
        self._last_tick: int | None = None

    def write(self, image: Image.Image, seconds: float) -> None:
        pixels = np.asarray(image)
        if image.width % 2 or image.height % 2:  # Players need even sides.
            pixels = np.pad(pixels, ((0, image.height % 2), (0, image.width % 2), (0, 0)), "edge")
        if self._last_tick is None:
            self._stream.height, self._stream.width = pixels.shape[:2]
        frame = self._converter.reformat(
            av.VideoFrame.from_ndarray(pixels, format="rgb24"),
            self._stream.width,
            self._stream.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range="MPEG",
        )
        # Matroska counts in milliseconds, and two frames may not share one.
        earliest = 0 if self._last_tick is None else self._last_tick + 90
        tick = max(round(seconds / _TICK), earliest)
        frame.pts, frame.time_base = tick, _TICK
        self._mux(self._stream.encode(frame))
        self._last_tick = tick
        if self._sound:
            self._sound.write(seconds)

    def close(self, whole: bool) -> None:
        """Unless the source was read `whole`, the sound ends with the last frame."""
        with self._output:
            if self._last_tick is None:
                return
            self._mux(self._stream.encode(None))
            if self._sound:
                end = float(self._last_tick * _TICK) + self._interval
                self._sound.finish(math.inf if whole else end)

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            # Without it, a file ends before its last frame.
            packet.duration = round(self._interval / _TICK)
            self._output.mux(packet)
