"""What the models' own libraries find. None of boxserve's code takes part; answers are cached."""

import pickle
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from tests.support.cache import cached
from tests.support.seeded import torchvision_architecture


@dataclass
class Answer:
    """One picture's detections, under the names that boxserve.Detections uses."""

    boxes: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    labels: list[str] | None = None
    keypoints: np.ndarray | None = None
    masks: np.ndarray | None = None


def _remembered(inputs: list[object], ask: Callable[[], Iterable[Answer]]) -> list[Answer]:
    def write(path):
        with torch.no_grad():
            path.write_bytes(zlib.compress(pickle.dumps(list(ask())), 1))

    path = cached("answers.pickle.z", [Path(__file__), *inputs], write)
    return pickle.loads(zlib.decompress(path.read_bytes()))


def ultralytics(
    model: Path, task: str, photos: list[Path], *, optimise=False, min_score=0.25
) -> list[Answer]:
    """Its default settings, with masks at full resolution.

    TorchScript's optimiser takes seconds for each shape, but exports with NMS fail without it.
    """

    def ask():
        from ultralytics import YOLO

        yolo = YOLO(model, task=task)
        for photo in photos:
            with torch.jit.optimized_execution(optimise):
                (result,) = yolo.predict(photo, conf=min_score, retina_masks=True, verbose=False)
            found = result.cpu().numpy()
            class_ids = found.boxes.cls.astype(int)
            yield Answer(
                found.boxes.xyxy,
                found.boxes.conf,
                class_ids,
                [found.names[class_id] for class_id in class_ids],
                None if found.keypoints is None else found.keypoints.data,
                None if found.masks is None else found.masks.data.astype(bool),
            )

    return _remembered([model, task, min_score, *photos], ask)


def transformers_detr(repository: str, photos: list[Path], min_score: float) -> list[Answer]:
    def ask():
        from transformers import DetrForObjectDetection, DetrImageProcessorPil

        processor = DetrImageProcessorPil.from_pretrained(repository)
        model = DetrForObjectDetection.from_pretrained(repository, attn_implementation="eager")
        for photo in photos:
            image = Image.open(photo).convert("RGB")
            output = model(**processor(image, return_tensors="pt"))
            (found,) = processor.post_process_object_detection(
                output, min_score, [image.size[::-1]]
            )
            # transformers lets boxes overhang the picture.
            boxes = found["boxes"].numpy().clip(0, image.size * 2)
            labels = [model.config.id2label[class_id] for class_id in found["labels"].tolist()]
            yield Answer(boxes, found["scores"].numpy(), found["labels"].numpy(), labels)

    return _remembered([repository, min_score, *photos], ask)


def torchvision(
    name: str, weights: Path, photos: list[Path], min_score: float, **options
) -> list[Answer]:
    """The eager model, which has never been scripted."""

    def ask():
        from torchvision.transforms.functional import to_tensor

        model = torchvision_architecture(name, **options)
        model.load_state_dict(torch.load(weights))
        for photo in photos:
            (found,) = model([to_tensor(Image.open(photo).convert("RGB"))])
            kept = {key: value[found["scores"] > min_score].numpy() for key, value in found.items()}
            masks = kept["masks"][:, 0] > 0.5 if "masks" in kept else None
            yield Answer(kept["boxes"], kept["scores"], kept["labels"], masks=masks)

    return _remembered([name, weights, min_score, options, *photos], ask)
