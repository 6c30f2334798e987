"""A model that really finds coloured squares on grey, and scenes of them."""

import json
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

SIDE = 32
WIDTH, HEIGHT = 320, 192
RED, GREEN, BLUE = (240, 0, 0), (0, 240, 0), (0, 0, 240)
_STRIDE = 16


class _Squares(torch.nn.Module):
    """Each anchor looks at a window that can hold a square, and scores that by its brightness."""

    def forward(self, images):
        brightest = images.amax(1, keepdim=True)
        coloured = ((brightest - images.amin(1, keepdim=True) - 0.05) * 50).clamp(1e-5, 1)
        x = torch.ones_like(coloured).cumsum(3) - 0.5
        y = torch.ones_like(coloured).cumsum(2) - 0.5
        planes = torch.cat([coloured, coloured * x, coloured * y, coloured * brightest], 1)
        sums = functional.avg_pool2d(planes, SIDE + _STRIDE, _STRIDE, _STRIDE, divisor_override=1)
        area, x, y, brightness = sums.flatten(2).split(1, 1)
        x, y, brightness = (each / area for each in (x, y, brightness))
        sides = torch.full_like(x, SIDE)
        score = (area / SIDE**2).clamp(max=1) ** 12 * brightness
        return torch.cat([x, y, sides, sides, score], 1)


def squares_model(path: Path, label: str = "person") -> Path:
    metadata = {
        "stride": 32,
        "task": "detect",
        "imgsz": [WIDTH, WIDTH],
        "names": {0: label},
        "args": {"dynamic": True, "nms": False},
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        traced = torch.jit.trace(_Squares(), torch.zeros(1, 3, WIDTH, WIDTH))
    traced.save(str(path), _extra_files={"config.txt": json.dumps(metadata)})
    return path


def scene(*squares, size=(WIDTH, HEIGHT)):
    """Each square is x, y and a colour, and is striped, so that a blur shows."""
    frame = np.full((size[1], size[0], 3), 110, np.uint8)
    stripes = np.where(np.arange(SIDE) // 2 % 2, 1.0, 0.7)[None, :, None]
    for x, y, colour in squares:
        frame[y : y + SIDE, x : x + SIDE] = stripes * colour
    return frame


def passing(count=30):
    """Red goes right along the top, and blue goes left along the bottom, 4 pixels a frame."""
    return [scene((20 + 4 * n, 20, RED), (260 - 4 * n, 120, BLUE)) for n in range(count)]


def ids_from_the_top(found):
    return found.track_ids[np.argsort(found.boxes[:, 1])].tolist()
