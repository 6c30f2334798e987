"""Small models with the traits that trouble devices."""

import json
import warnings
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tests.support.tiny import LABELS, tiny_yolo

# What `picky_yolo` throws on.
MAGENTA = np.broadcast_to(np.array([255, 0, 255], np.uint8), (160, 160, 3))


class _TinyDetr(nn.Module):
    """Twenty queries attend to the image's patches. Each is confident of some class."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 32, 16, stride=16)
        self.queries = nn.Parameter(2 * torch.randn(1, 2, 20, 16))
        self.boxes = nn.Linear(32, 4)
        self.classes = nn.Linear(32, len(LABELS) + 1)
        self.leads = nn.Parameter(4 * torch.eye(len(LABELS) + 1)[torch.arange(20) % len(LABELS)])

    def forward(self, pixel_values):
        tokens = self.patches(pixel_values).flatten(2).unflatten(1, (2, 16)).transpose(2, 3)
        queries = self.queries.expand(pixel_values.shape[0], -1, -1, -1)
        found = functional.scaled_dot_product_attention(queries, tokens, tokens)
        found = found.transpose(1, 2).flatten(2)
        boxes = (2 * self.boxes(found)).sigmoid() * 0.5 + torch.tensor([0.25, 0.25, 0, 0])
        return self.classes(found) + self.leads, boxes


def tiny_detr(path: Path) -> Path:
    with torch.random.fork_rng(), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        traced = torch.jit.trace(_TinyDetr().eval(), torch.zeros(1, 3, 128, 160))
        metadata = {"family": "detr", "labels": LABELS, "min_size": 128, "max_size": 192}
        traced.save(str(path), _extra_files={"boxserve.json": json.dumps(metadata)})
    return path


class _Picky(nn.Module):
    def __init__(self, yolo):
        super().__init__()
        self.yolo = yolo

    def forward(self, images):
        centres = images[:, :, images.size(2) // 2].mean(2)
        if bool((centres[:, 0] + centres[:, 2] - centres[:, 1] > 1.99).any()):
            raise ValueError("CUDA error: an illegal memory access was encountered, says the model")
        return self.yolo(images)


def picky_yolo(path: Path) -> Path:
    """Makes a YOLO raise on MAGENTA, in words that could pass for a device's."""
    extras = {"config.txt": ""}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yolo = torch.jit.load(path, _extra_files=extras)
        torch.jit.script(_Picky(yolo)).save(str(path), _extra_files=extras)
    return path


def baked_devices(path: Path, device: str) -> int:
    with zipfile.ZipFile(path) as archive:
        code = [archive.read(name) for name in archive.namelist() if name.endswith(".py")]
    return sum(text.count(f'torch.device("{device}")'.encode()) for text in code)


def as_if_traced_on_cuda(path: Path) -> Path:
    """Rewrites the devices that tracing baked into the code and the weights."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            if name.endswith(".py"):
                content = content.replace(b'device("cpu")', b'device("cuda:0")')
            elif name.endswith(".pkl"):
                content = content.replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0")
            archive.writestr(name, content)
    return path


class _DistributionYolo(nn.Module):
    """Takes a box's size as YOLOv8 does: a convolution averages a softmax over 16 bins."""

    def __init__(self, yolo):
        super().__init__()
        self.yolo = yolo
        self.logits = nn.Parameter(torch.randn(1, 16, 1, 1))
        self.average = nn.Conv2d(16, 1, 1, bias=False)
        self.average.weight.data = torch.arange(16.0).view(1, 16, 1, 1)

    def forward(self, images):
        head = self.yolo(images)
        bins = self.logits + 0 * head[:, None, 2:4]
        sizes = 5 * self.average(bins.softmax(1))[:, 0]
        return torch.cat([head[:, :2], sizes, head[:, 4:]], 1)


def distribution_yolo(path: Path) -> Path:
    extras = {"config.txt": ""}
    with torch.random.fork_rng(), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        yolo = torch.jit.load(tiny_yolo(path, input_size=160), _extra_files=extras)
        torch.jit.script(_DistributionYolo(yolo).eval()).save(str(path), _extra_files=extras)
    return path
