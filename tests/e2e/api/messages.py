"""Requests of a chosen size."""

from boxserve.v1 import detection_pb2 as api

MIB = 1 << 20


def grey(size: int) -> api.DetectRequest:
    """Exactly `size` bytes of pixels."""
    image = api.RawImage(pixels=bytes(size), width=1024, height=size // 1024)
    image.format = api.PIXEL_FORMAT_GRAY
    return api.DetectRequest(raw_image=image)
