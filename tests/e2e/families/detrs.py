"""Seeded DETRs, and what transformers finds with them."""

import functools

import torch
import transformers
from PIL import Image
from torch import nn
from torchvision.ops import box_convert

from boxserve.models.architectures import DETR_TYPES
from tests.e2e.families import rig
from tests.support import seeded_detrs
from tests.support.oracles import Answer
from tests.support.seeded_detrs import QUERIES

MIN_SCORE = 0.3


def saved(kind):
    return rig.seeded_file(kind, seeded_detrs.write_transformers_folder, kind)


def rtdetr(classes):
    return rig.seeded_file(
        f"rtdetr{classes}.pt", seeded_detrs.write_ultralytics_checkpoint, classes
    )


def loaded(kind):
    model = transformers.AutoModelForObjectDetection.from_pretrained(saved(kind))
    return model.requires_grad_(False)


@functools.cache
@torch.no_grad()
def transformers_answers(kind, *photos):
    model = loaded(kind)
    processor = getattr(transformers, DETR_TYPES[kind].processor).from_pretrained(saved(kind))
    limit = {"top_k": QUERIES} if kind in ("conditional_detr", "deformable_detr") else {}
    answers = []
    for photo in photos:
        image = Image.open(photo)
        output = model(**processor(image, return_tensors="pt"))
        sizes = [image.size[::-1]]
        (found,) = processor.post_process_object_detection(output, MIN_SCORE, sizes, **limit)
        class_ids = found["labels"].numpy()
        labels = [model.config.id2label[class_id] for class_id in class_ids]
        answers.append(
            Answer(rig.clipped(found["boxes"], photo), found["scores"].numpy(), class_ids, labels)
        )
    return answers


class Finished(nn.Module):
    """What the repositories of D-FINE and RT-DETR export: class ids, boxes in pixels and scores."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images, orig_target_sizes):
        output = self.model(images)
        classes = output.logits.shape[2]
        scores, pairs = output.logits.sigmoid().flatten(1).topk(QUERIES)
        queries = pairs // classes
        corners = box_convert(output.pred_boxes, "cxcywh", "xyxy")
        boxes = corners.gather(1, queries[..., None].expand(-1, -1, 4))
        return pairs - queries * classes, boxes * orig_target_sizes.repeat(1, 2)[:, None], scores
