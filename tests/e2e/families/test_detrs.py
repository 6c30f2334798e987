"""The DETRs that score by sigmoid find what their own libraries find."""

import re
from pathlib import Path

import pytest
import torch
from torchvision.ops import box_convert

from tests.e2e.families import rig
from tests.e2e.families.detrs import (
    MIN_SCORE,
    Finished,
    loaded,
    rtdetr,
    saved,
    transformers_answers,
)
from tests.support import lookalikes
from tests.support.derived import Wrapped, trace
from tests.support.models import picture, ultralytics_export
from tests.support.oracles import Answer
from tests.support.seeded_detrs import LABELS, SIDE
from tests.support.server import Server

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)

KINDS = ("rt_detr", "rt_detr_v2", "d_fine", "conditional_detr", "deformable_detr", "rf_detr")


def score_of_each_class(model, images):
    """Ultralytics' RT-DETR as releases up to 8.4.60 exported it."""
    boxes, logits = model(images)[1][:2]
    return torch.cat([boxes[-1], logits[-1].sigmoid()], 2)


def old_rtdetr(classes):
    return Wrapped(torch.load(rtdetr(classes), weights_only=False)["model"], score_of_each_class)


IMAGENET = "mean: [0.485, 0.456, 0.406]\nstd: [0.229, 0.224, 0.225]\n"
NAMES = f"labels: [{', '.join(LABELS)}]\n"
# A file with neither metadata nor classes, and the YAML that its refusal advises.
TOLD = {
    "conditional_detr": f"resize: shortest_edge\nmin_size: 160\nmax_size: 256\n{IMAGENET}",
    "rt_detr": f"resize: stretch\nmean: 0\nstd: 1\ninput_size: {SIDE}\n",
}
REFUSALS = {
    "stranger": ("bare_conditional_detr", "", "does not show how it is fed.*scoring: sigmoid"),
    "half_told": ("bare_conditional_detr", "scoring: sigmoid", "resize: shortest_edge"),
    "other_size": ("rt_detr", "input_size: 320", rf"takes \[{SIDE}, {SIDE}\]"),
    "edges": ("rt_detr", "min_size: 320", "stretches its images. Use input_size"),
    "as_yolo": ("ultralytics_ours", "family: yolo", "built as a detr model"),
    "mean_in_bytes": ("conditional_detr", "mean: [123.7, 116.3, 103.5]", "`scale: 1` with"),
    "divisor": ("conditional_detr", "scale: 255", "such as 1/255"),
    "two_channels": ("conditional_detr", "std: [1, 2]", "a list of three"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detrs")
    files = {kind: rig.our_export(saved(kind)) for kind in KINDS}
    files["ultralytics_ours"] = rig.our_export(rtdetr(5))
    files["ultralytics_two"] = ultralytics_export(rtdetr(2), imgsz=SIDE)
    rig.fill(folder, files)

    example = torch.rand(1, 3, SIDE, SIDE), torch.tensor([[SIDE, SIDE]])
    finished = torch.jit.trace(Finished(loaded("d_fine")), example, check_trace=False)
    finished.save(folder / "finished.ts")
    (folder / "finished.yaml").write_text(f"{NAMES}input_size: {SIDE}")
    for classes in (2, 5):
        config = {"task": "detect", "imgsz": [SIDE, SIDE], "names": LABELS[:classes]}
        old = trace(old_rtdetr(classes), folder / f"old{classes}.ts", side=SIDE, config=config)
    lookalikes.frozen(old, folder / "old5_frozen.ts")
    for kind, settings in TOLD.items():
        torch.jit.freeze(torch.jit.load(files[kind])).save(folder / f"bare_{kind}.torchscript")
        (folder / f"bare_{kind}.yaml").write_text(f"{NAMES}scoring: sigmoid\n{settings}")
    return folder


@pytest.mark.parametrize("kind", KINDS)
def test_transformers_detrs_agree_with_it(detect, photos, kind):
    actual = detect(kind, photos, min_score=MIN_SCORE)
    rig.assert_agree(photos, transformers_answers(kind, *photos), actual, MIN_SCORE)


@pytest.mark.parametrize(("name", "classes"), [("ours", 5), ("two", 2)])
def test_ultralytics_rtdetr_agrees_with_it(detect, photos, name, classes):
    expected = rig.ultralytics_answers(rtdetr(classes), "rtdetr", photos)
    rig.assert_agree(photos, expected, detect(f"ultralytics_{name}", photos), 0.25)


@pytest.mark.parametrize("name", ["old2", "old5", "old5_frozen"])
def test_ultralytics_older_exports_give_each_querys_best_class(detect, name):
    image = picture(4, SIDE, SIDE)
    with torch.no_grad():
        rows = old_rtdetr(int(name[3]))(torch.from_numpy(image).permute(2, 0, 1)[None] / 255)[0]
    rows = rows[rows[:, 4:].amax(1) > 0.25]
    boxes = (box_convert(rows[:, :4], "cxcywh", "xyxy") * SIDE).clamp(0, SIDE)
    expected = Answer(boxes.numpy(), *(column.numpy() for column in rows[:, 4:].max(1)))
    rig.assert_agree([Path(name)], [expected], detect(name, [image]), 0.25)


def test_a_detr_that_takes_image_sizes_gives_boxes_in_the_originals_pixels(detect, photos):
    actual = detect("finished", photos, min_score=MIN_SCORE)
    rig.assert_agree(photos, transformers_answers("d_fine", *photos), actual, MIN_SCORE)


@pytest.mark.parametrize("kind", TOLD)
def test_a_yaml_says_what_the_file_does_not(client, photos, kind):
    actual = [client.detect(photo, model=f"bare_{kind}", min_score=MIN_SCORE) for photo in photos]
    rig.assert_agree(photos, transformers_answers(kind, *photos), actual, MIN_SCORE)


def test_every_rewrite_holds_and_batches_are_used(server, client):
    assert "is dropped" not in server.log()
    assert {model.name for model in client.models() if model.replicas[0].max_batch != 2} == set()


def test_settings_that_would_give_wrong_boxes_are_refused_with_the_way_out(folder, tmp_path):
    for name, (model, settings, _) in REFUSALS.items():
        (tmp_path / f"{name}.ts").symlink_to(folder / f"{model}.torchscript")
        (tmp_path / f"{name}.yaml").write_text(settings)
    with Server(tmp_path, ready=False) as server:
        server.wait_for_log("no model is ready")
        for name, (_, _, reason) in REFUSALS.items():
            assert re.search(reason, server.client().model(name).error), name
