"""A very small detector with the signature and metadata of an Ultralytics export."""

import json
import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tests.support.pictures import picture

LABELS = ("person", "car", "dog")
_STRIDE = 16
_WIDTH = 16
_PROTOTYPES = 32


class _TinyYolo(nn.Module):
    def __init__(self, classes, keypoints, masks, oriented, slowness, attention):
        super().__init__()
        self.splits = [2, 2, classes, 3 * keypoints, _PROTOTYPES * masks]
        self.keypoints, self.slowness, self.attention = keypoints, slowness, attention
        self.oriented = oriented
        self.fixed_grid = self.fixed_batch = None
        self.bias = -2.5 - 0.6 * math.log(classes)
        # No biases, so that the letterbox's grey has no features and yields no detection.
        self.stem = nn.Conv2d(3, _WIDTH, 4, stride=4, bias=False)
        self.body = nn.Conv2d(_WIDTH, _WIDTH, 4, stride=4, bias=False)
        self.head = nn.Conv2d(_WIDTH, sum(self.splits), 3, padding=1, bias=False)
        self.prototypes = nn.Conv2d(_WIDTH, _PROTOTYPES, 1) if masks else None
        self.ballast = nn.Conv2d(_WIDTH, _WIDTH, 15, padding=7, bias=False) if slowness else None

    def dense(self, images):
        fine = functional.silu(self.stem(images - 114 / 255))
        for _ in range(self.slowness):
            fine = fine + self.ballast(fine).tanh() * (0.01 / self.slowness)
        coarse = (self.body(fine) * 20).tanh()
        if self.attention:
            tokens = coarse.flatten(2).transpose(1, 2).unsqueeze(1).contiguous()
            mixed = functional.scaled_dot_product_attention(tokens, tokens, tokens)
            coarse = coarse + 0.1 * mixed.squeeze(1).transpose(1, 2).reshape(coarse.shape)
        return fine, self.head(coarse)

    def forward(self, images):
        fine, dense = self.dense(images)
        rows, columns = self.fixed_grid or dense.shape[2:]
        y, x = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
        anchors = (torch.stack((x, y)).reshape(1, 2, -1).type_as(dense) + 0.5) * _STRIDE
        dense = dense.reshape(self.fixed_batch or dense.shape[0], sum(self.splits), -1)
        shift, size, logits, points, coefficients = dense.split(self.splits, 1)
        centres = anchors + shift.tanh() * _STRIDE
        scores = (1.5 * logits + self.bias).sigmoid()
        parts = [centres, (1 + 3 * size.sigmoid()) * _STRIDE, scores]
        for index in range(self.keypoints):
            point = points[:, 3 * index : 3 * index + 3]
            parts += [centres + point[:, :2].tanh() * _STRIDE, point[:, 2:].sigmoid()]
        if self.oriented:
            parts.append(shift[:, :1] + size[:, 1:])
        if self.prototypes is None:
            return torch.cat(parts, 1)
        return torch.cat([*parts, coefficients], 1), self.prototypes(fine)


def tiny_yolo(
    path: Path,
    *,
    seed: int = 0,
    labels: Sequence[str] = LABELS,
    input_size: int | tuple[int, int] = 320,
    fixed_size: bool = False,
    fixed_batch: int | None = None,
    keypoints: int = 0,
    masks: bool = False,
    oriented: bool = False,
    slowness: int = 0,
    attention: bool = False,
    half: bool = False,
    config: bool = True,
) -> Path:
    """Writes a model whose output is [batch, 4 + classes + extras, anchors], and returns `path`.

    At the default size it finds dozens of things in any `picture()`, and nothing in plain grey.
    `input_size` is a side or (height, width). `fixed_size` and `fixed_batch` are really baked into
    the graph. Each unit of `slowness` adds half a GFLOP for a 320 x 240 picture. `attention` adds
    a scaled_dot_product_attention. Without `config` the file has no metadata.
    """
    height, width = (input_size, input_size) if isinstance(input_size, int) else input_size
    with torch.random.fork_rng(), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(seed)
        model = _TinyYolo(len(labels), keypoints, masks, oriented, slowness, attention).eval()
        model.requires_grad_(False)
        samples = torch.from_numpy(np.stack([picture(n, 128, 128) for n in range(4)]))
        _, dense = model.dense(samples.permute(0, 3, 1, 2) / 255)
        model.head.weight /= dense.square().mean((0, 2, 3)).sqrt().view(-1, 1, 1, 1)
        model.fixed_batch = fixed_batch
        model.fixed_grid = (height // _STRIDE, width // _STRIDE) if fixed_size else None
        example = torch.zeros(fixed_batch or 1, 3, height, width)
        if half:
            model, example = model.half(), example.half()
        traced = torch.jit.trace(model, example, check_trace=False)

        metadata = {
            "description": "A seeded test model",
            "stride": 32,
            "task": "segment" if masks else "pose" if keypoints else "detect",
            "batch": fixed_batch or 1,
            "imgsz": [height, width],
            "names": dict(enumerate(labels)),
            "args": {"batch": fixed_batch or 1, "dynamic": not fixed_size, "nms": False},
            "channels": 3,
            "end2end": False,
        }
        if oriented:
            metadata["task"] = "obb"
        if keypoints:
            metadata["kpt_shape"] = [keypoints, 3]
        path.parent.mkdir(parents=True, exist_ok=True)
        traced.save(str(path), _extra_files={"config.txt": json.dumps(metadata)} if config else {})
    return path
