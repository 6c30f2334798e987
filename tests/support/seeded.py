"""Real architectures with seeded weights, adjusted until they detect things.

Freshly initialised detectors give every anchor the same score, far below any threshold, and two
empty results always agree.
"""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from tests.support.pictures import picture


def samples(count, width, height):
    arrays = np.stack([picture(100 + seed, width, height) for seed in range(count)])
    return torch.from_numpy(arrays).permute(0, 3, 1, 2).contiguous() / 255


def standardise(layer, deviation, mean=0.0):
    """Rescales a layer, when it next runs, so that its outputs have this deviation and mean."""

    def rescale(_, inputs, output):
        hook.remove()
        others = [axis for axis in range(output.ndim) if axis != 1]
        centre = output.mean(others, keepdim=True)
        gain = deviation / (output - centre).std()
        layer.weight *= gain
        layer.bias.copy_((layer.bias - centre.flatten()) * gain + mean)
        return layer(*inputs)

    hook = layer.register_forward_hook(rescale)


def measure_batch_norms(model):
    """Makes each batch norm adopt the statistics of the next batch, and damps it.

    At full gain a deep random network is chaotic: rounding errors grow at every layer.
    """
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train().momentum = 1.0
            module.weight.fill_(0.4)
            module.bias.fill_(0.4)


def enliven_yolo(model: nn.Module, images: torch.Tensor, mean_logit: float) -> None:
    head = model.eval().model[-1]
    measure_batch_norms(model)
    for prefix in ("", "one2one_"):
        for branch in getattr(head, f"{prefix}cv2", []):
            standardise(branch[-1], *((1.5, 0.0) if head.reg_max > 1 else (0.7, 3.0)))
        for branch in getattr(head, f"{prefix}cv3", []):
            standardise(branch[-1], 1.0, mean_logit)
    model(images)
    model.eval()


@torch.no_grad()
def write_yolo_checkpoint(path: Path, architecture: str) -> None:
    """Writes a checkpoint of an architecture such as "yolo11n", as Ultralytics' trainer would."""
    from ultralytics import YOLO

    torch.manual_seed(0)
    yolo = YOLO(f"{architecture}.yaml")
    enliven_yolo(yolo.model, samples(2, 640, 480), -5.5)
    yolo.save(path)


def torchvision_architecture(name: str, **options) -> nn.Module:
    from torchvision.models import get_model

    return get_model(name, weights=None, weights_backbone=None, **options).eval()


def _last_layer(block):
    return list(block.modules())[-1]


def _background_first(classes, lead, anchors=1):
    return torch.tensor([lead, *[0.0] * (classes - 1)]).repeat(anchors)


@torch.no_grad()
def write_torchvision_weights(path: Path, name: str, num_classes: int = 91, **options) -> None:
    """Writes the state dict of a detector such as "fcos_resnet50_fpn"."""
    torch.manual_seed(0)
    model = torchvision_architecture(name, num_classes=num_classes, **options)
    measure_batch_norms(model)
    if name.startswith("ssd"):
        for layer in map(_last_layer, model.head.regression_head.module_list):
            standardise(layer, 1.0)
        for layer in map(_last_layer, model.head.classification_head.module_list):
            anchors = layer.out_channels // num_classes
            standardise(layer, 1.5, _background_first(num_classes, 7.0, anchors))
    elif name.startswith("retinanet"):
        standardise(model.head.regression_head.bbox_reg, 0.2)
        standardise(model.head.classification_head.cls_logits, 1.0, -6.0)
    elif name.startswith("fcos"):
        standardise(model.head.regression_head.bbox_reg, 1.0, 4.0)
        standardise(model.head.regression_head.bbox_ctrness, 0.5, 1.0)
        standardise(model.head.classification_head.cls_logits, 1.0, -6.0)
    else:
        heads = model.roi_heads
        standardise(model.rpn.head.cls_logits, 1.0)
        standardise(model.rpn.head.bbox_pred, 0.3, 0.3)
        standardise(heads.box_predictor.bbox_pred, 1.0)
        standardise(heads.box_predictor.cls_score, 2.0, _background_first(num_classes, 6.0))
        if heads.has_mask():
            standardise(heads.mask_predictor.mask_fcn_logits, 3.0, 1.0)
    model(list(samples(3 if name.startswith("ssd") else 1, 480, 240)))
    torch.save(model.state_dict(), path)
