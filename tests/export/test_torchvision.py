"""`--weights` gives the detector that torchvision's builder made, whatever it started from."""

import hashlib
from unittest import mock

import numpy as np
import pytest
import torch
from torchvision.models import WeightsEnum, get_model, get_model_weights
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor

from boxserve.models import torchvision_weights as rebuilding
from boxserve.models.architectures import ARCHITECTURES
from tests.export.conftest import extra_file, tree
from tests.support.models import picture, torchvision_weights
from tests.support.server import Server

FASTER = "fasterrcnn_resnet50_fpn"
KEYPOINT = "keypointrcnn_resnet50_fpn"
SSDLITE = "ssdlite320_mobilenet_v3_large"
IMAGE = picture(3, 160, 128)


def build(name, **options):
    """torchvision's own model, with nothing downloaded or loaded."""
    with (
        mock.patch.object(WeightsEnum, "get_state_dict"),
        mock.patch.object(torch.nn.Module, "load_state_dict"),
        # Drawing random weights is most of a builder's time.
        mock.patch.object(torch.Tensor, "normal_"),
        mock.patch.object(torch.Tensor, "uniform_"),
    ):
        return get_model(name, **options).eval()


def epsilons(model):
    return {path: layer.eps for path, layer in model.named_modules() if hasattr(layer, "eps")}


def detections(model):
    with torch.no_grad():
        output = model([torch.from_numpy(IMAGE).permute(2, 0, 1) / 255])
    (found,) = output[1] if isinstance(output, tuple) else output
    assert len(found["scores"]) > 0
    return found


def saved_file(tmp_path, content):
    torch.save(content, tmp_path / "weights.pth")
    return tmp_path / "weights.pth"


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_table_says_what_each_builder_does_with_cocos_weights(name):
    with_weights = build(name, weights="DEFAULT")
    without = build(name, weights=None, weights_backbone=None)

    changed = epsilons(with_weights).items() - epsilons(without).items()
    expected = {0.0} if ARCHITECTURES[name].zero_eps_from_coco else set()
    assert {eps for _, eps in changed} == expected
    shapes = [
        {key: value.shape for key, value in model.state_dict().items() if value.ndim}
        for model in (with_weights, without)
    ]
    assert shapes[0] == shapes[1]


@pytest.fixture(scope="module")
def fine_tuned():
    """As torchvision's tutorial makes one. As in real weights, some variances are tiny."""
    model = build(FASTER, weights="DEFAULT", min_size=128, max_size=213)
    model.roi_heads.box_predictor = FastRCNNPredictor(1024, 12)
    model.load_state_dict(torch.load(torchvision_weights(FASTER, num_classes=12)))
    body = model.backbone.body
    with torch.no_grad():
        body.conv1.weight *= 3e-3
        body.bn1.running_mean *= 3e-3
        body.bn1.running_var *= 3e-3**2
    return model


def test_a_model_fine_tuned_from_coco_keeps_its_epsilon(models, fine_tuned, tmp_path):
    weights = saved_file(tmp_path, fine_tuned.state_dict())

    status, said = models("export", FASTER, "--weights", weights, "--size=128", "--to", tmp_path)

    assert status == 0, said
    assert "--trained-from imagenet" in said
    exported = torch.jit.load(tmp_path / f"{FASTER}.torchscript")
    torch.testing.assert_close(detections(exported), detections(fine_tuned), atol=1e-3, rtol=0)


def test_the_check_notices_a_model_that_was_rebuilt_wrongly(models, fine_tuned, tmp_path):
    weights = saved_file(tmp_path, fine_tuned.state_dict())

    with mock.patch.object(rebuilding, "_freeze_batch_norms"):
        status, said = models("export", FASTER, "--weights", weights, "--to", tmp_path / "out")

    assert (status, "its export differs" in said) == (1, True), said
    assert tree(tmp_path / "out") == []


VARIANCE = "backbone.body.bn1.running_var"


@pytest.mark.parametrize(
    ("tensors", "published_as", "trained_from", "zero_eps", "warns"),
    [
        ({}, None, None, True, True),
        ({}, None, "coco", True, False),
        ({}, None, "imagenet", False, False),
        ({}, "COCO_V1", None, True, False),
        ({}, "COCO_LEGACY", None, False, False),
        ({"backbone.body.bn1.num_batches_tracked": torch.tensor(9)}, None, None, False, False),
        ({VARIANCE: torch.tensor([1.0, 0.0])}, None, None, False, False),
    ],
)
def test_only_a_guess_at_the_epsilon_is_announced(
    tmp_path, capsys, monkeypatch, tensors, published_as, trained_from, zero_eps, warns
):
    classifier = ARCHITECTURES[KEYPOINT].classifier_key
    path = saved_file(tmp_path, {classifier: torch.ones(2), VARIANCE: torch.ones(2), **tensors})
    if published_as:
        url = f"file:///coco-{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}.pth"
        monkeypatch.setattr(get_model_weights(KEYPOINT)[published_as].value, "url", url)

    saved = rebuilding.read(KEYPOINT, path, trust=False, trained_from=trained_from)

    assert (saved.zero_eps, bool(capsys.readouterr().err)) == (zero_eps, warns)


def test_a_starting_point_needs_weights(models, tmp_path):
    status, said = models("export", "best.pt", "--trained-from=coco", "--to", tmp_path)
    assert (status, "goes with --weights" in said) == (1, True)


def test_ssdlite_is_exported_as_torchvision_builds_it_by_default(models, tmp_path):
    torch.manual_seed(0)
    backbone = get_model("mobilenet_v3_large").state_dict()
    with mock.patch.object(WeightsEnum, "get_state_dict", return_value=backbone):
        model = get_model(SSDLITE, num_classes=3).eval()
    weights = saved_file(tmp_path, model.state_dict())

    status, said = models("export", SSDLITE, "--weights", weights, "--to", tmp_path)

    assert status == 0, said
    exported = torch.jit.load(tmp_path / f"{SSDLITE}.torchscript")
    torch.testing.assert_close(exported.state_dict(), model.state_dict())
    torch.testing.assert_close(detections(exported), detections(model), atol=1e-3, rtol=0)


def test_a_whole_pickled_model_keeps_its_own_anchors(models, tmp_path):
    model = build(SSDLITE, weights_backbone=None, num_classes=3)
    model.load_state_dict(torch.load(torchvision_weights(SSDLITE, num_classes=3)))
    model.anchor_generator = DefaultBoxGenerator([[2, 3]] * 6, min_ratio=0.05, max_ratio=0.5)
    weights = saved_file(tmp_path, model)

    status, said = models("export", SSDLITE, "--weights", weights, "--trust", "--to", tmp_path)

    assert status == 0, said
    exported = torch.jit.load(tmp_path / f"{SSDLITE}.torchscript")
    torch.testing.assert_close(detections(exported), detections(model), atol=1e-3, rtol=0)


def test_keypoint_rcnn_is_served_with_its_own_number_of_keypoints(models, tmp_path):
    options = {"num_classes": 2, "num_keypoints": 5, "min_size": 128, "max_size": 213}
    # Few proposals, since the keypoint head spends 7 GFLOP on each.
    weights = torchvision_weights(KEYPOINT, **options, rpn_post_nms_top_n_test=20)
    model = build(KEYPOINT, weights_backbone=None, **options)
    model.load_state_dict(torch.load(weights))
    expected = detections(model)

    status, said = models("export", KEYPOINT, "--weights", weights, "--size=128", "--to", tmp_path)

    assert status == 0, said
    assert "labels" not in extra_file(tmp_path / f"{KEYPOINT}.torchscript", "boxserve.json")
    with Server(tmp_path) as server:
        found = server.client().detect(IMAGE, min_score=0, max_detections=3)
    assert found.keypoints.shape == (3, 5, 3)
    np.testing.assert_allclose(found.boxes, expected["boxes"][:3], atol=0.05)
    np.testing.assert_allclose(found.keypoints, expected["keypoints"][:3], atol=0.5)
