"""Carries a source's sound into the video that is written."""

from __future__ import annotations

import collections
import contextlib
from fractions import Fraction
from typing import Any

import av

from .source import VideoSource

_RATE = 48_000
# What players expect in each kind of file. Anything else is encoded as the first.
_CODECS = {
    "mp4": ("aac", "mp3", "ac3", "eac3"),
    "mov": ("aac", "mp3", "ac3", "eac3", "alac", "pcm_s16le", "pcm_s24le"),
    "matroska": ("aac", "mp3", "ac3", "eac3", "opus", "vorbis", "flac", "pcm_s16le", "pcm_s24le"),
    "webm": ("opus", "vorbis"),
}
# Sound that is within this many samples of its time just follows on.
_JITTER = _RATE // 10


class Sound:
    """Copies the packets where it can. They come on the source's thread, and wait for `write`."""

    def __init__(self, source: VideoSource, output: Any) -> None:
        self._output = output
        self._waiting: collections.deque[tuple[Any, float]] = collections.deque()
        codecs = _CODECS[output.format.name]
        codec = source.sound.codec_context
        # AAC from a broadcast has its settings in each packet, and a camera's may change.
        self._copies = (
            codec.codec.canonical_name in codecs
            and (codec.name != "aac" or bool(codec.extradata))
            and not source.is_camera
        )
        if self._copies:
            self._stream = output.add_stream_from_template(source.sound)
        else:
            encoder = "libopus" if codecs[0] == "opus" else codecs[0]
            self._stream = output.add_stream(encoder, _RATE, layout="stereo")
        self._resamplers: dict[tuple[str, str, int], av.AudioResampler] = {}
        self._position: int | None = None  # The last packet's time, or the next sample's.
        source.on_sound = self._take

    def write(self, until: float) -> None:
        """Writes what has come, up to that many seconds."""
        while self._waiting and self._waiting[0][1] <= until:
            piece, seconds = self._waiting.popleft()
            if self._copies:
                self._copy(piece, seconds)
            else:
                self._encode(piece, seconds)

    def finish(self, until: float) -> None:
        self.write(until)
        if not self._copies:
            self._output.mux(self._stream.encode(None))

    def _take(self, packet: Any, offset: float) -> None:
        with contextlib.suppress(av.FFmpegError):  # Damaged sound leaves a gap.
            for piece in [packet] if self._copies else packet.decode():
                if piece.pts is not None:
                    self._waiting.append((piece, float(piece.pts * packet.time_base) + offset))

    def _copy(self, packet: Any, seconds: float) -> None:
        position = round(seconds / float(packet.time_base))
        if self._position is not None and position <= self._position:
            return
        packet.pts = packet.dts = self._position = position
        packet.stream = self._stream
        self._output.mux(packet)

    def _encode(self, frame: Any, seconds: float) -> None:
        due = max(0, round(seconds * _RATE))
        if self._position is None or due > self._position + _JITTER:
            self._position = due
        elif due < self._position - _JITTER:
            return
        kind = (frame.format.name, frame.layout.name, frame.sample_rate)
        if kind not in self._resamplers:
            self._resamplers[kind] = av.AudioResampler(self._stream.format, "stereo", _RATE)
        frame.pts = None
        for resampled in self._resamplers[kind].resample(frame):
            resampled.pts, resampled.time_base = self._position, Fraction(1, _RATE)
            self._position += resampled.samples
            self._output.mux(self._stream.encode(resampled))
