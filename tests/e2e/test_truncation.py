"""A reply says when a limit has cut it, and a limit for one pass does not bind a tiled image."""

import numpy as np
import pytest

import boxserve
from tests.support.data import RCNN
from tests.support.models import picture
from tests.support.server import Server, run_boxserve
from tests.support.simulated.zoo import folder_of, images_for

MODELS = ("yolo", "detr", "torchvision", "caffe2", "traced", "scripted")
QUERIES = 20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(folder_of(tmp_path_factory.mktemp("limits"), *MODELS)) as running:
        yield running


@pytest.mark.parametrize("transport", ["grpc", "http"])
@pytest.mark.parametrize("model", MODELS)
def test_truncated_is_set_if_and_only_if_there_was_more(server, model, transport):
    client, image = server.client(getattr(server, transport)), images_for(model)[0]
    # High enough that the DETR leaves some of its queries unused.
    floor = float(np.median(client.detect(image, model=model).scores)) if model == "detr" else None
    whole = client.detect(image, model=model, min_score=floor)
    count = len(whole.scores)
    assert count >= 2 and not whole.truncated

    exact, short = (
        client.detect(image, model=model, min_score=floor, max_detections=most)
        for most in (count, count - 1)
    )
    assert (len(exact.scores), exact.truncated) == (count, False)
    assert short.truncated
    np.testing.assert_array_equal(short.boxes, whole.boxes[:-1])


def test_a_model_that_has_used_every_query_may_have_seen_more(server):
    found = server.client().detect(picture(), model="detr", min_score=0)
    assert (len(found.scores), found.truncated) == (QUERIES, True)


def test_tiles_give_more_than_one_pass_can(server):
    client, crowd = server.client(), picture(0, 640, 640)
    options = {"model": "detr", "tiling": boxserve.Tiling(tile_size=128)}
    by_default = client.detect(crowd, **options)
    assert len(by_default.scores) > 2 * QUERIES

    limited = client.detect(crowd, max_detections=QUERIES + 5, **options)
    assert limited.truncated
    np.testing.assert_array_equal(limited.boxes, by_default.boxes[: QUERIES + 5])


def test_the_command_line_says_that_the_list_was_cut(server):
    photo = RCNN / "pictures/0_256x256.png"
    command = ("detect", photo, "--server", server.grpc, "--model", "torchvision")
    assert "--max-detections" in run_boxserve(*command, "--max-detections", 2).stdout
    assert "--max-detections" not in run_boxserve(*command).stdout
