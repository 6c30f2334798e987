"""The models that the device tests serve, and the plain CPU server's answers to hold them to."""

import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from tests.support.data import RCNN
from tests.support.parity import Agreement
from tests.support.pictures import picture
from tests.support.server import Server
from tests.support.simulated import models
from tests.support.tiny import tiny_yolo

# Each is small, because the emulator runs a kernel's threads one by one.
_SIDE = 160
_MADE = {
    "yolo": lambda path: tiny_yolo(path, input_size=_SIDE),
    "half": lambda path: tiny_yolo(path, input_size=_SIDE, half=True),
    "picky": lambda path: models.picky_yolo(tiny_yolo(path, input_size=_SIDE)),
    "detr": models.tiny_detr,
}
_RCNNS = {
    "torchvision": RCNN / "torchvision" / "scripting.ts",
    "caffe2": RCNN / "detectron2" / "caffe2_tracing.ts",
    "traced": RCNN / "detectron2" / "tracing.ts",
    "scripted": RCNN / "detectron2" / "scripting.ts",
}
IMAGE_COUNT = 3


def images_for(model: str) -> list:
    if model in _RCNNS:
        return sorted((RCNN / "pictures").glob("*.png"))[:IMAGE_COUNT]
    return [picture(seed, _SIDE, _SIDE) for seed in range(IMAGE_COUNT)]


def folder_of(parent: Path, *names: str) -> Path:
    for name in names:
        path = parent / f"{name}.ts"
        if name in _RCNNS:
            path.symlink_to(_RCNNS[name])
            path.with_suffix(".yaml").write_text("" if name == "torchvision" else "min_size: 0\n")
        else:
            _MADE[name](path)
    return parent


def detect_all(client, model: str) -> list:
    return [client.detect(image, model=model) for image in images_for(model)]


@cache
def _on_the_cpu(model):
    with tempfile.TemporaryDirectory() as folder, Server(folder_of(Path(folder), model)) as server:
        client = server.client()
        return detect_all(client, model), client.model(model).min_score


def assert_cpus_boxes(model: str, answers: Iterable, pixels=0.01, score=1e-4) -> None:
    """`answers` are to the model's images in turn, over and over."""
    expected, min_score = _on_the_cpu(model)
    agreement = Agreement(pixels, score, min_score)
    for index, answer in enumerate(answers):
        agreement.check(f"{model} {index}", expected[index % IMAGE_COUNT], answer)
    assert agreement.matched >= 5, agreement
