"""`boxserve detect --format`, read back by Ultralytics' loader and by pycocotools."""

import json
import os

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from tests.e2e.protocols.conftest import ODD_LABELS
from tests.support.labelling import write_labels
from tests.support.models import picture, ultralytics_export
from tests.support.parity import shared_photos
from tests.support.server import Server, run_boxserve

# Each file, and its name in the dataset.
NAMES = {
    "a.jpg": "a.jpg",
    "a.png": "a-2.png",
    "deep/b c.v1.png": "deep/b c.v1.png",
    "grey.png": "grey.png",
}


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    (folder / "deep").mkdir(parents=True)
    for seed, name in enumerate(NAMES):
        pixels = (
            np.full((60, 80, 3), 114, np.uint8)
            if name == "grey.png"
            else picture(seed, 320 - 40 * seed, 240)
        )
        Image.fromarray(pixels).save(folder / name)
    return folder


def label(server, photos, out, kind, model, *flags, status=0):
    result = write_labels(server, photos, out, kind, model, *flags)
    assert result.returncode == status, result.stderr
    return result


def load_yolo(folder, task):
    from ultralytics.data.dataset import YOLODataset
    from ultralytics.data.utils import check_det_dataset

    data = check_det_dataset(folder / "data.yaml", autodownload=False)
    dataset = YOLODataset(img_path=data["val"], data=data, task=task, augment=False, imgsz=64)
    assert len(dataset[0]["cls"]) > 0
    return data, {
        os.path.relpath(each["im_file"], folder / "images"): each for each in dataset.labels
    }


def with_area(found):
    kept = (found.boxes[:, 2:] > found.boxes[:, :2]).all(axis=1)
    return found[kept]


def rasterised(polygons, found):
    runs = coco_mask.frPyObjects(polygons, found.image_height, found.image_width)
    return coco_mask.decode(coco_mask.merge(runs)).astype(bool)


def assert_covers(drawn, masks):
    """Only specks of a pixel, and the steps along an edge, may differ."""
    ious = np.array([(a & b).sum() / (a | b).sum() for a, b in zip(drawn, masks, strict=True)])
    large = np.array([mask.sum() > 200 for mask in masks])
    print(f"{large.sum()} masks: IoU {ious[large].mean():.4f}, at least {ious[large].min():.4f}")
    assert large.sum() > 10 and ious[large].min() > 0.9 and ious[large].mean() > 0.97


def outlined(found):
    """A mask with no two pixels that touch has no polygon."""
    from scipy import ndimage

    sizes = [
        np.bincount(ndimage.label(mask, np.ones((3, 3)))[0].ravel())[1:] for mask in found.masks
    ]
    return found[np.array([each.max(initial=0) > 1 for each in sizes], bool)]


@pytest.mark.parametrize("task", ["detect", "pose", "segment", "obb"])
def test_ultralytics_reads_the_yolo_labels(server, client, photos, tmp_path, task):
    label(server, photos, tmp_path / "out", "yolo", task)
    data, loaded = load_yolo(tmp_path / "out", task)
    assert data["names"] == {0: "person", 1: "car", 2: "dog"} and set(loaded) == set(NAMES.values())

    drawn, masks = [], []
    for source, name in NAMES.items():
        found = with_area(client.detect(photos / source, model=task, with_masks=task == "segment"))
        found = outlined(found) if task == "segment" else found
        size, labels = np.array([found.image_width, found.image_height]), loaded[name]
        assert labels["cls"].ravel().tolist() == found.class_ids.tolist()
        assert (len(found) == 0) == (name == "grey.png")
        if len(found) == 0:
            continue
        if task == "segment":
            drawn += [
                rasterised([(each * size).ravel().tolist()], found) for each in labels["segments"]
            ]
            masks += list(found.masks)
        elif task == "obb":
            np.testing.assert_allclose(
                np.array(labels["segments"]) * size, found.corners.clip(0, size), atol=0.01
            )
        else:
            centres, sides = np.split(labels["bboxes"] * np.tile(size, 2), 2, axis=1)
            np.testing.assert_allclose(
                np.hstack([centres - sides / 2, centres + sides / 2]), found.boxes, atol=0.01
            )
        if task == "pose":
            visible = found.keypoints[..., 2:] >= 0.5
            expected = np.concatenate(
                [found.keypoints[..., :2] / size * visible, 2 * visible], axis=2
            )
            np.testing.assert_allclose(labels["keypoints"], expected, atol=1e-5)
    if task == "segment":
        assert_covers(drawn, masks)


@pytest.mark.parametrize("task", ["detect", "pose", "segment", "obb"])
def test_pycocotools_reads_the_coco_labels(server, client, photos, tmp_path, task):
    label(server, photos, tmp_path / "out", "coco", task)
    coco = COCO(tmp_path / "out/annotations.json")
    assert [image["file_name"] for image in coco.imgs.values()] == list(NAMES.values())

    drawn, masks = [], []
    for source, image in zip(NAMES, coco.imgs.values(), strict=True):
        assert (tmp_path / "out/images" / image["file_name"]).samefile(photos / source)
        found = with_area(client.detect(photos / source, model=task, with_masks=task == "segment"))
        found = outlined(found) if task == "segment" else found
        size = (image["width"], image["height"])
        assert size == (found.image_width, found.image_height)
        for index, (annotation, row) in enumerate(
            zip(coco.imgToAnns[image["id"]], found, strict=True)
        ):
            x, y, width, height = annotation["bbox"]
            assert [x, y, x + width, y + height] == pytest.approx(row.box, abs=0.011)
            assert coco.cats[annotation["category_id"]]["name"] == row.label
            if task == "segment":
                drawn.append(coco.annToMask(annotation).astype(bool))
                masks.append(found.masks[index])
                assert annotation["area"] == found.masks[index].sum()
            elif task == "obb":
                np.testing.assert_allclose(
                    annotation["segmentation"],
                    [np.clip(row.corners(), 0, size).ravel()],
                    atol=0.011,
                )
            elif task == "pose":
                expected = [
                    (x, y, 2) if score >= 0.5 else (0, 0, 0) for x, y, score in row.keypoints
                ]
                np.testing.assert_allclose(annotation["keypoints"], np.ravel(expected), atol=0.011)
    assert len(coco.anns) > 50
    if task == "segment":
        assert_covers(drawn, masks)


def test_real_masks_keep_their_shape_in_few_points(tmp_path):
    photos = shared_photos("coco/images")[:8]
    model = ultralytics_export("yolov8n-seg", dynamic=True)
    result = run_boxserve("detect", *photos, "--model", model, "--format=coco", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    coco = COCO(tmp_path / "annotations.json")
    with Server(model) as server:
        results = [outlined(server.client().detect(photo, with_masks=True)) for photo in photos]

    drawn = [coco.annToMask(each).astype(bool) for each in coco.anns.values()]
    assert_covers(drawn, [mask for found in results for mask in found.masks])
    assert np.median([sum(map(len, each["segmentation"])) / 2 for each in coco.anns.values()]) < 150


def test_odd_names_survive_and_a_bad_photo_loses_only_itself(server, photos, tmp_path):
    (photos / "cut.jpg").write_bytes((photos / "a.jpg").read_bytes()[:300])
    for kind in ("yolo", "coco"):
        assert (
            "cut.jpg" in label(server, photos, tmp_path / "out", kind, "shop/odd", status=1).stderr
        )
    data, loaded = load_yolo(tmp_path / "out", "detect")
    coco = json.loads((tmp_path / "out/annotations.json").read_text())
    assert (
        tuple(data["names"].values())
        == tuple(each["name"] for each in coco["categories"])
        == ODD_LABELS
    )
    assert set(loaded) == {image["file_name"] for image in coco["images"]} == set(NAMES.values())


def test_a_dataset_is_labelled_in_place_and_never_twice(server, photos, tmp_path):
    (photos / "a.png").unlink()
    images = photos.rename(tmp_path / "images")
    before = sorted(images.rglob("*"))
    label(server, images, tmp_path, "yolo", "detect")
    assert sorted(images.rglob("*")) == before
    (tmp_path / "labels/a.txt").write_text("corrected")
    assert "never replaced" in label(server, images, tmp_path, "yolo", "detect", status=1).stderr
    assert (tmp_path / "labels/a.txt").read_text() == "corrected"
    assert "go together" in run_boxserve("detect", images, "--format", "yolo").stderr


def test_a_model_that_loads_on_demand_gives_its_masks_and_names(models, photos, tmp_path):
    with Server(models, "--load", "on-demand") as server:
        label(server, photos, tmp_path / "out", "coco", "segment")
    coco = COCO(tmp_path / "out/annotations.json")
    assert coco.cats[3]["name"] == "dog" and coco.anns[1]["segmentation"]
