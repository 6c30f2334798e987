"""Draws detections with Pillow."""

from __future__ import annotations

import colorsys
import io
from collections.abc import Iterable
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from ._detection import Detection
from ._images import Encoded, Raw, pillow_pixels

_MASK_OPACITY = 100  # Of 255.
_VISIBLE_KEYPOINT_SCORE = 0.5

Color = tuple[int, int, int]


def open_rgb(image: Encoded | Raw) -> Image.Image:
    """A new, upright RGB image."""
    if isinstance(image, Raw):
        mode = "L" if image.format == "gray" else image.format.upper()
        opened = Image.frombytes(mode, (image.width, image.height), image.data)
    else:
        opened = Image.fromarray(pillow_pixels(Image.open(io.BytesIO(image.data))))
    return opened.convert("RGB")


def annotate(image: Image.Image, detections: Iterable[Detection]) -> Image.Image:
    """Draws on the image itself, and returns it."""
    weakest_first = list(detections)[::-1]
    for detection in weakest_first:
        if (mask := detection.mask) and mask.width and mask.height:
            opacity = Image.fromarray(mask.window().astype("uint8") * _MASK_OPACITY)
            window = (mask.x, mask.y, mask.x + mask.width, mask.y + mask.height)
            image.paste(_color(detection), window, opacity)

    pen = ImageDraw.Draw(image)
    stroke = max(1, round(max(image.size) / 400))
    font = _font(max(11, 6 * stroke))
    for detection in weakest_first:
        color = _color(detection)
        if detection.oriented_box:
            corners = detection.corners()
            pen.line(corners + corners[:2], fill=color, width=stroke, joint="curve")
        else:
            pen.rectangle(tuple(detection.box), outline=color, width=stroke)
        for x, y, score in detection.keypoints:
            if score >= _VISIBLE_KEYPOINT_SCORE:
                pen.ellipse((x - stroke, y - stroke, x + stroke, y + stroke), fill=color)

    # Last, so that no line crosses one.
    for detection in weakest_first:
        x1, y1 = min(detection.corners(), key=lambda corner: corner[::-1])
        caption = f"{detection.label} {detection.score:.2f}"
        if detection.track_id:
            caption = f"{detection.label} #{detection.track_id}"
        if not isinstance(font, ImageFont.FreeTypeFont):  # The bitmap font has only Latin-1.
            caption = caption.encode("latin-1", "replace").decode("latin-1")
        _, _, text_width, text_height = pen.textbbox((0, 0), caption, font)
        width, height = text_width + 2 * stroke, text_height + stroke
        left, top = max(0, min(x1, image.width - width)), max(0, y1 - height)
        pen.rectangle((left, top, left + width, top + height), fill=_color(detection))
        pen.text((left + stroke, top), caption, fill="black", font=font)
    return image


def _color(detection: Detection) -> Color:
    # Steps of the golden ratio keep the hues of neighbouring tracks or classes far apart.
    number = detection.track_id or detection.class_id
    red, green, blue = colorsys.hsv_to_rgb((0.3 + number * 0.618034) % 1, 0.65, 1)
    return round(red * 255), round(green * 255), round(blue * 255)


def _font(size: int) -> Any:
    try:
        return ImageFont.load_default(size)
    except (TypeError, ImportError):  # Before Pillow 10.1, or without FreeType, it has one size.
        return ImageFont.load_default()
