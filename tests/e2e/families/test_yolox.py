"""YOLOX is fed and read as its own repository's demo does."""

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torchvision.ops import batched_nms, box_convert

from tests.e2e.families import rig
from tests.support.accuracy import coco_map
from tests.support.data import shared_data
from tests.support.derived import Wrapped, trace
from tests.support.lookalikes import STRIDES, OneAnchorHead
from tests.support.oracles import Answer
from tests.support.parity import Agreement, served, shared_photos

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

SIDE = 192
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class YOLOXHead(OneAnchorHead):
    pass


def normalised(model, images):
    """Takes what YOLOX 0.1.0 took, and its sizes grow with its input, as a real network's do."""
    pixels = (
        images * torch.tensor(DEVIATION).view(3, 1, 1) + torch.tensor(MEAN).view(3, 1, 1)
    ) * 255
    rows = model(pixels.flip(1))
    excess = (images.amax((1, 2, 3)) - 3).relu().view(-1, 1, 1)
    return torch.cat([rows[..., :2], rows[..., 2:4] + excess, rows[..., 4:]], 2)


@torch.no_grad()
def yolox_answer(undecoded, photo, side, min_score=0.25, nms_iou=0.45):
    image = cv2.imread(str(photo))
    ratio = side / max(image.shape[:2])
    height, width = (int(length * ratio) for length in image.shape[:2])
    canvas = np.full((side, side, 3), 114, np.float32)
    canvas[:height, :width] = cv2.resize(image, (width, height))
    rows = undecoded(torch.from_numpy(canvas).permute(2, 0, 1)[None].contiguous())[0]

    cells = torch.tensor([(x, y, s) for s in STRIDES for y, x in np.ndindex(side // s, side // s)])
    centred = torch.cat([rows[:, :2] + cells[:, :2], rows[:, 2:4].exp()], 1) * cells[:, 2:]
    boxes = box_convert(centred, "cxcywh", "xyxy") / ratio
    scores, class_ids = (rows[:, 4:5] * rows[:, 5:]).max(1)
    boxes, scores, class_ids = (part[scores > min_score] for part in (boxes, scores, class_ids))
    kept = batched_nms(boxes, scores, class_ids, nms_iou)
    return Answer(rig.clipped(boxes[kept], photo), scores[kept].numpy(), class_ids[kept].numpy())


SERVED = {
    "undecoded": (OneAnchorHead(decoded=False), ""),
    "decoded_by_class": (Wrapped(YOLOXHead(decoded=True), lambda model, images: model(images)), ""),
    "decoded_by_yaml": (OneAnchorHead(decoded=True), "family: yolox"),
    "legacy": (
        Wrapped(OneAnchorHead(decoded=False), normalised),
        f"color: rgb\nscale: 1/255\nmean: {MEAN}\nstd: {DEVIATION}",
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("yolox")
    for name, (model, settings) in (SERVED | {"legacy_untold": (SERVED["legacy"][0], "")}).items():
        trace(model, folder / f"{name}.ts", side=SIDE)
        (folder / f"{name}.yaml").write_text(f"input_size: {SIDE}\n{settings}")
    example = {"images": torch.zeros(1, 3, SIDE, SIDE)}
    rig.write_onnx(OneAnchorHead(decoded=False), folder / "onnx.onnx", example, ["output"])
    # Where ONNX keeps no classes, YOLOX's names for its layers remain.
    head = nn.ModuleDict({"head": nn.ModuleDict({"obj_preds": OneAnchorHead(decoded=True)})})
    decoded = Wrapped(head, lambda model, images: model.head.obj_preds(images))
    rig.write_onnx(decoded, folder / "onnx_decoded.onnx", example, ["output"])
    config = {"imgsz": SIDE, "names": ["a", "b", "c"]}
    trace(SERVED["decoded_by_class"][0], folder / "fork.ts", side=SIDE, config=config)
    return folder


@pytest.mark.parametrize("name", [*SERVED, "onnx", "onnx_decoded"])
def test_each_form_finds_the_same(detect, photos, name):
    expected = [yolox_answer(OneAnchorHead(decoded=False), photo, SIDE) for photo in photos]
    rig.assert_agree(photos, expected, detect(name, photos), 0.25)


def test_one_that_may_be_fed_in_another_way_is_refused_with_the_way_out(client):
    assert "`scale: 1/255`" in client.model("legacy_untold").error
    assert "YOLOX's layers" in client.model("fork").error


def test_the_published_model_needs_no_yaml_and_is_as_accurate_as_on_onnx_runtime(tmp_path):
    model, photos = shared_data("onnx/yolox_nano.onnx"), shared_photos("coco/images")
    session = onnxruntime.InferenceSession(model)

    def network(images):
        return torch.from_numpy(session.run(None, {"images": images.numpy()})[0])

    actual = served(model, photos, tmp_path, min_score=0.01, nms_iou=0.65, max_detections=1000)

    expected = [yolox_answer(network, photo, 416, 0.01, 0.65) for photo in photos[:12]]
    assert Agreement(0.1, 0.001, 0.01).check_all(photos[:12], expected, actual[:12]).matched > 250
    print("mAP50-95 and mAP50:", figures := coco_map(photos, actual))
    assert figures == pytest.approx((0.331, 0.489), abs=0.002)
