"""DETR checkpoints in the layout of the transformers library."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import DetrForObjectDetection, DetrImageProcessorPil
from transformers.utils import logging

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

        layers = [*self.detr.model.encoder.layers, *self.detr.model.decoder.layers]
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


def _description(config: Any, processor: Any, size: int | None) -> dict[str, object]:
    shortest, longest = processor.size.shortest_edge, processor.size.longest_edge
    if not (shortest and longest and processor.do_normalize):
        raise ExportError(
            "its preprocessor_config.json must normalise, and give shortest_edge and longest_edge"
        )
    if size:
        shortest, longest = size, round(size * longest / shortest)
    return {
        "family": "detr",
        "labels": [config.id2label.get(index, str(index)) for index in range(config.num_labels)],
        "min_size": shortest if processor.do_resize else 0,
        "max_size": longest,
        "mean": list(processor.image_mean),
        "std": list(processor.image_std),
    }


def convert(folder: Path, *, size: int | None) -> Export:
    logging.disable_progress_bar()
    model, loading = DetrForObjectDetection.from_pretrained(
        folder,
        local_files_only=True,
        use_safetensors=True,
        dtype=torch.float32,
        # Not for the backbone: transformers' own ResNet has no attention, and refuses the setting.
        attn_implementation={"": "sdpa"},
        output_loading_info=True,
    )
    if missing := sorted(loading["missing_keys"]):
        raise ExportError(f"its weights lack {missing[0]} and {len(missing) - 1} more")
    processor = DetrImageProcessorPil.from_pretrained(folder, local_files_only=True)
    description = _description(model.config, processor, size)
    with torch.no_grad():
        unpadded = _Unpadded(model.requires_grad_(False)).eval()
        module = torch.jit.trace(unpadded, probe(2, 160, 192), check_trace=False)

    def original(images: torch.Tensor) -> list[torch.Tensor]:
        output = model(images)
        return [output.logits.mT, output.pred_boxes.mT]

    return Export(
        module,
        {"boxserve.json": json.dumps(description)},
        lambda exported: compare(original, lambda x: [y.mT for y in exported(x)], _SHAPES),
    )
