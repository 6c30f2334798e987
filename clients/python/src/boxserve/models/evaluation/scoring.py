"""COCO's average precision, by pycocotools."""

import contextlib
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from boxserve.models.errors import ExportError
from boxserve.models.evaluation.dataset import Dataset, Record


@dataclass(frozen=True)
class Score:
    """Of one class, or the mean over all."""

    name: str
    objects: int
    # At each IoU from 0.5 to 0.95, and each recall from 0 to 1.
    precision: NDArray[np.float64]

    @property
    def map50_95(self) -> float:
        return float(self.precision.mean())

    @property
    def map50(self) -> float:
        return float(self.precision[0].mean())


def check_labels(dataset: Dataset, iou_type: str) -> None:
    """Before any image is sent."""
    if not any(not annotation["iscrowd"] for annotation in dataset.annotations):
        raise ExportError(f"the dataset has {len(dataset.images)} images and no labelled object.")
    needed = {"segm": "segmentation"}.get(iou_type, iou_type)
    if lacking := sum(not annotation.get(needed) for annotation in dataset.annotations):
        raise ExportError(
            f"{lacking} of the dataset's objects have no {needed}. Leave out --iou-type."
        )


def score(dataset: Dataset, records: list[Record], iou_type: str) -> list[Score]:
    """The mean, and then each class that the dataset has objects of."""
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = _evaluate(dataset, records, iou_type)
    # All sizes of object, and the most detections.
    precision = evaluation.eval["precision"][..., 0, -1]
    counts = dict.fromkeys(dataset.names, 0)
    for annotation in dataset.annotations:
        counts[annotation["category_id"]] += not annotation["iscrowd"]
    classes = [
        Score(dataset.names[category], counts[category], precision[..., index])
        for index, category in enumerate(evaluation.params.catIds)
        if precision[0, 0, index] >= 0
    ]
    if not classes:
        raise ExportError("none of the dataset's objects has a visible keypoint.")
    mean = np.mean([each.precision for each in classes], axis=0)
    return [Score("all", sum(each.objects for each in classes), mean), *classes]


def _indexed(dataset: Dataset, annotations: list[Record]) -> Any:
    coco = COCO()
    categories = [{"id": number, "name": name} for number, name in dataset.names.items()]
    coco.dataset = {
        "info": {},
        "images": dataset.images,
        "categories": categories,
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


def _evaluate(dataset: Dataset, records: list[Record], iou_type: str) -> Any:
    annotations = [dict(annotation) for annotation in dataset.annotations]  # It writes into them.
    truth = _indexed(dataset, annotations)
    # loadRes fails on an empty list.
    evaluation = COCOeval(
        truth, truth.loadRes(records) if records else _indexed(dataset, []), iou_type
    )
    parameters = evaluation.params
    # Only these are reported, and the others would take most of the time.
    parameters.areaRng, parameters.areaRngLbl = parameters.areaRng[:1], parameters.areaRngLbl[:1]
    if iou_type == "keypoints":
        counts = {len(each["keypoints"]) // 3 for each in annotations + records}
        if len(counts) > 1:
            raise ExportError(
                f"the model and the labels differ in their keypoints: {sorted(counts)}."
            )
        (count,) = counts
        for annotation in annotations:
            annotation["num_keypoints"] = np.count_nonzero(annotation["keypoints"][2::3])
        if count != len(parameters.kpt_oks_sigmas):
            parameters.kpt_oks_sigmas = np.full(count, 1 / count)  # As Ultralytics does.
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation
