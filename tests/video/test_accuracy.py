"""The tracker's default settings on a real clip."""

import pytest

from tests.support.data import shared_data
from tests.support.server import Server
from tests.video import pets


@pytest.fixture(scope="module")
def client():
    with Server(pets.model()) as server:
        yield server.client()


def test_people_are_followed_better_than_by_any_of_ultralytics_trackers(client):
    mota, idf1 = pets.score(pets.Clip().truth(), pets.ours(client, shared_data("video/pets.avi")))
    assert mota >= 0.84 and idf1 >= 0.80


@pytest.mark.parametrize(
    "clip", [pets.Clip(step=2), pets.Clip(pan=True, count=300)], ids=["half-rate", "pan"]
)
def test_it_is_no_worse_than_bytetrack_on_a_harder_clip(client, clip):
    mota, idf1 = pets.score(clip.truth(), pets.ours(client, clip.frames()))
    their_mota, their_idf1 = pets.score(clip.truth(), pets.bytetrack(client, clip))
    assert mota >= their_mota > 0.3 and idf1 >= their_idf1
