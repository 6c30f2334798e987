"""Small detectors whose outputs have the shapes of a YOLO's, but mean other things."""

import math
import warnings
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from tests.support.derived import Wrapped

STRIDES = (8, 16, 32)


def frozen(source: Path, path: Path) -> Path:
    """Freezing leaves none of the classes that a model was built from."""
    extras = {"config.txt": ""}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = torch.jit.freeze(torch.jit.load(source, _extra_files=extras).eval())
        model.save(str(path), _extra_files=extras)
    return path


def _cells(rows, columns):
    y, x = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
    return torch.stack((x, y), 2).view(1, -1, 2)


class OneAnchorHead(nn.Module):
    """YOLOX's output for three classes, under a name that does not give it away."""

    def __init__(self, decoded: bool):
        super().__init__()
        torch.manual_seed(0)
        self.decoded = decoded
        self.levels = nn.ModuleList(nn.Conv2d(3, 8, stride, stride) for stride in STRIDES)

    def forward(self, images):
        rows = []
        for stride, level in zip(STRIDES, self.levels, strict=True):
            dense = level(images / 32 - 4)
            shift, size, scores = dense.flatten(2).transpose(1, 2).split([2, 2, 4], 2)
            shift, size = shift.tanh(), size.tanh() + 1
            if self.decoded:
                shift, size = (shift + _cells(*dense.shape[2:])) * stride, size.exp() * stride
            rows.append(torch.cat([shift, size, (scores - 1.5).sigmoid()], 2))
        return torch.cat(rows, 1)


class _AnchorBased(nn.Module):
    def forward(self, images):
        rows = []
        for stride in STRIDES:
            dense = functional.avg_pool2d(images, stride)
            centres = (_cells(*dense.shape[2:]).repeat(1, 3, 1) + 0.5) * stride
            varying = dense.flatten(1)[..., None]
            rows.append(torch.cat([centres, (varying + 2).repeat(1, 1, 2) * stride, varying], 2))
        boxes = torch.cat(rows, 1)
        first = torch.arange(boxes.shape[1]).view(1, -1, 1) == 0
        objectness = torch.where(first, math.log(9), boxes[..., 4:] - 6).sigmoid()
        return torch.cat([boxes[..., :4], objectness, torch.full_like(objectness, 0.5)], 2)


def anchor_based(layer: str) -> nn.Module:
    """One class, one object with objectness 0.9, and a class score that was never trained."""
    return Wrapped(type(layer, (_AnchorBased,), {})(), lambda model, images: model(images))
