"""Opens a file, a webcam or a camera's address with PyAV, or says why it cannot."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import av
from av.stream import Disposition

from .._errors import Error, invalid

# A camera that is silent for this many seconds has dropped.
_NETWORK_TIMEOUT = 10.0
_LIVE_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "srt", "udp", "rtp")
# Python 3.10 and 3.11 get a PyAV before 19, which refuses a file whose title is not UTF-8.
_LENIENT_TAGS: dict[str, Any] = (
    {} if int(av.__version__.split(".")[0]) >= 19 else {"metadata_errors": "ignore"}
)


@dataclass(frozen=True)
class Origin:
    """Where a video comes from. `name` is fit to print: it has no password."""

    name: str
    target: str = field(repr=False)
    kind: str  # "file", "webcam", "camera", or "url" for an address that may be either.

    def open(self) -> Any:
        """A container that has a video stream. Raises Error."""
        try:
            if self.kind == "file":
                Path(self.target).stat()  # Or FFmpeg would take a % in the name for a pattern.
            container = av.open(self.target, **_LENIENT_TAGS, **self._arguments())
        except (OSError, ValueError, av.FFmpegError) as error:
            raise self._explained(error) from None  # Its own text has the password.
        # FFmpeg would play a text file, as a terminal shows it.
        if video_stream(container) is None or container.format.name == "tty":
            container.close()
            raise invalid(f"{self.name} has no video that can be decoded.")
        return container

    def _arguments(self) -> dict[str, Any]:
        if self.kind == "file":
            return {}
        if self.kind == "webcam":
            driver = {"darwin": "avfoundation", "win32": "dshow"}.get(sys.platform, "v4l2")
            return {"format": driver, "options": {"framerate": "30"}}
        # Over UDP, lost packets smear frames. FFmpeg's own five seconds of probing would be delay.
        options = {"rtsp_transport": "tcp", "analyzeduration": "1000000"}
        return {"timeout": _NETWORK_TIMEOUT, "options": options if self.kind == "camera" else {}}

    def _explained(self, error: Exception) -> Error:
        reason = str(getattr(error, "strerror", None) or type(error).__name__)
        if isinstance(error, av.ExitError):
            reason = f"no answer within {_NETWORK_TIMEOUT:g} s"
        if self.kind == "file" and isinstance(error, av.InvalidDataError | av.EOFError):
            return invalid(
                f"{self.name} is not a video, or is too damaged to open. An MP4 whose recording "
                "was cut short has no index."
            )
        if self.kind == "file":
            return invalid(f"cannot read {self.name}: {reason}.")
        if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
            return Error(
                "UNAUTHENTICATED",
                f"{self.name} refused the login. Write it as SCHEME://USER:PASSWORD@HOST/PATH, "
                "with any special character percent-encoded.",
            )
        advice = "that no other program has it" if self.kind == "webcam" else "its address"
        return Error(
            "UNAVAILABLE", f"cannot open {self.name}: {reason}. Check that it is on, and {advice}."
        )


def origin_of(source: str | os.PathLike[str] | int) -> Origin:
    text = str(source) if isinstance(source, int) else os.fspath(source)
    if isinstance(source, str) and (address := re.match(r"([a-zA-Z][\w+.-]+)://", text)):
        # Some cameras take their login in the query.
        name = re.sub(r"(?<=://).*@", "", text).partition("?")[0]
        scheme = address[1].lower()
        target = scheme + text[len(scheme) :]
        return Origin(name, target, "camera" if scheme in _LIVE_SCHEMES else "url")
    if isinstance(source, int) or (text.isdecimal() and not Path(text).exists()):
        if sys.platform == "win32":
            raise invalid("on Windows a webcam goes by its name, as in 'video=Integrated Camera'.")
        device = text if sys.platform == "darwin" else f"/dev/video{text}"
        return Origin(f"webcam {text}", device, "webcam")
    if text.startswith("video=" if sys.platform == "win32" else ("/dev/video", "/dev/v4l/")):
        return Origin(text, text, "webcam")
    # Absolute, so that FFmpeg takes no part of the name for a protocol.
    return Origin(text, str(Path(text).absolute()), "file")


def video_stream(container: Any) -> Any:
    """The first that is not a cover picture, or None."""
    for stream in container.streams.video:
        if stream.codec_context and not stream.disposition & Disposition.attached_pic:
            return stream
    return None
