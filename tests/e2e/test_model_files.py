"""What users put in a model folder is served, or refused with the reason and the way out."""

import json
import pickle
import zipfile

import numpy as np
import pytest
import torch
import torchvision
from torch import nn

import boxserve
from tests.support.derived import CONFIG, Wrapped, derive
from tests.support.models import picture, tiny_yolo
from tests.support.server import Server, run_boxserve

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)

PICTURE = picture(3, 320, 240)


def with_nms(model, images):
    """Its loop is unrolled by the trace, so pictures past the traced batch get nothing."""
    head = model(images).transpose(1, 2)
    rows = head.new_zeros(head.shape[0], 40, 6)
    for index in range(int(head.shape[0])):
        scores, classes = head[index, :, 4:].max(1)
        kept = scores > 0.3
        boxes = torchvision.ops.box_convert(head[index, kept, :4], "cxcywh", "xyxy")
        scores, classes = scores[kept], classes[kept].float()
        best = torchvision.ops.nms(boxes + 1000 * classes[:, None], scores, 0.6)[:40]
        found = torch.cat([boxes, scores[:, None], classes[:, None]], 1)[best]
        rows[index] = nn.functional.pad(found, (0, 0, 0, 40 - found.shape[0]))
    return rows


def blind_nms_with_masks(model, images):
    """Finds nothing in the test pictures, as trained models do, but its prototypes differ."""
    rows = nn.functional.pad(with_nms(model, images) * 0, (0, 3))
    return rows, nn.functional.avg_pool2d(images, 4)


def sigmoid_detr(model, images):
    queries = model(images)[:, :, :10].transpose(1, 2)
    return torch.cat([queries[..., 4:], queries[..., 4:5] - 1], 2), queries[..., :4] / 320


def as_yolov5(model, images):
    head = model(images).transpose(1, 2)
    objectness = head[..., 4:].amax(2, keepdim=True).sqrt()
    return (torch.cat([head[..., :4], objectness, head[..., 4:] / objectness], 2),)


def needs_contiguous_input(model, images):
    return model(images.view(-1).view(images.shape))


def mixes_pictures(model, images):
    return model(0.9 * images + 0.1 * images.mean(0, keepdim=True))


def without_head(_, images):
    return [nn.functional.avg_pool2d(images, stride).repeat(1, 48, 1, 1) for stride in (8, 16)]


def with_foreign_operators(model, images):
    boxes = torch.tensor([[0.0, 0, 0, 9, 9]])
    pooled = torchvision.ops.roi_pool(images, boxes, 1) + torchvision.ops.ps_roi_pool(
        images, boxes, 1
    )
    return model(images) + pooled.sum()


REFUSALS = {
    "checkpoint": "pickled checkpoint.*boxserve-models export 'checkpoint.pt'",
    "legacy": "pickled checkpoint",
    "model_final": "Detectron2.*docs/exporting.md",
    "zoo": "Detectron2.*docs/exporting.md",
    "caffe2": "Detectron2.*docs/exporting.md",
    "empty": "is empty",
    "half_copied": "cut short",
    "pointer": "git lfs pull",
    "page": "is a web page",
    "text": "not a TorchScript archive",
    "other_zip": "zip file of another kind",
    "headless": r"\[1, 144, 40, 40\], \[1, 144, 20, 20\].*without its decoding head",
    "logits": r"\[1, 7, 400\].*not decoded",
    "foreign": "does not carry: torchvision::ps_roi_pool, torchvision::roi_pool",
    "classifier": "'classify' model",
    "no_angle": r"\[1, 7, 400\].*not decoded",
    "sigmoid": "scoring: sigmoid.*family: detr",
    "conflicting_size": r"input_size is \[640, 640\], but the file has \[320, 320\] baked in",
    "off_stride": "multiples of the model's stride, 32",
    "wrong_size_key": "do not apply to a yolo model. Use input_size",
    "too_few_labels": "3 classes, but 1 labels",
    "misspelt_key": "line 1.*nearest known one is 'min_score'",
    "wrong_family": r"forward\(Tensor\) -> Tensor is not that of the family 'torchvision'",
    "unknown_family": "Did you mean 'yolo'",
    "baked_iou": "In the model's YAML, nms_iou is 0.2, but this model has 0.6 baked in",
}


def write_refused_files(folder, base):
    torch.save({"model": nn.Linear(1, 1)}, folder / "checkpoint.pt")
    torch.save({}, folder / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save({"model": {}}, folder / "model_final.pth")
    (folder / "zoo.pkl").write_bytes(pickle.dumps({"model": {}}))
    (folder / "caffe2.pb").write_bytes(b"\n\x07predict")
    (folder / "empty.ts").touch()
    (folder / "half_copied.ts").write_bytes(base.read_bytes()[:9000])
    (folder / "pointer.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    (folder / "page.pt").write_text("<!doctype html>")
    (folder / "text.pt").write_text("Not found")
    with zipfile.ZipFile(folder / "other_zip.pt", "w") as archive:
        archive.writestr("folder/notes.txt", "")
    derive(base, folder / "headless.ts", without_head)
    derive(base, folder / "logits.ts", lambda model, images: model(images) - 0.5)
    blank = torch.zeros(1, 3, 320, 320)
    torch.jit.trace(Wrapped(torch.jit.load(base), sigmoid_detr), blank).save(folder / "sigmoid.ts")
    derive(base, folder / "foreign.ts", with_foreign_operators)
    for name, task in [("classifier", "classify"), ("no_angle", "obb")]:
        derive(base, folder / f"{name}.ts", lambda model, images: model(images), task=task)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    base = tiny_yolo(folder / "base.torchscript")
    tiny_yolo(folder / "fixed.torchscript", fixed_size=True)
    tiny_yolo(folder / "bare.torchscript", fixed_size=True, config=False)
    tiny_yolo(folder / "bare_pose.torchscript", fixed_size=True, config=False, keypoints=5)
    tiny_yolo(folder / "half.torchscript", half=True)
    tiny_yolo(folder / "masks.torchscript", masks=True)
    frozen = torch.jit.freeze(torch.jit.load(base).eval())
    frozen.save(str(folder / "frozen.ts"), _extra_files={"config.txt": json.dumps(CONFIG)})
    derive(base, folder / "nms.ts", with_nms)
    derive(base, folder / "nms_pair.ts", with_nms, batch=2)
    derive(base, folder / "blind.ts", blind_nms_with_masks)
    derive(base, folder / "yolov5.ts", as_yolov5)
    derive(base, folder / "planar.ts", needs_contiguous_input)
    derive(base, folder / "mixing.ts", mixes_pictures)
    write_refused_files(folder, base)
    for name, source, yaml in [
        ("bgr", "base.torchscript", "color: bgr"),
        ("small", "base.torchscript", "input_size: [96, 160]\nmax_detections: 4\nmin_score: 0.1"),
        ("conflicting_size", "fixed.torchscript", "input_size: 640"),
        ("off_stride", "base.torchscript", "input_size: 300"),
        ("wrong_size_key", "base.torchscript", "min_size: 320"),
        ("too_few_labels", "base.torchscript", "labels: [face]"),
        ("misspelt_key", "base.torchscript", "minscore: 0.5"),
        ("wrong_family", "base.torchscript", "family: torchvision"),
        ("unknown_family", "base.torchscript", "family: yolov8"),
        ("baked_iou", "nms.ts", "nms_iou: 0.2"),
    ]:
        (folder / f"{name}.ts").symlink_to(source)
        (folder / f"{name}.yaml").write_text(yaml)
    with Server(folder, "--max-batch", 4) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return server.client()


def assert_same(found, expected, pixels=1e-3):
    assert len(expected.scores) >= 10
    np.testing.assert_array_equal(found.class_ids, expected.class_ids)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=pixels)


@pytest.mark.parametrize(("name", "reason"), REFUSALS.items(), ids=REFUSALS)
def test_a_file_that_cannot_be_served_says_why(client, name, reason):
    assert client.model(name).state == "FAILED"
    with pytest.raises(boxserve.Error, match=reason) as refusal:
        client.detect(PICTURE, model=name)
    assert refusal.value.code == "FAILED_PRECONDITION"


def test_every_other_model_is_served(client):
    assert {m.name: m.error for m in client.models() if m.error and m.name not in REFUSALS} == {}


@pytest.mark.parametrize("name", ["frozen", "yolov5", "planar"])
def test_another_form_of_one_model_finds_the_same(client, name):
    assert_same(client.detect(PICTURE, model=name), client.detect(PICTURE, model="base"))


def test_a_file_without_metadata_is_recognised_by_running_it(client):
    bare = client.model("bare")
    assert (bare.input_width, bare.input_height, bare.dynamic_size) == (320, 320, False)
    found = client.detect(PICTURE, model="bare")
    assert_same(found, client.detect(PICTURE, model="fixed"))
    assert list(found.labels) == [str(class_id) for class_id in found.class_ids]
    assert client.model("bare_pose").keypoint_count == 5


def test_built_in_nms_gives_what_ours_does_and_its_limits_hold(client):
    expected = client.detect(PICTURE, model="base", min_score=0.3, nms_iou=0.6, max_detections=40)
    assert_same(client.detect(PICTURE, model="nms"), expected)
    assert_same(client.detect(PICTURE, model="nms_pair"), expected)
    for option in ({"min_score": 0.1}, {"nms_iou": 0.7}, {"max_detections": 41}):
        with pytest.raises(boxserve.Error, match=next(iter(option))) as refusal:
            client.detect(PICTURE, model="nms", **option)
        assert refusal.value.code == "INVALID_ARGUMENT"


def test_only_batches_that_are_shown_to_be_right_are_used(client):
    limits = {
        model.name: model.replicas[0].max_batch for model in client.models() if model.replicas
    }
    expected = {"base": 4, "nms": 1, "nms_pair": 2, "mixing": 1, "blind": 1}
    assert {name: limits[name] for name in expected} == expected


def test_masks_are_limited_in_number(client):
    with pytest.raises(boxserve.Error, match="at most 1000 masks"):
        client.detect(PICTURE, model="masks", with_masks=True, max_detections=1001)


def test_a_half_precision_export_runs_in_fp32(client):
    half, full = (client.detect(PICTURE, model=name, max_detections=5) for name in ("half", "base"))
    assert (half.execution.precision, half.execution.fallbacks) == ("fp32", [])
    assert len(half.scores) == 5
    np.testing.assert_allclose(half.scores, full.scores, atol=0.01)


def test_a_rewrite_that_breaks_a_model_is_dropped_for_it_alone(server):
    assert "Model 'planar': The rewrite 'channels-last' is dropped" in server.log()
    assert "Model 'base': The rewrite" not in server.log()


def test_a_yaml_overrides_the_file(client):
    swapped = np.ascontiguousarray(PICTURE[..., ::-1])
    assert_same(client.detect(swapped, model="bgr"), client.detect(PICTURE, model="base"))
    small = client.model("small")
    assert (small.input_width, small.input_height) == (160, 96)
    assert len(client.detect(PICTURE, model="small").scores) == 4


@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (2, 900)])
def test_pictures_of_any_proportions_are_served(client, size):
    found = client.detect(np.full((size[1], size[0], 3), 200, np.uint8), model="base", min_score=0)
    assert (found.image_width, found.image_height) == size
    assert len(found.boxes) > 0
    assert (found.boxes >= 0).all() and (found.boxes <= size * 2).all()


def test_inspect_says_what_is_baked_in(server):
    report = run_boxserve("inspect", server.models / "half.torchscript")
    assert report.returncode == 0
    assert "Half precision was baked into the file" in report.stdout
    assert "frozen, channels-last" in report.stdout
