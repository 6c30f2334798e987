"""Ultralytics checkpoints, exported for any size and batch."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from ultralytics.engine.exporter import Exporter
from ultralytics.nn.modules import Detect, RTDETRDecoder
from ultralytics.nn.tasks import guess_model_task, torch_safe_load

from boxserve.models import untrusted
from boxserve.models.archive import Export
from boxserve.models.compare import as_list, compare
from boxserve.models.errors import ExportError

_TASKS = ("detect", "pose", "segment", "obb")


def _load(path: Path, trust: bool) -> tuple[Any, Any]:
    """The model, and the input size that it was trained at."""
    checkpoint = torch_safe_load(str(path))[0] if trust else untrusted.read(path)
    if not isinstance(checkpoint, dict):
        checkpoint = {"model": checkpoint}
    model = checkpoint.get("ema") or checkpoint.get("model")
    if not isinstance(model, torch.nn.Module):
        model = untrusted.build_network(model)
    for layer in model.modules():
        # Checkpoints from before PyTorch 1.11 lack it.
        if isinstance(layer, torch.nn.Upsample):
            vars(layer).setdefault("recompute_scale_factor", None)
    arguments = checkpoint.get("train_args")
    size = arguments.get("imgsz") if isinstance(arguments, dict) else None
    return model.float().eval(), size or 640


def _channels(model: Any) -> int:
    return int(model.yaml.get("channels", 3))


def _refuse_unless_servable(model: Any) -> None:
    head = model.model[-1]
    if model.task not in _TASKS:
        raise ExportError(f"its task is '{model.task}'; boxserve serves {', '.join(_TASKS)}")
    if not isinstance(head, (Detect, RTDETRDecoder)):
        raise ExportError(f"its head is {type(head).__name__}, not a YOLO's or RT-DETR's")
    if _channels(model) not in ((1, 3) if isinstance(head, Detect) else (3,)):
        raise ExportError(
            f"it takes {_channels(model)} channel(s), but boxserve sends RGB, or grey to a YOLO"
        )


def _comparable(outputs: Any, ranked: bool) -> list[torch.Tensor]:
    first, *rest = as_list(outputs)
    # A head with top-k built in may swap rows of near-equal score, but its scores keep their order.
    return [first[:, None, :, 4], first[:, :1].mT, *rest] if ranked else [first, *rest]


def convert(path: Path, *, trust: bool, size: int | None) -> Export:
    model, trained_size = _load(path, trust)
    is_detr = isinstance(model.model[-1], RTDETRDecoder)
    model.task = "detect" if is_detr else guess_model_task(model)
    _refuse_unless_servable(model)
    # The one-to-many head, where there is a choice: it lets each request set its own NMS.
    model.end2end = False
    # The exporter would record the author's paths.
    model.args = {"data": ""}

    extra_files = {"config.txt": b""}
    with tempfile.TemporaryDirectory() as scratch:
        # It writes beside what it takes to be the checkpoint.
        model.pt_path = str(Path(scratch) / "model.pt")
        options = {"format": "torchscript", "dynamic": True, "imgsz": size or trained_size}
        exporter = Exporter(overrides={**options, "device": "cpu", "mode": "export"})
        module = torch.jit.load(exporter(model=model), _extra_files=extra_files)

    height, width = exporter.imgsz
    stride, ranked = int(exporter.metadata["stride"]), exporter.metadata["end2end"]
    shapes = [(1, height, width), (2, 5 * stride, 7 * stride), (3, 9 * stride, 4 * stride)]
    if is_detr:
        # Its images are all stretched to one size.
        ranked, shapes = True, [(1, height, width), (2, height, width)]
    channels = _channels(model)
    return Export(
        module,
        {"config.txt": extra_files["config.txt"].decode()},
        lambda exported: compare(
            lambda images: _comparable(model(images[:, :channels])[0], ranked),
            lambda images: _comparable(exported(images[:, :channels]), ranked),
            shapes,
        ),
    )
