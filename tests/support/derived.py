"""Models made by wrapping a tiny YOLO, as people's export scripts and mistakes do."""

import json
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tests.support.pictures import picture
from tests.support.tiny import LABELS

CONFIG = {"imgsz": [320, 320], "stride": 32, "names": dict(enumerate(LABELS))}


class Wrapped(nn.Module):
    def __init__(self, inner, finish):
        super().__init__()
        self.inner, self.finish = inner, finish

    def forward(self, images):
        return self.finish(self.inner, images)


def trace(model: nn.Module, path: Path, batch: int = 1, side: int = 320, config=None) -> Path:
    """Without `config` the file has no metadata, as when it is traced by hand."""
    example = torch.from_numpy(np.stack([picture(n, side, side) for n in range(batch)]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        traced = torch.jit.trace(
            model, example.permute(0, 3, 1, 2).contiguous() / 255, check_trace=False, strict=False
        )
        traced.save(str(path), _extra_files={"config.txt": json.dumps(config)} if config else {})
    return path


def derive(base: Path, path: Path, finish, batch: int = 1, **config) -> Path:
    """Traces `finish(model, images)` around the base model, as exporters do."""
    wrapped = Wrapped(torch.jit.load(base), finish)
    return trace(wrapped, path, batch, config=CONFIG | {"batch": batch} | config)


def script_around(wrapper: type[nn.Module], base: Path, path: Path) -> Path:
    """Scripts `wrapper(model)`, so that its branches, loops and attributes stay in the file."""
    extras = {"config.txt": ""}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = torch.jit.load(base, _extra_files=extras)
        torch.jit.script(wrapper(model).eval()).save(str(path), _extra_files=extras)
    return path
