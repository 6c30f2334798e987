"""What a served model finds in a dataset, as pycocotools takes it."""

import contextlib
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

import boxserve
from boxserve.models.errors import ExportError, say
from boxserve.models.evaluation.dataset import Dataset, Record

# Ultralytics' own, when it validates.
_MIN_SCORE = 0.001


@dataclass(frozen=True)
class Candidate:
    model: boxserve.Model
    category_of: dict[int, int]  # By class id, for the classes that the dataset has.


@dataclass(frozen=True)
class Predictions:
    model: boxserve.Model
    precision: str
    records: list[Record]
    milliseconds: float  # The median that the server spent on an image, less its wait in the queue.


def prepare(
    client: boxserve.Client, name: str, dataset: Dataset, iou_type: str, by_number: bool
) -> Candidate:
    """Everything that can refuse a model before its images are sent."""
    if client.model(name).unloaded:
        client.detect(np.zeros((1, 1, 3), np.uint8), model=name)
    model = client.model(name)
    if model.state != "READY":
        raise ExportError(f"the model {model.name} is not ready: {model.error or 'it is loading.'}")
    _check_outputs(model, iou_type)
    return Candidate(model, _categories(model, dataset, by_number))


def predict(
    client: boxserve.Client,
    candidate: Candidate,
    dataset: Dataset,
    iou_type: str,
    options: boxserve.DetectOptions,
) -> Predictions:
    model, category_of = candidate.model, candidate.category_of
    usual: boxserve.DetectOptions = {
        "model": model.name,
        "min_score": max(_MIN_SCORE, model.lowest_min_score),
        "with_masks": iou_type == "segm" and model.has_masks,
    }

    records, times, precisions = [], [], set()
    results = client.stream([image["path"] for image in dataset.images], **usual | options)
    with contextlib.closing(results):
        for done, (image, result) in enumerate(zip(dataset.images, results, strict=True), 1):
            found = _checked(result, image, model)
            records += [
                _record(detection, image, iou_type)
                | {"category_id": category_of[detection.class_id]}
                for detection in found
                if detection.class_id in category_of and not _is_empty(detection.mask)
            ]
            times.append(found.execution.times.total_ms - found.execution.times.queue_ms)
            precisions.add(found.execution.precision)
            if sys.stderr.isatty():
                progress = f"{done}/{len(dataset.images)}" if done < len(dataset.images) else ""
                print(f"\r\x1b[K{progress}", end="", file=sys.stderr, flush=True)
    return Predictions(model, "+".join(sorted(precisions)), records, float(np.median(times)))


def _check_outputs(model: boxserve.Model, iou_type: str) -> None:
    if iou_type == "segm" and not (model.has_masks or model.has_oriented_boxes):
        raise ExportError(f"{model.name} gives no masks or oriented boxes. Leave out --iou-type.")
    if iou_type == "keypoints" and not model.keypoint_count:
        raise ExportError(f"{model.name} gives no keypoints. Leave out --iou-type.")


def _categories(model: boxserve.Model, dataset: Dataset, by_number: bool) -> dict[int, int]:
    if by_number:
        return {number: number for number in dataset.names}

    # Datasets and exports differ in how they write traffic_light.
    def plain(name: str) -> str:
        return name.casefold().replace("_", " ")

    used = {annotation["category_id"] for annotation in dataset.annotations}
    # Roboflow adds an unused category, which may have a real one's name.
    in_order = sorted(dataset.names, key=used.__contains__)
    by_name = {plain(dataset.names[number]): number for number in in_order}
    matched = {
        number: by_name[plain(label)]
        for number, label in enumerate(model.labels)
        if plain(label) in by_name
    }
    missing = sorted(dataset.names[number] for number in used - set(matched.values()))
    if len(missing) == len(used):
        raise ExportError(
            f"{model.name} has none of the dataset's classes, such as {', '.join(missing[:3])}. "
            f"It has {', '.join(model.labels[:3]) or 'no labels'}. "
            "If their numbers agree, pass --by-number."
        )
    if missing:
        say(f"{model.name} has no class for these, which score 0: {', '.join(missing)}")
    return matched


def _checked(
    result: boxserve.Detections | boxserve.Error, image: Record, model: boxserve.Model
) -> boxserve.Detections:
    """A score over only some of the images, or over two models, would mislead."""
    if isinstance(result, boxserve.Error):
        raise ExportError(f"{image['path']}: {result}")
    if result.model_digest != model.model_digest:
        raise ExportError(f"{model.name} was replaced meanwhile. Run this again.")
    if (result.image_width, result.image_height) != (image["width"], image["height"]):
        raise ExportError(
            f"{image['path']} is {result.image_width}x{result.image_height} when upright, but its "
            f"labels are for {image['width']}x{image['height']}. Check its EXIF rotation."
        )
    return result


def _is_empty(mask: boxserve.Mask | None) -> bool:
    """Such a detection is no object, to Ultralytics and to our own label files."""
    return mask is not None and len(mask.runs) < 2


def _record(detection: boxserve.Detection, image: Record, iou_type: str) -> Record:
    record: dict[str, Any] = {"image_id": image["id"], "score": detection.score}
    height, width = image["height"], image["width"]
    if iou_type == "bbox":
        x1, y1, x2, y2 = detection.box
        record["bbox"] = [x1, y1, x2 - x1, y2 - y1]
    elif iou_type == "keypoints":
        record["keypoints"] = np.ravel(detection.keypoints).tolist()
    elif detection.mask:
        canvas = np.zeros((height, width), bool, order="F")
        detection.mask.add_to(canvas)
        record["segmentation"] = coco_mask.encode(canvas.view(np.uint8))
    else:
        corners = np.ravel(detection.corners()).tolist()
        (record["segmentation"],) = coco_mask.frPyObjects([corners], height, width)
    return record
