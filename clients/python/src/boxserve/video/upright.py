"""Turns a decoded frame as its player would."""

from __future__ import annotations

import struct
from typing import Any

from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from .._images import Raw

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


def upright_pixels(frame: Any, converter: VideoReformatter) -> Raw:
    """RGB, after the rotation or mirroring that a phone notes beside its frames."""
    pixels = converter.reformat(frame, format="rgb24").to_ndarray()
    turn = _turn_of(frame)
    if turn is None:
        return Raw(pixels.tobytes(), frame.width, frame.height, "rgb")
    turned = Image.fromarray(pixels).transpose(turn)
    return Raw(turned.tobytes(), turned.width, turned.height, "rgb")


def _turn_of(frame: Any) -> Image.Transpose | None:
    # Not frame.side_data, which refers back to the frame, and so keeps it until a collection.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")
    if matrix is None:
        return None
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    longest = max(abs(a), abs(b), abs(c), abs(d), 1)
    a, b, c, d = (round(value / longest) for value in (a, b, c, d))
    return _TURNS.get((a, b, c, d))
