"""The options and the results that go by class."""

import json

import numpy as np
from playwright.sync_api import expect

from tests.e2e.page.driver import assert_same_rows, encoded
from tests.e2e.page.test_snippets import boxes_from_running, copied

PHOTO = encoded()


def type_in(tab, label, text):
    tab["#options"].get_by_label(label, exact=True).fill(text)
    tab.page.keyboard.press("Enter")
    tab.settle()


def test_counts_by_class_filter_the_labels(tab, client):
    tab.pick(PHOTO)
    found = client.detect(PHOTO)
    counts = [f"{found.labels.count(label)} {label}" for label in ("person", "car", "dog")]
    assert sorted(tab["#classes button"].all_text_contents()) == sorted(counts)

    for expected in (client.detect(PHOTO, labels="car"), found):
        tab["#classes"].get_by_text(counts[1]).click()
        tab.settle()
        tab.assert_shows(expected)

    type_in(tab, "Labels", "dog, cra")
    expect(tab["#error"]).to_contain_text("Did you mean 'car'")


def test_each_option_reaches_the_server_and_the_snippets(tab, client, tmp_path):
    (tmp_path / "photo.png").write_bytes(PHOTO)
    tab.pick(PHOTO)
    tab.set("Overlap allowed", 0.2)
    tab["#more summary"].click()
    options, counts = {"nms_iou": 0.2}, set()
    for label, text, option in [
        ("Input size", "448", {"input_size": 448}),
        ("Labels", "dog", {"labels": ["dog"]}),
        ("Class numbers", "1", {"class_ids": [1]}),
        ("Own scores", "car: 0.1, dog:0.5", {"label_min_scores": {"car": 0.1, "dog": 0.5}}),
        ("Drop across classes", True, {"agnostic_nms": True}),
    ]:
        tab.set(label, text) if text is True else type_in(tab, label, text)
        options |= option
        found = client.detect(PHOTO, **options)
        tab.assert_shows(found)
        counts.add(found.scores.sum())
    assert len(counts) == 5
    for language in ("Python", "curl", "grpcurl"):
        assert_same_rows(
            boxes_from_running(copied(tab, language), language, tmp_path), found.boxes, 0.01
        )

    tab.set("Model", "landmarks")
    tab.assert_shows(client.detect(PHOTO, model="landmarks", agnostic_nms=True))


def test_the_reply_is_downloaded_as_json(tab):
    with tab.page.expect_response("**/v1/detect?*") as reply:
        tab.pick(PHOTO, "street.v2.png")
    with tab.page.expect_download() as download:
        tab["#download"].click()
    assert download.value.suggested_filename == "street.v2.json"
    assert json.loads(download.value.path().read_text()) == reply.value.json()


def test_masks_of_one_class_have_a_colour_each(tab, client):
    tab.set("Model", "masks")
    type_in(tab, "Labels", "car")
    tab.pick(PHOTO)
    masks = client.detect(PHOTO, model="masks", labels="car", with_masks=True).masks
    own_pixels = [own for own in masks & (masks.sum(axis=0) == 1) if own.any()]
    colours = [np.unique(tab.pixels("#masks")[own], axis=0) for own in own_pixels]
    assert {len(each) for each in colours} == {1}
    assert len(np.unique(colours, axis=0)) == len(own_pixels) > 5
