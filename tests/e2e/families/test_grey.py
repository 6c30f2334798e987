"""YOLOs with one input channel, as thermal cameras have."""

import cv2
import numpy as np
import pytest
import torch

from tests.e2e.families import rig
from tests.support.derived import Wrapped
from tests.support.models import picture, ultralytics_export
from tests.support.onnx_models import ultralytics_onnx
from tests.support.seeded_heads import SIDE, write_small_yolo

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)


def checkpoint():
    return rig.seeded_file("grey.pt", write_small_yolo, "Detect", 1)


def models():
    return {
        "ours": rig.our_export(checkpoint()),
        "fixed": ultralytics_export(checkpoint(), imgsz=SIDE),
        "onnx": ultralytics_onnx(checkpoint(), imgsz=SIDE, dynamic=True),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = rig.fill(tmp_path_factory.mktemp("grey"), models())
    eager = torch.load(checkpoint(), weights_only=False)["model"]
    bare = Wrapped(eager, lambda model, images: model(images)[0])
    traced = torch.jit.trace(bare, torch.zeros(1, 1, SIDE, SIDE), check_trace=False)
    traced.save(folder / "by_hand.ts")
    (folder / "by_hand.yaml").write_text(f"input_size: {SIDE}\nlabels: [ship, car, pool]")
    rig.fill(folder, {"with_color": models()["ours"]})
    (folder / "with_color.yaml").write_text("color: bgr")
    return folder


@pytest.fixture(scope="module")
def grey_photos(photos, tmp_path_factory):
    paths = [tmp_path_factory.mktemp("thermal") / photo.name for photo in photos]
    for photo, path in zip(photos, paths, strict=True):
        cv2.imwrite(str(path), cv2.cvtColor(cv2.imread(str(photo)), cv2.COLOR_BGR2GRAY))
    return paths


@pytest.mark.parametrize("name", ["ours", "fixed", "onnx"])
def test_grey_images_give_what_ultralytics_finds(detect, grey_photos, name):
    oracle = checkpoint() if name == "ours" else models()[name]
    expected = rig.ultralytics_answers(oracle, "detect", grey_photos)
    rig.assert_agree(grey_photos, expected, detect(name, grey_photos), 0.25)


def test_colour_is_made_grey_as_opencv_makes_it(detect, photos, grey_photos):
    for found, expected in zip(detect("ours", photos), detect("ours", grey_photos), strict=True):
        assert len(expected) >= 10
        np.testing.assert_array_equal(found.scores, expected.scores)


def test_a_file_without_metadata_shows_by_running_that_it_takes_grey(client):
    image = picture(0, SIDE, SIDE)
    found, expected = (client.detect(image, model=name) for name in ("by_hand", "fixed"))
    assert "grey input" in client.model("by_hand").variant
    assert len(expected) >= 10
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)


def test_a_colour_order_is_refused(client):
    assert "takes grey" in client.model("with_color").error
