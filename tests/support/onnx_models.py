"""ONNX files for tests: Ultralytics' exports, a tiny one, and what ONNX Runtime makes of them."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch

from tests.support.cache import cached
from tests.support.models import checkpoint
from tests.support.pictures import picture
from tests.support.tiny import tiny_yolo


def ultralytics_onnx(name_or_checkpoint: str | Path, **export_args) -> Path:
    """What Ultralytics' own exporter writes. The file is shared: link or copy it, never edit it."""
    source = name_or_checkpoint
    if isinstance(source, str):
        source = checkpoint(source)

    def export(path):
        from ultralytics import YOLO

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            YOLO(shutil.copy(source, path.with_suffix(".pt"))).export(format="onnx", **export_args)

    return cached(f"{source.stem}.onnx", [source, sorted(export_args.items())], export)


def tiny_onnx(path: Path, *, opset: int = 17, fixed: bool = False, **options) -> Path:
    """`tiny_yolo` with the same options, as ONNX. Its batch and size are free unless `fixed`."""
    script = tiny_yolo(path.with_name(f".{path.stem}.ts"), **options)
    extras = {"config.txt": ""}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = torch.jit.load(script, _extra_files=extras)
        config = json.loads(extras["config.txt"])
        free = None if fixed else {"images": {0: "batch", 2: "height", 3: "width"}}
        example = (torch.zeros(1, 3, *config["imgsz"]),)
        torch.onnx.export(
            module,
            example,
            path,
            input_names=["images"],
            dynamic_axes=free,
            opset_version=opset,
            dynamo=False,
        )
    script.unlink()
    config["names"] = {int(number): name for number, name in config["names"].items()}
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {key: str(value) for key, value in config.items()})
    onnx.save(model, path)
    return path


def image_batch(seed: int, width: int, height: int) -> np.ndarray:
    return picture(seed, width, height).transpose(2, 0, 1)[None].astype(np.float32) / 255


def quantise_statically(source: Path, target: Path, feeds: list[dict], **options) -> Path:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        remaining = iter(feeds)

        def get_next(self):
            return next(self.remaining, None)

    quantization.quantize_static(source, target, Reader(), **options)
    return target


def run_on_onnxruntime(model: Path | onnx.ModelProto, feed: dict) -> list[np.ndarray]:
    """With no optimiser, whose integer kernels saturate on processors without VNNI."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options).run(None, feed)
