"""mAP on the shared COCO photos, and what one precision keeps of another's boxes."""

import contextlib
import io
from pathlib import Path

import torch
from torchvision.ops import box_iou

from tests.support.data import shared_data


def coco_map(photos: list[Path], answers: list) -> tuple[float, float]:
    """mAP50-95 and mAP50 of each photo's answer, which has boxes, scores and class_ids."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(shared_data("coco/annotations.json"))
        ids = {image["file_name"]: image["id"] for image in truth.dataset["images"]}
        rows = [
            {
                "image_id": ids[photo.name],
                "category_id": int(class_id),
                "bbox": [*map(float, box[:2]), *map(float, box[2:] - box[:2])],
                "score": float(score),
            }
            for photo, answer in zip(photos, answers, strict=True)
            for box, score, class_id in zip(
                answer.boxes, answer.scores, answer.class_ids, strict=True
            )
        ]
        evaluation = COCOeval(truth, truth.loadRes(rows), "bbox")
        evaluation.params.imgIds = [ids[photo.name] for photo in photos]
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return float(evaluation.stats[0]), float(evaluation.stats[1])


def kept_boxes(exact: list, rounded: list) -> tuple[int, int]:
    """How many boxes over 0.35 are found again, in their class and at IoU 0.9, and of how many."""
    kept = boxes = 0
    for wanted, found in zip(exact, rounded, strict=True):
        sure = wanted.scores > 0.35
        overlaps = box_iou(torch.tensor(wanted.boxes[sure]), torch.tensor(found.boxes)).numpy()
        same = (overlaps >= 0.9) & (wanted.class_ids[sure, None] == found.class_ids)
        kept += int(same.any(axis=1).sum())
        boxes += int(sure.sum())
    return kept, boxes
