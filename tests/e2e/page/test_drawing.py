"""What the page draws, against what the Python client gets over gRPC."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.e2e.page.driver import BOXES_ON_SCREEN, assert_same_rows, encoded
from tests.support.data import RCNN
from tests.support.images import reference


def test_boxes_follow_the_picture_and_the_thresholds(tab, client):
    photo = encoded()
    tab.pick(photo)
    tab.assert_shows(client.detect(photo))

    counts = set()
    for min_score in (0.5, 0.15):
        tab.set("Minimum score", min_score)
        found = client.detect(photo, min_score=min_score)
        tab.assert_shows(found)
        counts.add(len(found.boxes))
    tab.set("Overlap allowed", 0.1)
    found = client.detect(photo, min_score=0.15, nms_iou=0.1)
    tab.assert_shows(found)
    assert len(counts | {len(found.boxes)}) == 3

    tab.set("Minimum score", 1)
    expect(tab["#count"]).to_have_text("Nothing found")
    expect(tab["#shapes rect"]).to_have_count(0)


@pytest.mark.parametrize(
    ("image_format", "orientations"),
    [("JPEG", (3, 6)), ("AVIF", (2, 6)), ("WEBP", (3, 6)), ("PNG", range(1, 9))],
)
def test_a_rotated_picture_is_upright_under_its_boxes(tab, client, image_format, orientations):
    for orientation in orientations:
        photo = encoded(image_format, orientation)
        tab.pick(photo)
        upright = reference(photo).astype(float)
        assert upright.shape[:2] == ((320, 240) if orientation > 4 else (240, 320))
        expect(tab["#image"]).to_be_visible()
        assert np.abs(tab.pixels("#image")[..., :3] - upright).mean() < 4, orientation
        tab.assert_shows(client.detect(photo))


def test_a_picture_that_the_browser_cannot_show_gets_boxes_on_a_blank(tab, client):
    tab.pick(encoded(size=(240, 320)))
    photo = encoded("TIFF", orientation=6, seed=1)
    tab.pick(photo, "scan.tif")
    expect(tab["#image"]).to_be_hidden()
    expect(tab["#no-preview"]).to_be_visible()
    expect(tab["#file-size"]).to_have_text("240 \N{MULTIPLICATION SIGN} 320")
    tab.assert_shows(client.detect(photo))


def test_visible_landmarks_are_drawn(tab, client):
    tab.set("Model", "landmarks")
    tab.pick(encoded())
    points = client.detect(encoded(), model="landmarks").keypoints.reshape(-1, 3)
    paths = tab["#shapes .landmarks"].evaluate_all("all => all.map(p => p.getAttribute('d'))")
    drawn = np.array(re.findall(r"M(\S+) (\S+?)h0", "".join(paths)), float)
    assert len(drawn) < len(points)
    assert_same_rows(drawn, points[points[:, 2] >= 0.5, :2], tolerance=0.01)


def test_oriented_boxes_are_drawn_at_their_angles(tab, client):
    tab.set("Model", "oriented")
    tab.pick(encoded())
    found = client.detect(encoded(), model="oriented")
    diagonals = np.array(tab.page.evaluate(BOXES_ON_SCREEN)) * (320, 240, 320, 240)
    assert_same_rows(diagonals, found.corners[:, ::2].reshape(-1, 4), tolerance=0.1)
    degrees = round(float(np.degrees(found.oriented_boxes[0, 4])))
    expect(tab["#detections .hint"].first).to_contain_text(f", {degrees}°")


def test_masks_cover_exactly_the_clients_pixels(tab, client):
    tab.set("Model", "masks")
    tab.pick(encoded())
    masks = client.detect(encoded(), model="masks", with_masks=True).masks
    largest = int(masks.sum(axis=(1, 2)).argmax())
    assert 0 < masks[largest].sum() < masks.any(axis=0).sum()
    np.testing.assert_array_equal(tab.pixels("#masks")[..., 3] > 0, masks.any(axis=0))

    tab["#detections li"].nth(largest).hover()
    np.testing.assert_array_equal(tab.pixels("#masks")[..., 3] > 0, masks[largest])

    tab.set("Masks", False)
    expect(tab["#masks"]).to_be_hidden()


def test_tiling_is_switched_on(tab, client):
    photo = encoded("JPEG", size=(700, 500))
    tab.pick(photo)
    tab.set("Tiling", True)
    found = client.detect(photo, tiling=True)
    tab.assert_shows(found)
    expect(tab["#ran-on"]).to_contain_text(f"{found.execution.tile_count} tiles")


def test_times_device_and_fallbacks_are_the_replys(tab):
    tab.set("Model", "rcnn")
    with tab.page.expect_response("**/v1/detect?*") as reply:
        tab.pick((RCNN / "pictures" / "0_256x256.png").read_bytes())
    execution = reply.value.json()["execution"]
    names = [f"{name.lower()}Ms" for name in tab["#stages dt"].all_text_contents()]
    texts = [*tab["#stages dd"].all_text_contents(), tab["#total"].text_content()]
    times = [float(text.removesuffix(" ms")) for text in texts]
    shown = dict(zip([*names, "totalMs"], times, strict=True))
    assert shown == pytest.approx(execution["times"], abs=0.051)
    expect(tab["#ran-on"]).to_have_text("cpu · fp32")
    [fallback] = execution["fallbacks"]
    expect(tab["#fallbacks li"]).to_have_text([f"Device skipped · cuda:7{fallback['reason']}"])
