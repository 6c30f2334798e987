"""Checkpoints of DETR and its descendants, in the layout of the transformers library."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL.Image import Resampling
from torch.overrides import TorchFunctionMode
from transformers.utils import logging

from boxserve.models.architectures import DETR_TYPES
from boxserve.models.archive import Export
from boxserve.models.compare import compare, probe
from boxserve.models.errors import ExportError

_SHAPES = [(1, 256, 320), (2, 211, 133), (3, 96, 171)]


class _Unpadded(torch.nn.Module):
    """DETR for images that fill their batch, whose attention therefore needs no mask.

    Without one, scaled_dot_product_attention can use its fastest kernels.
    """

    def __init__(self, detr: Any) -> None:
        super().__init__()
        self.detr = detr

    def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        def unmask(_: object, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            return args, {k: None if k.endswith("attention_mask") else v for k, v in kwargs.items()}

        dense = self.detr.config.model_type in ("detr", "conditional_detr")
        layers = [*self.detr.model.encoder.layers, *self.detr.model.decoder.layers] if dense else []
        hooks = [
            attention.register_forward_pre_hook(unmask, with_kwargs=True)
            for layer in layers
            for name, attention in layer.named_children()
            if name.endswith("_attn")
        ]
        try:
            output = self.detr(pixel_values)
        finally:
            for hook in hooks:
                hook.remove()
        return output.logits, output.pred_boxes


class _TracedSizes(TorchFunctionMode):
    """Deformable DETR makes a table of its feature maps' sizes, which a trace would bake in."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.as_tensor and _is_table_of_tensors(args[0]):
            return torch.stack([torch.stack(list(row)) for row in args[0]]).to(**(kwargs or {}))
        return func(*args, **(kwargs or {}))


def _is_table_of_tensors(rows: object) -> bool:
    return isinstance(rows, list) and all(
        isinstance(row, tuple) and all(map(torch.is_tensor, row)) for row in rows or [None]
    )


def _sizing(processor: Any, size: int | None) -> dict[str, Any]:
    own = processor.size
    if processor.resample != Resampling.BILINEAR or (processor.do_pad and processor.pad_size):
        raise ExportError("its preprocessor_config.json must resize bilinearly, with no pad_size")
    if own.height and own.width and processor.do_resize:
        factor = size / max(own.height, own.width) if size else 1
        sides = [round(side * factor) for side in (own.height, own.width)]
        return {"resize": "stretch", "input_size": sides}
    if not (own.shortest_edge and own.longest_edge):
        raise ExportError(
            "its preprocessor_config.json must resize to a height and a width, or give "
            "shortest_edge and longest_edge"
        )
    shortest = size or own.shortest_edge
    return {
        "resize": "shortest_edge",
        "min_size": shortest if processor.do_resize else 0,
        "max_size": round(shortest * own.longest_edge / own.shortest_edge),
    }


def _description(config: Any, processor: Any, size: int | None) -> dict[str, Any]:
    if not getattr(config, "use_focal_loss", True):
        raise ExportError("it was trained with use_focal_loss off, which is not served")
    return {
        "family": "detr",
        "labels": [config.id2label.get(index, str(index)) for index in range(config.num_labels)],
        "scoring": DETR_TYPES[config.model_type].scoring,
        **_sizing(processor, size),
        "scale": processor.rescale_factor if processor.do_rescale else 1,
        "mean": list(processor.image_mean) if processor.do_normalize else [0, 0, 0],
        "std": list(processor.image_std) if processor.do_normalize else [1, 1, 1],
    }


def _comparable(logits: torch.Tensor, boxes: torch.Tensor) -> list[torch.Tensor]:
    # Rounding can reorder queries that the model selects by their scores.
    return [output.mT.sort().values for output in (logits, boxes)]


def convert(folder: Path, *, size: int | None) -> Export:
    logging.disable_progress_bar()
    model, loading = transformers.AutoModelForObjectDetection.from_pretrained(
        folder,
        local_files_only=True,
        trust_remote_code=False,
        use_safetensors=True,
        dtype=torch.float32,
        # Not for the backbone: transformers' own ResNet has no attention, and refuses the setting.
        attn_implementation={"": "sdpa"},
        output_loading_info=True,
    )
    if missing := sorted(loading["missing_keys"]):
        raise ExportError(f"its weights lack {missing[0]} and {len(missing) - 1} more")
    processor_class = getattr(transformers, DETR_TYPES[model.config.model_type].processor)
    processor = processor_class.from_pretrained(folder, local_files_only=True)
    description = _description(model.config, processor, size)
    fixed = description.get("input_size")
    with torch.no_grad(), _TracedSizes():
        unpadded = _Unpadded(model.requires_grad_(False)).eval()
        module = torch.jit.trace(unpadded, probe(2, *(fixed or (160, 192))), check_trace=False)

    def original(images: torch.Tensor) -> list[torch.Tensor]:
        output = model(images)
        return _comparable(output.logits, output.pred_boxes)

    shapes = [(batch, fixed[0], fixed[1]) for batch in (1, 3)] if fixed else _SHAPES
    return Export(
        module,
        {"boxserve.json": json.dumps(description)},
        lambda exported: compare(original, lambda x: _comparable(*exported(x)), shapes),
    )
