"""Ultralytics' own client, given an address in place of a file."""

import numpy as np
import pytest
import torch

from tests.e2e.families import rig
from tests.e2e.protocols.conftest import ODD_LABELS
from tests.support.models import checkpoint, picture, ultralytics_export
from tests.support.parity import shared_photos
from tests.support.seeded_heads import SIDE, write_small_yolo
from tests.support.server import Server

PICTURES = [picture(0, 320, 240), picture(1, 211, 400)]
over_both = pytest.mark.parametrize("scheme", ["grpc", "http"])


def yolo(source, task=None):
    from ultralytics import YOLO

    return YOLO(source, task=task)


def remote(server, scheme, name, task="detect"):
    return yolo(f"{server.http if scheme == 'http' else f'grpc://{server.grpc}'}/{name}", task)


def predict(model, source, **options):
    with torch.jit.optimized_execution(False):  # It would take seconds for each shape.
        return model.predict(source, **options)


def assert_same(expected, actual, least=5):
    """One for one, but for scores that round to either side of the threshold."""
    count, worst, lowest_iou = 0, 0.0, 1.0
    for wanted, got in zip(expected, actual, strict=True):
        assert got.names == wanted.names
        first, second = (each.obb or each.boxes for each in (wanted, got))
        if first is None:  # No oriented box was found.
            assert second is None
            continue
        assert (
            abs(len(first) - len(second))
            <= (first.conf < 0.251).sum() + (second.conf < 0.251).sum()
        )
        places = [
            (each.xyxyxyxy if wanted.obb else each.xyxy).flatten(1) for each in (first, second)
        ]
        for index in (first.conf >= 0.251).nonzero().flatten():
            distances = (places[1] - places[0][index]).abs().amax(1) + 1000 * (
                second.cls != first.cls[index]
            )
            match = distances.argmin()
            assert abs(second.conf[match] - first.conf[index]) < 0.001
            worst = max(worst, float(distances[match]))
            if wanted.keypoints is not None:
                difference = got.keypoints.data[match] - wanted.keypoints.data[index]
                worst = max(worst, float(difference.abs().max()))
            if wanted.masks is not None:
                a, b = wanted.masks.data[index].bool(), got.masks.data[match].bool()
                lowest_iou = min(lowest_iou, float((a & b).sum() / (a | b).sum()))
            count += 1
    print(f"{count} matched, worst {worst:.4f} px, lowest mask IoU {lowest_iou:.4f}")
    assert count >= least and worst < 0.5 and lowest_iou > 0.97


@over_both
@pytest.mark.parametrize("task", ["detect", "pose", "segment", "obb"])
def test_each_task_gives_what_the_local_file_gives(server, models, scheme, task):
    local, served = yolo(models / f"{task}.torchscript", task), remote(server, scheme, task, task)
    for source, size in [(PICTURES[0], 320), (PICTURES[1], 256), (PICTURES, 192)]:
        assert_same(predict(local, source, imgsz=size), served.predict(source, imgsz=size))


@over_both
def test_a_fixed_size_is_told_to_the_client(server, models, scheme):
    expected = predict(yolo(models / "fixed.torchscript", "detect"), PICTURES[1])
    assert_same(expected, remote(server, scheme, "fixed").predict(PICTURES[1]))


@over_both
def test_a_model_in_a_subfolder_has_an_alias_and_its_odd_names(server, scheme):
    (result,) = remote(server, scheme, "shop:odd").predict(PICTURES[0], imgsz=320)
    assert result.names == dict(enumerate(ODD_LABELS)) and len(result) > 0


def test_the_clients_own_threshold_may_be_low(server, client):
    (result,) = remote(server, "grpc", "detect").predict(
        PICTURES[0][..., ::-1], imgsz=320, conf=0.02
    )
    expected = client.detect(PICTURES[0], min_score=0.02)
    assert expected.scores.min() < 0.05
    np.testing.assert_allclose(result.boxes.conf, expected.scores, atol=1e-4)


@over_both
def test_tracking_follows_a_pan_as_with_the_local_file(server, models, scheme):
    scene = picture(3, 400, 256)
    frames = [np.ascontiguousarray(scene[:, left : left + 320]) for left in (0, 0, 16, 32)]

    def track(model):
        with torch.jit.optimized_execution(False):
            return [model.track(frame, imgsz=320, persist=True)[0].boxes for frame in frames]

    expected = track(yolo(models / "detect.torchscript", "detect"))
    actual = track(remote(server, scheme, "detect"))
    assert len(actual[0]) > 1 and actual[0].id.tolist() == actual[-1].id.tolist()
    for wanted, got in zip(expected, actual, strict=True):
        np.testing.assert_allclose(got.xyxy, wanted.xyxy, atol=0.5)


def test_a_model_that_loads_on_demand_has_its_names_at_the_first_call(models):
    with Server(models, "--load", "on-demand") as server:
        for scheme, name in [("grpc", "pose"), ("http", "segment")]:
            (result,) = remote(server, scheme, name, name).predict(PICTURES[0], imgsz=320)
            assert result.names[2] == "dog" and len(result) > 0
        assert server.metric("boxserve_requests_total") == 4  # Two of them are its warm-ups.


@pytest.mark.parametrize(
    ("name", "task", "folder"),
    [
        ("yolov8n", "detect", "coco/images"),
        ("yolov8n-face", "pose", "faces"),
        ("yolov8n-seg", "segment", "coco/images"),
    ],
)
def test_a_trained_model_gives_what_its_checkpoint_gives(tmp_path, name, task, folder):
    photos = shared_photos(folder)[:8]
    (tmp_path / "best.torchscript").symlink_to(ultralytics_export(name, dynamic=True))
    local = yolo(checkpoint(name))
    expected = [local.predict(photo, imgsz=640)[0] for photo in photos]
    with Server(tmp_path) as server:
        for scheme in ("grpc", "http"):
            served = remote(server, scheme, "best", task)
            assert_same(expected, [served.predict(photo)[0] for photo in photos], least=15)


@pytest.mark.parametrize("head", ["OBB", "OBB26"])
def test_a_real_oriented_head_gives_what_its_checkpoint_gives(tmp_path, head):
    weights = rig.seeded_file(f"{head}.pt", write_small_yolo, head)
    expected = [yolo(weights).predict(each)[0] for each in PICTURES]
    with Server(rig.fill(tmp_path, {"best": rig.our_export(weights)})) as server:
        for scheme in ("grpc", "http"):
            served = remote(server, scheme, "best", "obb")
            assert_same(expected, [served.predict(each, imgsz=SIDE)[0] for each in PICTURES])
