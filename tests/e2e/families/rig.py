"""What the tests of the families share: their files, and how they are compared."""

import functools
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from tests.support import pictures, seeded, seeded_detrs, seeded_heads
from tests.support.cache import cached
from tests.support.models import exported_by_us
from tests.support.oracles import Answer
from tests.support.parity import Agreement, distinct

SEEDING = [Path(module.__file__) for module in (pictures, seeded, seeded_detrs, seeded_heads)]


def seeded_file(name: str, write, *arguments) -> Path:
    return cached(name, [*SEEDING, *arguments], lambda path: write(path, *arguments))


def our_export(checkpoint: Path) -> Path:
    """What `boxserve-models export` makes of a seeded file."""
    return exported_by_us(checkpoint.stem, [str(checkpoint)], "export", checkpoint)


def write_onnx(model, path: Path, inputs: dict, outputs, free: bool = False) -> Path:
    """The batch is always free, and with `free` so are the height and width."""
    axes = {name: {0: "batch"} for name in inputs}
    for name, example in inputs.items():
        if free and example.ndim > 2:
            axes[name] |= {example.ndim - 2: "height", example.ndim - 1: "width"}
    options = {"input_names": list(inputs), "output_names": list(outputs), "dynamic_axes": axes}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        arguments = tuple(inputs.values())
        torch.onnx.export(model.eval(), arguments, path, opset_version=17, dynamo=False, **options)
    return path


def fill(folder: Path, files: dict[str, Path]) -> Path:
    for name, path in files.items():
        (folder / name).with_suffix(path.suffix).symlink_to(path)
    return folder


def size_of(photo: Path) -> tuple[int, int]:
    with Image.open(photo) as image:
        return image.size


def clipped(boxes, photo: Path) -> np.ndarray:
    return np.asarray(boxes).clip(0, size_of(photo) * 2)


@functools.cache
def ultralytics_results(model: Path, task: str, photos: tuple[Path, ...], **options) -> list:
    from ultralytics import RTDETR, YOLO

    loaded = RTDETR(str(model)) if task == "rtdetr" else YOLO(model, task=task)
    return [loaded.predict(photo, verbose=False, **options)[0].cpu().numpy() for photo in photos]


def ultralytics_answers(model: Path, task: str, photos: list[Path], **options) -> list[Answer]:
    answers = []
    results = ultralytics_results(model, task, tuple(photos), **options)
    for photo, result in zip(photos, results, strict=True):
        rows = result.obb if task == "obb" else result.boxes
        class_ids = rows.cls.astype(int)
        labels = [result.names[class_id] for class_id in class_ids]
        answers.append(Answer(clipped(rows.xyxy, photo), rows.conf, class_ids, labels))
    return answers


def assert_agree(photos, expected, actual, min_score, pixels=0.1, score=0.001) -> Agreement:
    assert min(map(distinct, expected)) >= 10
    return Agreement(pixels, score, min_score).check_all(photos, expected, actual)
