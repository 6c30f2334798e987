"""input_size, class_ids, label_min_scores and agnostic_nms, and the digest of what answered."""

import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

import boxserve
from tests.e2e.families import rig
from tests.e2e.protocols.conftest import ODD_LABELS
from tests.support.data import RCNN, shared_data
from tests.support.models import picture, tiny_yolo, ultralytics_export
from tests.support.seeded_detrs import write_transformers_folder
from tests.support.server import Server, run_boxserve, wait_until

PICTURE = picture(0, 400, 300)


@pytest.fixture(params=["grpc", "http"])
def either(server, request):
    return server.client(getattr(server, request.param))


def assert_equal(actual, expected):
    assert actual.labels == expected.labels and len(actual) > 0
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=1e-3)


@pytest.mark.parametrize("task", ["detect", "obb"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"input_size": 160}, {"imgsz": 160}),
        ({"input_size": 448}, {"imgsz": 448}),
        ({"class_ids": [0, 2]}, {"classes": [0, 2]}),
        ({"agnostic_nms": True}, {"agnostic_nms": True}),
    ],
    ids=str,
)
def test_an_option_does_what_ultralytics_does(either, models, task, ours, theirs):
    from ultralytics import YOLO

    with torch.jit.optimized_execution(False):
        local = YOLO(models / f"{task}.torchscript", task=task)
        (result,) = local.predict(PICTURE[..., ::-1], **{"imgsz": 320, "iou": 0.3} | theirs)
    found = either.detect(PICTURE, model=task, nms_iou=0.3, **ours)
    assert 3 < len(found) != len(either.detect(PICTURE, model=task, nms_iou=0.3))
    expected = result.obb or result.boxes
    np.testing.assert_array_equal(found.class_ids, expected.cls)
    places = (
        (found.oriented_boxes, expected.xywhr) if task == "obb" else (found.boxes, expected.xyxy)
    )
    np.testing.assert_allclose(*places, atol=0.05)


@pytest.mark.parametrize("model", ["detect", "obb"])
def test_a_label_has_its_own_threshold_before_the_limit_counts(either, model):
    everything = either.detect(PICTURE, model=model, min_score=0.1)
    expected = everything[everything.scores > np.array([0.3, 0.1, 0.7])[everything.class_ids]]
    options = {"model": model, "min_score": 0.3, "label_min_scores": {"car": 0.1, "dog": 0.7}}
    assert expected.scores.min() < 0.3 and not everything.truncated
    assert_equal(either.detect(PICTURE, **options), expected)
    most = len(expected) - 1
    assert_equal(either.detect(PICTURE, max_detections=most, **options), expected[:most])


def test_a_box_below_its_threshold_drops_no_other_class(client):
    options = {"agnostic_nms": True, "nms_iou": 0.2}
    found = client.detect(PICTURE, label_min_scores={"person": 1, "dog": 1}, **options)
    assert_equal(found, client.detect(PICTURE, labels="car", **options))
    assert len(found) > client.detect(PICTURE, **options).labels.count("car")


def test_labels_and_class_ids_add_up_and_a_label_may_have_a_comma(either):
    assert set(either.detect(PICTURE, labels="car", class_ids=np.array([2])).labels) == {
        "car",
        "dog",
    }
    odd = either.detect(
        PICTURE, model="shop/odd", labels=ODD_LABELS[0], label_min_scores={ODD_LABELS[0]: 0.1}
    )
    assert set(odd.labels) == {ODD_LABELS[0]} and odd.scores.min() < 0.25


def test_agnostic_nms_also_merges_tiles_across_classes(client):
    def count(**options):
        # At an IoU of 1 NMS drops nothing, so only the merge can.
        return len(client.detect(PICTURE, nms_iou=1, max_detections=2000, **options))

    assert count(agnostic_nms=True) == count()
    assert 0 < count(agnostic_nms=True, tiling=True) < count(tiling=True)


def test_requests_with_different_options_share_a_batch(tmp_path):
    choices = [{}, {"agnostic_nms": True}, {"label_min_scores": {"car": 0.1}}, {"input_size": 192}]
    tiny_yolo(tmp_path / "slow.torchscript", slowness=1)
    with (
        Server(tmp_path, "--max-batch", 4, "--max-batch-wait", "50ms") as server,
        ThreadPoolExecutor(12) as pool,
    ):
        batching = server.client()
        alone = [batching.detect(PICTURE, nms_iou=0.3, **options) for options in choices]
        together = list(
            pool.map(lambda options: batching.detect(PICTURE, nms_iou=0.3, **options), choices * 9)
        )
    assert max(found.execution.batch_size for found in together) > 1
    for found, expected in zip(together, alone * 9, strict=True):
        assert_equal(found, expected)


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        ({"input_size": 1000}, "INVALID_ARGUMENT", "multiples of 32, such as 992"),
        ({"input_size": 0}, "INVALID_ARGUMENT", "at least 32"),
        ({"input_size": 2080}, "RESOURCE_EXHAUSTED", "--max-input-size"),
        ({"input_size": 2**31 - 32}, "RESOURCE_EXHAUSTED", "--max-input-size"),
        ({"input_size": 640, "model": "fixed"}, "INVALID_ARGUMENT", "cannot be set"),
        ({"class_ids": 3}, "INVALID_ARGUMENT", "from 0 to 2"),
        ({"class_ids": [-1]}, "INVALID_ARGUMENT", "from 0 to 2"),
        ({"class_ids": "car"}, "INVALID_ARGUMENT", "whole number"),
        ({"labels": "car,dgo"}, "INVALID_ARGUMENT", "Did you mean 'dog'"),
        ({"label_min_scores": {"cra": 0.5}}, "INVALID_ARGUMENT", "Did you mean 'car'"),
        (
            {"label_min_scores": {"car": 50}},
            "INVALID_ARGUMENT",
            "for 'car' must be a number from 0 to 1",
        ),
        ({"label_min_scores": {"car": float("nan")}}, "INVALID_ARGUMENT", "from 0 to 1"),
    ],
    ids=str,
)
def test_a_bad_option_is_refused_by_name(either, options, code, cause):
    with pytest.raises(boxserve.Error, match=cause) as refused:
        either.detect(PICTURE, **options)
    assert refused.value.code == code


@pytest.mark.parametrize("load", ["eager", "on-demand"])
def test_an_input_size_is_charged_to_admission(models, load):
    with Server(
        models / "detect.torchscript", "--max-pixels-in-flight", "1MP", "--load", load
    ) as server:
        with pytest.raises(boxserve.Error, match="1228800 pixels once enlarged"):
            server.client().detect(PICTURE, input_size=1280)
        assert server.client().detect(PICTURE, input_size=1024)


def test_an_rcnn_takes_a_shorter_side_unless_it_resizes_by_itself(tmp_path):
    for name, sizes in {"small": (150, 250), "large": (300, 500)}.items():
        (tmp_path / f"{name}.ts").symlink_to(RCNN / "detectron2/scripting.ts")
        (tmp_path / f"{name}.yaml").write_text("min_size: {}\nmax_size: {}".format(*sizes))
    (tmp_path / "torchvision.ts").symlink_to(RCNN / "torchvision/scripting.ts")
    with Server(tmp_path) as server:
        client = server.client()
        for photo in (RCNN / "pictures/4_640x480.png", RCNN / "pictures/6_600x250.png"):
            assert_equal(
                client.detect(photo, model="small", input_size=300),
                client.detect(photo, model="large"),
            )
        for option in ("input_size", "agnostic_nms"):
            with pytest.raises(boxserve.Error, match=f"{option} cannot be set"):
                client.detect(photo, model="torchvision", **{option: 320})


def test_a_detr_and_a_yunet_at_a_requests_size_are_as_at_their_yamls(tmp_path):
    detr = rig.our_export(
        rig.seeded_file("conditional_detr", write_transformers_folder, "conditional_detr")
    )
    yunet = shared_data("onnx/yunet_n_dynamic.onnx")
    rig.fill(tmp_path, {"detr": detr, "detr_told": detr, "yunet": yunet, "yunet_told": yunet})
    (tmp_path / "detr_told.yaml").write_text("min_size: 96")
    (tmp_path / "yunet_told.yaml").write_text("input_size: 320")
    with Server(tmp_path) as server:
        client = server.client()
        for model, image, side in [
            ("detr", PICTURE, 96),
            ("yunet", shared_data("faces/2008_002470.jpg"), 320),
        ]:
            found, usual = (
                client.detect(image, model=model, min_score=0.2, input_size=each)
                for each in (side, None)
            )
            assert_equal(found, client.detect(image, model=f"{model}_told", min_score=0.2))
            assert found.scores[0] != usual.scores[0]


def test_a_larger_input_finds_a_crowds_small_faces(tmp_path):
    photo = shared_data("faces/0_Parade_marchingband_1_465.jpg")
    (tmp_path / "face.ts").symlink_to(ultralytics_export("yolov8n-face", dynamic=True))
    with Server(tmp_path) as server:
        usual, larger = (
            len(server.client().detect(photo, input_size=side)) for side in (None, 1280)
        )
    assert larger > 5 * usual > 0


def test_the_yaml_gives_defaults_that_min_score_turns_off(models, client, tmp_path):
    for name, scores in {
        "own": "{car: 0.1, dog: 0.7}",
        "unknown": "{cat: 0.5}",
        "list": "[0.5]",
    }.items():
        shutil.copy(models / "detect.torchscript", tmp_path / f"{name}.torchscript")
        (tmp_path / f"{name}.yaml").write_text(f"min_score: 0.3\nlabel_min_scores: {scores}")
    with Server(tmp_path) as server:
        for own in (server.client(), server.client(server.http)):
            assert own.model("own").label_min_scores == pytest.approx({"car": 0.1, "dog": 0.7})
        assert_equal(
            own.detect(PICTURE),
            client.detect(PICTURE, min_score=0.3, label_min_scores={"car": 0.1, "dog": 0.7}),
        )
        assert_equal(
            own.detect(PICTURE, label_min_scores={"dog": 0.3}),
            client.detect(PICTURE, min_score=0.3, label_min_scores={"car": 0.1}),
        )
        assert_equal(own.detect(PICTURE, min_score=0.4), client.detect(PICTURE, min_score=0.4))
        assert (
            "no label 'cat'" in own.model("unknown").error and "line 2" in own.model("list").error
        )


def test_the_command_line_has_the_options(server, client, tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "a.png")
    flags = [
        "--input-size=256",
        "--class-ids=1,2",
        "--label-min-scores=car:0.1,dog:0.5",
        "--agnostic-nms",
        "--nms-iou=0.2",
    ]
    reply = json.loads(
        run_boxserve("detect", tmp_path / "a.png", "--server", server.grpc, "--json", *flags).stdout
    )
    found = client.detect(
        PICTURE,
        input_size=256,
        class_ids=[1, 2],
        label_min_scores={"car": 0.1, "dog": 0.5},
        agnostic_nms=True,
        nms_iou=0.2,
    )
    assert len(found) > 3
    np.testing.assert_allclose(
        [each["score"] for each in reply["detections"]], found.scores, atol=1e-6
    )


def test_the_digest_follows_a_roll_out_a_bad_file_and_a_roll_back(models, tmp_path):
    old, new = ((models / f"{name}.torchscript").read_bytes() for name in ("detect", "pose"))

    def put(content):
        (tmp_path / ".part").write_bytes(content)
        (tmp_path / ".part").replace(tmp_path / "m.torchscript")

    put(old)
    with Server(tmp_path, "--poll-interval", "20ms", "--log-requests", "on") as server:
        grpc, http = server.client(), server.client(server.http)

        def assert_serves(content, request_id):
            digest = hashlib.sha256(content).hexdigest()
            wait_until(lambda: grpc.model().model_digest == digest, "the new file")
            assert http.model().model_digest == digest
            for client in (grpc, http):
                found = client.detect(PICTURE, request_id=request_id)
                assert found.model_digest == digest and bool(found.keypoints.size) == (
                    content is new
                )
            infos = [s.labels for s in server.samples() if s.name == "boxserve_model_info"]
            assert infos == [{"model": "m", "digest": digest}]
            server.wait_for_log(f"is ready.*model_digest={digest}")
            server.wait_for_log(f"request_id={request_id} .*model_digest={digest}")

        assert_serves(old, "first")
        put(new)
        assert_serves(new, "rolled-out")
        put(b"not a model")
        wait_until(lambda: grpc.model().error, "the load to fail")
        assert_serves(new, "stale")
        put(old)
        assert_serves(old, "rolled-back")
