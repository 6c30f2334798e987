"""Turns a decoded frame as its player would."""

from __future__ import annotations

import contextlib
import struct
from typing import Any

from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from .._images import Raw

_PHONE_CODECS = ("h264", "hevc", "av1", "vp9")
_QUARTER_TURNS = (
    None,
    Image.Transpose.ROTATE_90,
    Image.Transpose.ROTATE_180,
    Image.Transpose.ROTATE_270,
)
# By the signs of the display matrix's upper left 2 x 2.
_TURNS = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


def upright_pixels(frame: Any, codec: str, converter: VideoReformatter) -> Raw:
    """RGB, after the rotation or mirroring that a phone notes beside its frames."""
    pixels = converter.reformat(frame, format="rgb24").to_ndarray()
    turn = _turn_of(frame, codec)
    if turn is None:
        return Raw(pixels.tobytes(), frame.width, frame.height, "rgb")
    turned = Image.fromarray(pixels).transpose(turn)
    return Raw(turned.tobytes(), turned.width, turned.height, "rgb")


def _turn_of(frame: Any, codec: str) -> Image.Transpose | None:
    # Only the matrix tells a mirroring. But PyAV frees the side data of some codecs twice, such as
    # a PNG's colour profile, and refuses a frame with a kind of it that it does not know.
    if codec in _PHONE_CODECS:
        with contextlib.suppress(ValueError):
            # Not frame.side_data, which before PyAV 19 keeps the frame until a garbage collection.
            side_data = SideDataContainer(frame)  # type: ignore[call-arg]
            matrix = side_data.get("DISPLAYMATRIX")
            return None if matrix is None else _turn_of_matrix(bytes(matrix))
    return _QUARTER_TURNS[round(frame.rotation / 90) % 4]


def _turn_of_matrix(matrix: bytes) -> Image.Transpose | None:
    a, b, _, c, d = struct.unpack_from("5i", matrix)
    longest = max(abs(a), abs(b), abs(c), abs(d), 1)
    a, b, c, d = (round(value / longest) for value in (a, b, c, d))
    return _TURNS.get((a, b, c, d))
