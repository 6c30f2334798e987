"""Oriented boxes are those that Ultralytics finds, and reach every client."""

import json

import cv2
import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import boxserve
from tests.clients.comfy import NODES, load_nodes, run_node
from tests.e2e.families import rig
from tests.support.derived import Wrapped, trace
from tests.support.lookalikes import frozen
from tests.support.models import picture, ultralytics_export
from tests.support.onnx_models import ultralytics_onnx
from tests.support.seeded_heads import SIDE, write_small_yolo
from tests.support.server import run_boxserve

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

# The head, and what Ultralytics' exporter is given. nms=False selects the end-to-end head.
EXPORTS = {
    "fixed": ("OBB", {}),
    "built_in_nms": ("OBB", {"nms": True}),
    "end_to_end": ("OBB26", {"nms": False}),
    "onnx": ("OBB", {"dynamic": True}),
    "onnx_built_in_nms": ("OBB", {"nms": True}),
    "onnx_end_to_end": ("OBB26", {"nms": False}),
}


def checkpoint(head):
    return rig.seeded_file(f"{head}.pt", write_small_yolo, head)


def exported(name):
    head, options = EXPORTS[name]
    export = ultralytics_onnx if name.startswith("onnx") else ultralytics_export
    return export(checkpoint(head), imgsz=SIDE, **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oriented")
    eager = torch.load(checkpoint("OBB"), weights_only=False)["model"]
    trace(Wrapped(eager, lambda model, images: model(images)[0]), folder / "by_hand.ts", side=SIDE)
    frozen(folder / "by_hand.ts", folder / "by_hand_frozen.ts")
    angle_first = Wrapped(
        eager, lambda model, images: model(images)[0][:, [0, 1, 2, 3, 7, 4, 5, 6]]
    )
    trace(angle_first, folder / "angle_first.ts", side=SIDE)
    bare = onnx.load(exported("onnx"))
    bare.ClearField("metadata_props")
    onnx.save(bare, folder / "bare_onnx.onnx")
    for name in ("by_hand", "by_hand_frozen", "bare_onnx", "angle_first"):
        (folder / f"{name}.yaml").write_text(f"input_size: {SIDE}\nlabels: [ship, car, pool]")
    ours = {head: rig.our_export(checkpoint(head)) for head in ("OBB", "OBB26")}
    return rig.fill(folder, ours | {name: exported(name) for name in EXPORTS})


def assert_ultralytics_boxes(model, photos, actual, **options):
    rig.assert_agree(photos, rig.ultralytics_answers(model, "obb", photos, **options), actual, 0.25)
    results = rig.ultralytics_results(model, "obb", tuple(photos), **options)
    for result, found in zip(results, actual, strict=True):
        # An angle's error counts as it moves a point 100 px away.
        errors = np.abs(result.obb.xywhr[:, None] - found.oriented_boxes) * (1, 1, 1, 1, 100)
        assert errors.max(2).min(1)[result.obb.conf > 0.251].max() < 0.1


@pytest.mark.parametrize("head", ["OBB", "OBB26"])
def test_our_export_finds_what_its_checkpoint_finds(detect, photos, head):
    assert_ultralytics_boxes(checkpoint(head), photos, detect(head, photos))


@pytest.mark.parametrize("name", EXPORTS)
def test_ultralytics_own_exports_agree_with_it(detect, photos, name):
    assert_ultralytics_boxes(exported(name), photos, detect(name, photos))


def test_nms_follows_the_requests_threshold_as_ultralytics_does(detect, photos):
    loose = detect("OBB", photos, nms_iou=0.85)
    assert_ultralytics_boxes(checkpoint("OBB"), photos, loose, iou=0.85)
    assert len(loose[0]) > len(detect("OBB", photos[:1])[0])


@pytest.mark.parametrize("name", ["by_hand", "by_hand_frozen", "bare_onnx"])
def test_without_metadata_the_angle_is_not_taken_for_a_class(client, name):
    image = picture(1, SIDE, SIDE)
    found, expected = client.detect(image, model=name), client.detect(image, model="OBB")
    assert len(expected) >= 10
    np.testing.assert_allclose(found.oriented_boxes, expected.oriented_boxes, atol=0.01)


def test_an_angle_in_another_place_is_refused(client):
    assert "boxserve-models export" in client.model("angle_first").error


def test_limits_hold_and_say_what_they_cut(client, photos):
    whole = client.detect(photos[0], model="OBB")
    few = client.detect(photos[0], model="OBB", max_detections=3)
    cars = client.detect(photos[0], model="OBB", labels=["car"])
    assert (whole.truncated, few.truncated) == (False, True)
    np.testing.assert_array_equal(few.oriented_boxes, whole[:3].oriented_boxes)
    assert 0 < len(cars) < len(whole)
    np.testing.assert_allclose(cars.corners, whole[whole.class_ids == 1].corners, atol=1e-3)


@pytest.mark.parametrize("name", ["built_in_nms", "onnx_built_in_nms"])
@pytest.mark.parametrize(("option", "baked"), [("nms_iou", "0.7 baked"), ("min_score", "to 0.25")])
def test_thresholds_in_the_graph_are_read(client, photos, name, option, baked):
    with pytest.raises(boxserve.Error, match=baked):
        client.detect(photos[0], model=name, **{option: 0.1})


@pytest.mark.parametrize("file", ["OBB.torchscript", "onnx.onnx"])
def test_the_head_is_sparse_on_the_cpu(folder, file):
    report = " ".join(run_boxserve("inspect", folder / file).stdout.split())
    assert "sparse YOLO head, fused convolutions" in report


def test_tiles_put_boxes_where_they_are_in_the_whole_image(client):
    image = picture(2, 3 * SIDE, 2 * SIDE)
    options = {"model": "OBB26", "min_score": 0.15}
    tiled = client.detect(image, tiling=True, max_detections=5000, **options)
    last_tile = client.detect(image[-SIDE:, -SIDE:], **options)
    # These lie where no other tile reaches.
    own = last_tile[(last_tile.boxes[:, :2] > SIDE / 2).all(1)]
    expected = own.oriented_boxes + np.array([2 * SIDE, SIDE, 0, 0, 0])
    errors = np.abs(expected[:, None] - tiled.oriented_boxes).max(2).min(1)
    assert len(own) >= 5
    assert np.mean(errors < 0.01) >= 0.8, "the whole image's pass may take the place of a few"
    hulls = np.hstack([tiled.corners.min(1), tiled.corners.max(1)])
    np.testing.assert_allclose(tiled.boxes, hulls.clip(0, (3 * SIDE, 2 * SIDE) * 2), atol=0.01)


def test_http_gives_what_grpc_gives_and_the_corners_are_ultralytics(server, client, photos):
    found = server.client(server.http).detect(photos[0], model="OBB")
    np.testing.assert_allclose(
        found.oriented_boxes, client.detect(photos[0], model="OBB").oriented_boxes, atol=1e-4
    )
    theirs = rig.ultralytics_results(checkpoint("OBB"), "obb", tuple(photos))[0].obb.xyxyxyxy[0]
    assert np.abs(theirs[:, None] - found.corners[0]).max(2).min(1).max() < 0.1
    assert server.client(server.http).model("OBB").has_oriented_boxes
    box, _, _, _, _, _ = first = next(iter(found))
    assert (box, list(first.oriented_box)) == (
        found.boxes[0].tolist(),
        found.oriented_boxes[0].tolist(),
    )


def test_python_and_the_command_line_draw_the_turned_sides(server, client, tmp_path):
    image = picture(5, 640, 640)
    Image.fromarray(image).save(tmp_path / "harbour.png")
    found = client.detect(image, model="OBB26", max_detections=1)
    flags = ("--server", server.grpc, "--model", "OBB26", "--max-detections", 1)
    printed = run_boxserve("detect", tmp_path / "harbour.png", *flags, "--json", "--draw", tmp_path)
    table = run_boxserve("detect", tmp_path / "harbour.png", *flags).stdout
    assert f"{np.degrees(found.oriented_boxes[0, 4]):.1f}" in table

    corners = found.corners[0]
    on_sides = np.linspace(corners, np.roll(corners, 1, 0), 9).reshape(-1, 2).round().astype(int)
    x, y = on_sides[((on_sides >= 0) & (on_sides < 640)).all(1)].T
    assert len(x) >= 9 and abs(np.sin(2 * found.oriented_boxes[0, 4])) > 0.2
    for drawn in (found.draw(), Image.open(json.loads(printed.stdout)["drawn"])):
        changed = (np.asarray(drawn) != image).any(2).astype(np.uint8)
        assert cv2.dilate(changed, None)[y, x].all() and changed.mean() < 0.05


def test_comfyui_masks_are_the_turned_rectangles(server, client, monkeypatch):
    monkeypatch.setenv("BOXSERVE_URL", server.http)
    image = picture(5, 400, 400)
    found = client.detect(image, model="OBB26", max_detections=3)
    threshold = float(found.scores[1:].mean())
    inputs = {"image": torch.from_numpy(image)[None] / 255, "threshold": threshold}
    filled = np.zeros((400, 400), np.uint8)
    for corners in found.corners[:2]:
        cv2.fillConvexPoly(filled, np.round((corners - 0.5) * 16).astype(np.int32), 1, shift=4)

    (mask,) = run_node(load_nodes(NODES), "BoxserveDetect", model="OBB26", **inputs)[0].numpy()

    assert 0.05 < filled.mean() < 0.9
    assert (mask != filled).mean() < 0.01
