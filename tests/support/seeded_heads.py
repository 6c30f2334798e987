"""Detection heads on backbones of five layers, with seeded weights that detect things."""

from pathlib import Path

import torch
from torch import nn

from tests.support.seeded import enliven_yolo, samples, standardise

LABELS = ["ship", "car", "pool"]
SIDE = 192


@torch.no_grad()
def write_small_yolo(path: Path, head: str, channels: int = 3) -> None:
    """A checkpoint with one of Ultralytics' own heads: "Detect", "OBB" or "OBB26"."""
    from ultralytics.nn.tasks import DetectionModel, OBBModel

    torch.manual_seed(0)
    oriented = head.startswith("OBB")
    layout = {
        "nc": len(LABELS),
        "backbone": [[-1, 1, "Conv", [16, 3, 2]] for _ in range(5)],
        "head": [[[2, 3, 4], 1, head, ["nc", 1] if oriented else ["nc"]]],
        **({"end2end": True, "reg_max": 1} if head == "OBB26" else {}),
    }
    model = (OBBModel if oriented else DetectionModel)(layout, ch=channels, verbose=False)
    model.names = dict(enumerate(LABELS))
    for prefix in ("", "one2one_"):
        for angles in getattr(model.model[-1], f"{prefix}cv4", []):
            standardise(angles[-1], 1.0)
    enliven_yolo(model, samples(2, SIDE, SIDE)[:, :channels], -2.5)
    task = "obb" if oriented else "detect"
    torch.save({"model": model, "train_args": {"imgsz": SIDE, "task": task}}, path)


class SmallYunet(nn.Module):
    """YuNet's twelve outputs, for BGR from 0 to 255."""

    NAMES = tuple(
        f"{part}_{side}" for part in ("cls", "obj", "bbox", "kps") for side in (8, 16, 32)
    )

    @torch.no_grad()
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stages = nn.ModuleList(
            [nn.Conv2d(3, 8, 8, 8), nn.Conv2d(8, 8, 2, 2), nn.Conv2d(8, 8, 2, 2)]
        )
        self.parts = nn.ModuleList(
            nn.ModuleList(nn.Conv2d(8, width, 3, padding=1) for _ in self.stages)
            for width in (1, 1, 4, 10)
        )
        for stage in self.stages:
            standardise(stage, 1.0, 0.5)
        for part, spread in zip(self.parts, [(2, -1), (2, -1), (0.4, 0.8), (1, 0.5)], strict=True):
            for layer in part:
                standardise(layer, *spread)
        self(samples(2, SIDE, SIDE) * 255)

    def forward(self, images):
        maps = [images]
        for stage in self.stages:
            maps.append(stage(maps[-1]).relu())
        outputs = [
            layer(level).permute(0, 2, 3, 1).reshape(images.shape[0], -1, layer.out_channels)
            for part in self.parts
            for layer, level in zip(part, maps[1:], strict=True)
        ]
        return (*(scores.sigmoid() for scores in outputs[:6]), *outputs[6:])
