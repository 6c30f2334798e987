"""Models for tests: a tiny one made on the spot, and real exports that are cached by content."""

import shutil
from pathlib import Path

import boxserve.models
from boxserve.models import cli
from boxserve.models.settings import restrain_libraries
from tests.support import seeded
from tests.support.cache import cached
from tests.support.data import shared_data
from tests.support.pictures import picture
from tests.support.tiny import LABELS, tiny_yolo

__all__ = [
    "LABELS",
    "checkpoint",
    "detr",
    "picture",
    "tiny_yolo",
    "torchvision_model",
    "torchvision_weights",
    "ultralytics_export",
]

# The oracles import Ultralytics too.
restrain_libraries()

_EXPORTER = sorted(Path(boxserve.models.__file__).parent.glob("*.py"))
_TRAINED = ("yolov8n", "yolov8n-face", "yolov8n-seg")
_SEEDING = [Path(seeded.__file__), Path(__file__).with_name("pictures.py")]


def checkpoint(name: str) -> Path:
    """A trained Ultralytics checkpoint from the shared data, or a seeded one such as "yolo11n"."""
    if name in _TRAINED:
        return shared_data(f"models/{name}.pt")
    return cached(f"{name}.pt", _SEEDING, lambda path: seeded.write_yolo_checkpoint(path, name))


def _halve(exporter):
    exporter.model, exporter.im = exporter.model.half(), exporter.im.half()


def ultralytics_export(name_or_checkpoint: str | Path, **export_args) -> Path:
    """What Ultralytics' own exporter writes. The file is shared: link or copy it, never edit it."""
    source = name_or_checkpoint
    if isinstance(source, str):
        source = checkpoint(source)

    def export(path):
        from ultralytics import YOLO

        # Ultralytics writes beside the checkpoint.
        yolo = YOLO(shutil.copy(source, path.with_suffix(".pt")))
        options = dict(export_args)
        # It refuses fp16 without a GPU, so take by hand the one step that it would take on one.
        if options.pop("half", False):
            yolo.add_callback("on_export_start", _halve)
        yolo.export(format="torchscript", **options)

    return cached(f"{source.stem}.torchscript", [source, sorted(export_args.items())], export)


def exported_by_us(name, inputs, *arguments):
    def export(path):
        assert cli.main([*map(str, arguments), "--to", str(path.parent)]) == 0

    return cached(f"{name}.torchscript", [*_EXPORTER, *inputs], export)


def detr() -> Path:
    """The real detr-resnet-50, as `boxserve-models pull` writes it."""
    return exported_by_us("detr-resnet-50", [], "pull", "detr-resnet-50")


def torchvision_weights(name: str, **options) -> Path:
    """A seeded state dict. `options` go to the architecture's constructor."""
    return cached(
        f"{name}.pth",
        [*_SEEDING, options],
        lambda path: seeded.write_torchvision_weights(path, name, **options),
    )


def torchvision_model(name: str) -> Path:
    """A full-size detector with seeded weights, as `boxserve-models export` writes it."""
    weights = torchvision_weights(name)
    return exported_by_us(name, [str(weights)], "export", name, "--weights", weights)
