"""mAP on the shared COCO photos, by pycocotools."""

import contextlib
import io
from pathlib import Path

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
