"""Small DETRs of each line, from their own libraries, with seeded weights that detect things."""

from pathlib import Path

import torch
from torch import nn

from tests.support.seeded import measure_batch_norms, samples

LABELS = ["ant", "bee", "cat", "dog", "eel"]
QUERIES = 40
SIDE = 192

_SIZES = {
    "d_model": 32,
    "decoder_layers": 2,
    "decoder_ffn_dim": 32,
    "num_queries": QUERIES,
    "id2label": dict(enumerate(LABELS)),
}
_STAGES = {"depths": [1] * 4, "hidden_sizes": [8, 16, 16, 16], "embedding_size": 8}
_LAST_THREE = {"out_indices": [2, 3, 4]}


def _architecture(kind: str):
    import transformers as hf

    if kind == "rf_detr":
        backbone = hf.RfDetrDinov2Config(
            hidden_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
            patch_size=16,
            image_size=SIDE,
            num_windows=2,
            out_indices=[1, 2],
        )
        config = hf.RfDetrConfig(
            backbone_config=backbone, group_detr=1, decoder_cross_attention_heads=4, **_SIZES
        )
        return config, hf.RfDetrImageProcessor(size={"height": SIDE, "width": SIDE})
    sizes = _SIZES | {"encoder_layers": 1, "encoder_ffn_dim": 32}
    if kind in ("conditional_detr", "deformable_detr"):
        backbone = hf.ResNetConfig(**_STAGES, **_LAST_THREE)
        name = kind.title().replace("_", "")
        processor = getattr(hf, f"{name}ImageProcessorPil")
        size = {"shortest_edge": 160, "longest_edge": 256}
        return hf.AutoConfig.for_model(kind, backbone_config=backbone, **sizes), processor(
            size=size
        )
    config = hf.AutoConfig.for_model(
        kind,
        backbone_config=hf.RTDetrResNetConfig(**_STAGES, **_LAST_THREE, layer_type="basic"),
        encoder_hidden_dim=32,
        encoder_in_channels=[16] * 3,
        decoder_in_channels=[32] * 3,
        **sizes,
    )
    return config, hf.RTDetrImageProcessorPil(size={"height": SIDE, "width": SIDE})


def _enliven(model: nn.Module, classes: int) -> None:
    """Many layers start at or near zero, which gives all queries one box and one score."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
        elif isinstance(module, nn.Embedding):
            module.weight.normal_()
        elif isinstance(module, nn.Linear):
            gain = 0.3 if module.out_features == 4 else 1
            module.weight.normal_(0, gain * module.in_features**-0.5)
            if module.out_features == classes:
                module.bias.fill_(-1.5 if classes > 2 else 0)
    measure_batch_norms(model)
    model(samples(2, SIDE, SIDE))
    model.eval()


@torch.no_grad()
def write_transformers_folder(folder: Path, kind: str) -> None:
    """What `save_pretrained` writes for a model type such as "d_fine", and its processor."""
    from transformers import AutoModelForObjectDetection

    torch.manual_seed(0)
    config, processor = _architecture(kind)
    model = AutoModelForObjectDetection.from_config(config).eval()
    _enliven(model, len(LABELS))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


@torch.no_grad()
def write_ultralytics_checkpoint(path: Path, classes: int) -> None:
    """Ultralytics' RT-DETR decoder on a backbone of six layers."""
    from ultralytics.nn.tasks import RTDETRDetectionModel

    torch.manual_seed(0)
    # Cells that see only one flat colour would tie as proposals, and rounding would choose.
    backbone = [[-1, 1, "Conv", [16, 5, 2]] for _ in range(6)]
    head = [[[3, 4, 5], 1, "RTDETRDecoder", [classes, 32, QUERIES, 4, 4, 2, 32]]]
    model = RTDETRDetectionModel({"nc": classes, "backbone": backbone, "head": head}, verbose=False)
    model.names = dict(enumerate(LABELS[:classes]))
    _enliven(model.eval(), classes)
    torch.save({"model": model, "train_args": {"imgsz": SIDE}}, path)
