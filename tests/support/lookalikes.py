"""Small detectors whose outputs have the shapes of a YOLO's or a DETR's, but mean other things."""

import math
import warnings
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from tests.support.derived import Wrapped, trace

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
            shift, size, scores = dense.flatten(2).mT.split([2, 2, 4], 2)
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


@torch.no_grad()
def old_rtdetr(path: Path, classes: int) -> Path:
    """Ultralytics' RT-DETR as releases up to 8.4.60 wrote it: boxes, then each class's score."""
    from ultralytics.nn.modules.head import RTDETRDecoder

    torch.manual_seed(0)
    decoder = RTDETRDecoder(classes, (8, 8, 8), hd=32, nq=50, ndl=1, d_ffn=32).eval()
    levels = nn.ModuleList(nn.Conv2d(3, 8, stride, stride) for stride in STRIDES)

    def forward(parts, images):
        boxes, logits = parts["decoder"]([level(images) for level in parts["levels"]])[1][:2]
        return torch.cat([boxes[-1], logits[-1].sigmoid()], 2)

    names = {index: f"class{index}" for index in range(classes)}
    config = {"task": "detect", "stride": 32, "batch": 1, "imgsz": [320, 320], "names": names}
    parts = nn.ModuleDict({"decoder": decoder, "levels": levels})
    return trace(Wrapped(parts, forward), path, config=config)


@torch.no_grad()
def conditional_detr(path: Path) -> Path:
    """Three classes, scored by sigmoid. Its queries prefer the last, where DETR has "nothing"."""
    from transformers import ConditionalDetrConfig, ConditionalDetrForObjectDetection, ResNetConfig

    torch.manual_seed(0)
    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8, 8, 8, 8], depths=[1, 1, 1, 1])
    sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_queries": 30}
    config = ConditionalDetrConfig(
        backbone_config=backbone, num_labels=3, encoder_layers=1, decoder_layers=1, **sizes
    )
    model = ConditionalDetrForObjectDetection(config).eval()
    model.class_labels_classifier.bias.copy_(torch.tensor([-4.0, -4, -2]))

    def forward(model, images):
        output = model(images)
        return output.logits, output.pred_boxes

    return trace(Wrapped(model, forward), path)
