"""YuNet finds the faces and landmarks that OpenCV's FaceDetectorYN finds."""

import json

import cv2
import numpy as np
import pytest
import torch
from torchvision.ops import box_convert, box_iou, nms

from tests.e2e.families import rig
from tests.support.data import shared_data
from tests.support.derived import Wrapped, trace
from tests.support.oracles import Answer
from tests.support.parity import Agreement, seeded_photos, served, shared_photos
from tests.support.seeded_heads import SmallYunet

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

FIXED_SIDE = 352


def write_onnx(path, free, names=SmallYunet.NAMES):
    order = [SmallYunet.NAMES.index(name) for name in names]
    model = Wrapped(SmallYunet(), lambda net, images: tuple(map(net(images).__getitem__, order)))
    rig.write_onnx(model, path, {"input": torch.zeros(1, 3, FIXED_SIDE, FIXED_SIDE)}, names, free)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("yunet")
    trace(SmallYunet(), folder / "traced.ts")
    write_onnx(folder / "free.onnx", free=True)
    write_onnx(folder / "reordered.onnx", free=True, names=SmallYunet.NAMES[::-1])
    write_onnx(folder / "fixed.onnx", free=False)
    (folder / "shrinking.onnx").symlink_to("free.onnx")
    (folder / "shrinking.yaml").write_text("input_size: 662")
    return folder


def opencv_answer(model, photo, side=None):
    """OpenCV's own NMS compares boxes that it has cut to whole pixels, so torchvision's is used."""
    image = cv2.imread(str(photo))
    height, width = image.shape[:2]
    if side:
        image = np.pad(image, [(0, side - height), (0, side - width), (0, 0)])
    detector = cv2.FaceDetectorYN.create(str(model), "", image.shape[1::-1], 0.6, 1.0, 100_000)
    faces = torch.from_numpy(detector.detect(image)[1])
    boxes = box_convert(faces[:, :4], "xywh", "xyxy")
    kept = nms(boxes, faces[:, 14], 0.3)
    points = faces[kept, 4:14].reshape(-1, 5, 2).numpy().clip(0, (width, height))
    return Answer(
        rig.clipped(boxes[kept], photo),
        faces[kept, 14].numpy(),
        np.zeros(len(kept), int),
        ["face"] * len(kept),
        np.pad(points, [(0, 0), (0, 0), (0, 1)], constant_values=1),
    )


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return seeded_photos(tmp_path_factory.mktemp("photos"), (331, 250), (224, 300))


@pytest.mark.parametrize("name", ["traced", "free", "reordered", "fixed"])
def test_each_form_agrees_with_opencv(folder, detect, photos, name):
    side = FIXED_SIDE if name == "fixed" else None
    expected = [opencv_answer(folder / "free.onnx", photo, side) for photo in photos]
    assert "keypoint" in rig.assert_agree(photos, expected, detect(name, photos), 0.6).worst


def test_an_image_beyond_the_input_size_is_shrunk_and_its_points_map_back(client, photos):
    small = cv2.resize(cv2.imread(str(photos[0])), (662, 500))
    expected = client.detect(small, model="shrinking")
    found = client.detect(small.repeat(2, 0).repeat(2, 1), model="shrinking")
    assert len(expected) >= 10
    np.testing.assert_allclose(found.boxes, 2 * expected.boxes, atol=0.01)
    np.testing.assert_allclose(found.keypoints, expected.keypoints * (2, 2, 1), atol=0.01)


def test_the_published_model_needs_no_yaml_and_finds_its_faces(tmp_path):
    model, photos = shared_data("onnx/yunet_n_dynamic.onnx"), shared_photos("faces")
    labels = json.loads(shared_data("faces/boxes.json").read_text())
    actual = served(model, photos, tmp_path)

    Agreement(0.1, 0.001, 0.6).check_all(photos, [opencv_answer(model, p) for p in photos], actual)
    counts = {"wider": 0, "voc-dlib": 0}
    for photo, found in zip(photos, actual, strict=True):
        truth = box_convert(torch.tensor(labels[photo.name]["boxes_xywh"]), "xywh", "xyxy")
        counts[labels[photo.name]["set"]] += int(
            (box_iou(torch.from_numpy(found.boxes), truth) >= 0.5).any(0).sum()
        )
    assert counts == {"voc-dlib": 43, "wider": 279}
