"""Turns whatever holds an image into what the server takes."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from ._errors import invalid

if TYPE_CHECKING:
    import PIL.Image
    from numpy.typing import NDArray


class Tensor(Protocol):
    """A torch tensor, described so that we need not import torch."""

    def detach(self) -> Any: ...


ImageLike: TypeAlias = (
    "str | os.PathLike[str] | bytes | bytearray | memoryview"
    " | PIL.Image.Image | NDArray[Any] | Tensor"
)

_FORMATS = {1: "gray", 3: "rgb", 4: "rgba"}


@dataclass(frozen=True)
class Encoded:
    """The bytes of an image file, and where they were read from."""

    data: bytes = field(repr=False)
    path: Path | None = None


@dataclass(frozen=True)
class Raw:
    """Pixels of 8 bits a channel, in the format "gray", "rgb" or "rgba"."""

    data: bytes = field(repr=False)
    width: int
    height: int
    format: str


def snapshot(image: ImageLike) -> Encoded | Raw:
    """Copies an image, so that the caller may reuse its buffer at once."""
    if isinstance(image, str | os.PathLike):
        try:
            return Encoded(Path(image).read_bytes(), Path(image).absolute())
        except OSError as error:
            raise invalid(f"cannot read {os.fspath(image)!r}: {error.strerror}.") from error
    if isinstance(image, bytes | bytearray | memoryview):
        return Encoded(bytes(image))
    pixels = _to_bytes(_channels_last(_to_array(image)))
    height, width, channels = pixels.shape
    return Raw(pixels.tobytes(), width, height, _FORMATS[channels])


def pillow_pixels(image: PIL.Image.Image) -> NDArray[Any]:
    """The upright image as grey, RGB or RGBA bytes."""
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits, not scale them.
        return _to_bytes(np.asarray(image).clip(0, 65535).astype(np.uint16))
    if image.mode == "F":
        return _to_bytes(np.asarray(image))
    if "transparency" in image.info or image.mode in ("LA", "PA", "RGBA", "RGBa"):
        return np.asarray(image.convert("RGBA"))
    return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _to_array(image: Any) -> NDArray[Any]:
    if isinstance(image, np.ndarray):
        return image
    # Whoever holds a PIL image has imported PIL, and nobody else needs it.
    if (pillow := sys.modules.get("PIL.Image")) and isinstance(image, pillow.Image):
        try:
            return pillow_pixels(image)
        except (OSError, ValueError) as error:
            raise invalid(f"Pillow cannot load the image: {error}.") from error
    if hasattr(image, "detach"):
        tensor = image.detach().cpu()
        return np.asarray(tensor.float() if tensor.is_floating_point() else tensor)
    raise invalid(
        f"the image is a {type(image).__name__}; pass a path, the bytes of an image file, "
        "a PIL image, a NumPy array or a torch tensor. Several go to detect_many()."
    )


def _channels_last(array: NDArray[Any]) -> NDArray[Any]:
    shape = list(array.shape)
    if array.size == 0:
        raise invalid(f"the image is empty: its shape is {shape}.")
    if array.ndim == 4:
        if len(array) > 1:
            raise invalid(f"the shape {shape} is a batch of images; pass it to detect_many().")
        array = array[0]
    if array.ndim == 2:
        return array[:, :, None]
    if array.ndim == 3 and array.shape[2] in _FORMATS:
        return array
    if array.ndim == 3 and array.shape[0] in _FORMATS:
        return array.transpose(1, 2, 0)
    raise invalid(
        f"the image has the shape {shape}; expected [H, W], [H, W, C] or [C, H, W] "
        "with 1, 3 or 4 channels."
    )


def _to_bytes(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "u" and array.dtype.itemsize == 2:
        return np.asarray((array.astype(np.uint32) + 128) // 257, np.uint8)
    if array.dtype.kind != "f":
        raise invalid(f"the image holds {array.dtype}; expected uint8, uint16 or floats in 0..1.")
    # Filters overshoot 0..1 a little. Far beyond it, the values are 0..255 or normalised.
    low, high = array.min(), array.max()
    if not (low >= -0.5 and high <= 1.5):
        raise invalid(
            f"a float image must lie in 0..1, and this one spans {low:g}..{high:g}. "
            "Scale it, or convert it to uint8."
        )
    # Truncated in single precision, as ComfyUI does, so that its tensors give the same bytes here.
    return np.asarray((array.astype(np.float32, copy=False) * 255).clip(0, 255), np.uint8)
