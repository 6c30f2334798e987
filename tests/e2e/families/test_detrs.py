"""The DETRs that score by sigmoid find what their own libraries find."""

import functools

import pytest
import torch
from PIL import Image

from tests.e2e.families import rig
from tests.support import lookalikes, seeded_detrs
from tests.support.models import ultralytics_export
from tests.support.oracles import Answer
from tests.support.seeded_detrs import QUERIES, SIDE

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

KINDS = ("rt_detr", "rt_detr_v2", "d_fine", "conditional_detr", "deformable_detr", "rf_detr")
MIN_SCORE = 0.3


def saved(kind):
    return rig.seeded_file(kind, seeded_detrs.write_transformers_folder, kind)


def rtdetr(classes):
    return rig.seeded_file(f"rtdetr{classes}.pt", seeded_detrs.write_ultralytics_checkpoint, classes)


@functools.cache
@torch.no_grad()
def transformers_answers(kind, *photos):
    import transformers

    from boxserve.models.architectures import DETR_TYPES

    model = transformers.AutoModelForObjectDetection.from_pretrained(saved(kind))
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


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detrs")
    files = {kind: rig.our_export(saved(kind)) for kind in KINDS}
    files["ultralytics_ours"] = rig.our_export(rtdetr(5))
    files["ultralytics_two"] = ultralytics_export(rtdetr(2), imgsz=SIDE)
    return rig.fill(folder, files)


@pytest.mark.parametrize("kind", KINDS)
def test_transformers_detrs_agree_with_it(detect, photos, kind):
    actual = detect(kind, photos, min_score=MIN_SCORE)
    rig.assert_agree(photos, transformers_answers(kind, *photos), actual, MIN_SCORE)


@pytest.mark.parametrize(("name", "classes"), [("ours", 5), ("two", 2)])
def test_ultralytics_rtdetr_agrees_with_it(detect, photos, name, classes):
    expected = rig.ultralytics_answers(rtdetr(classes), "rtdetr", photos)
    rig.assert_agree(photos, expected, detect(f"ultralytics_{name}", photos), 0.25)
