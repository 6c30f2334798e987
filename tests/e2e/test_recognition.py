"""A file is read as what it shows itself to be. Where it does not show that, it is refused."""

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

import boxserve
from tests.support import lookalikes
from tests.support.data import RCNN, ROOT
from tests.support.derived import Wrapped, derive, script_around, trace
from tests.support.models import checkpoint, picture, tiny_yolo
from tests.support.server import Server

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

IMAGE = picture(3, 320, 320)
SHAPES = RCNN / "pictures/0_256x256.png"


class ReturnsATuple(nn.Module):
    def __init__(self, detector):
        super().__init__()
        self.detector = detector

    def forward(self, images):
        found = self.detector([images[0]])[1][0]
        return found["boxes"], found["labels"], found["scores"]


def in_training(model, images):
    return model(functional.dropout(images, 0.01, training=True))


def with_softmax(model, images):
    logits, boxes = model(images)
    return logits.softmax(2), boxes


REFUSALS = {
    "yolox_decoded": "family: yolo`.*family: yolox",
    "probabilities": "without its softmax",
    "one_class_unknown": "scoring: objectness",
    "transposed": "axes swapped",
    "wrapped": r"torch\.jit\.script\(model\.eval\(\)\)",
    "training": r"model\.eval\(\)",
    "two_labels_short": "3 classes besides the background, but 2 labels",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recognition")
    trace(lookalikes.OneAnchorHead(decoded=True), folder / "yolox_decoded.ts")
    plain_detr = torch.jit.load(ROOT / "tests/releases/v0_1_0/models/detr.torchscript")
    trace(Wrapped(plain_detr, with_softmax), folder / "probabilities.ts")

    for name, layer in [("v7", "IDetect"), ("v5", "C3"), ("unknown", "Head"), ("told", "Head")]:
        trace(lookalikes.anchor_based(layer), folder / f"one_class_{name}.ts")
    (folder / "one_class_told.yaml").write_text("scoring: objectness")

    from ultralytics import YOLO

    eager = YOLO(checkpoint("yolo11n")).model.eval()
    trace(Wrapped(eager, lambda model, images: model(images)[0]), folder / "by_hand.ts")
    trace(Wrapped(eager, lambda model, images: model(images)[0].mT), folder / "transposed.ts")
    lookalikes.frozen(folder / "by_hand.ts", folder / "by_hand_frozen.ts")

    detector = RCNN / "torchvision/scripting.ts"
    script_around(ReturnsATuple, detector, folder / "wrapped.ts")
    derive(tiny_yolo(folder / "base.ts"), folder / "training.ts", in_training)
    for name, labels in [
        ("all_labels", "[nothing, circle, square, triangle]"),
        ("no_background", "[circle, square, triangle]"),
        ("by_id", "{1: circle, 2: square, 3: triangle}"),
        ("two_labels_short", "[circle, square]"),
    ]:
        (folder / f"{name}.ts").symlink_to(detector)
        (folder / f"{name}.yaml").write_text(f"labels: {labels}")
    for yaml in ("yolox_decoded", "by_hand", "by_hand_frozen", "transposed"):
        (folder / f"{yaml}.yaml").write_text("input_size: 320")
    return folder


@pytest.fixture(scope="module")
def client(folder):
    with Server(folder) as server:
        yield server.client()


@pytest.mark.parametrize(("name", "reason"), REFUSALS.items(), ids=REFUSALS)
def test_what_cannot_be_read_rightly_is_refused_with_the_way_out(client, name, reason):
    with pytest.raises(boxserve.Error, match=reason) as refusal:
        client.detect(IMAGE, model=name)
    assert refusal.value.code == "FAILED_PRECONDITION"


@pytest.mark.parametrize(("name", "score"), [("v7", 0.9), ("told", 0.9), ("v5", 0.45)])
def test_one_class_is_scored_as_its_own_library_scores_it(client, name, score):
    found = client.detect(IMAGE, model=f"one_class_{name}")
    assert found.scores.tolist() == pytest.approx([score], abs=1e-3)


@pytest.mark.parametrize("name", ["by_hand", "by_hand_frozen"])
def test_a_yolo_traced_by_hand_gives_its_own_boxes(folder, client, name):
    with torch.no_grad():
        pixels = torch.from_numpy(IMAGE).permute(2, 0, 1)[None] / 255
        head = torch.jit.load(folder / "by_hand.ts")(pixels)[0].T
    scores, classes = head[:, 4:].max(1)
    boxes = torchvision.ops.box_convert(head[:, :4], "cxcywh", "xyxy")
    kept = torchvision.ops.batched_nms(boxes, scores, classes, 0.7)
    kept = kept[scores[kept] > 0.1][:300]

    found = client.detect(IMAGE, model=name, min_score=0.1)
    assert len(kept) >= 10
    np.testing.assert_allclose(found.boxes, boxes[kept].clamp(0, 320), atol=0.05)


@pytest.mark.parametrize("name", ["all_labels", "no_background", "by_id"])
def test_labels_line_up_with_or_without_the_background(client, name):
    found = client.detect(SHAPES, model=name)
    names = {1: "circle", 2: "square", 3: "triangle"}
    assert len(found.labels) == 3
    assert list(found.labels) == [names[class_id] for class_id in found.class_ids]
