"""A reply depends on its request alone, never on what came before it or beside it."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import boxserve
from tests.support import oracles
from tests.support.data import RCNN
from tests.support.derived import script_around, trace
from tests.support.models import picture, tiny_yolo, torchvision_model, torchvision_weights
from tests.support.parity import Agreement, distinct, seeded_photos
from tests.support.server import Server
from tests.support.simulated.zoo import folder_of

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

FAMILIES = ("yolo", "detr", "torchvision", "caffe2", "traced", "scripted")
STRIPS = [(1920, 200), (1920, 96), (40, 900), (2000, 2), (1, 1)]


def plain(width, height):
    return np.full((height, width, 3), 90, np.uint8)


def outcome(client, image, **options):
    try:
        return client.detect(image, timeout=600, **options)
    except boxserve.Error as error:
        return error.code


def test_strips_do_not_change_what_a_faster_rcnn_finds_in_a_photo(tmp_path):
    name = "fasterrcnn_mobilenet_v3_large_320_fpn"
    photos = seeded_photos(tmp_path, (400, 320))
    (expected,) = oracles.torchvision(name, torchvision_weights(name), photos, 0.3)
    assert distinct(expected) >= 10
    with Server(torchvision_model(name), "--threads", 4) as server, ThreadPoolExecutor(4) as pool:
        client = server.client()
        list(pool.map(lambda _: client.detect(picture(1, 1920, 200)), range(16)))
        answers = list(pool.map(lambda _: client.detect(photos[0], min_score=0.3), range(16)))
    Agreement(0.5, 0.002, 0.3).check_all(photos * 16, [expected] * 16, answers)


class CountsInAnAttribute(nn.Module):
    def __init__(self, yolo):
        super().__init__()
        self.yolo, self.bright_images = yolo, 0

    def forward(self, images):
        head = self.yolo(images.roll(self.bright_images, 3))
        self.bright_images += int(images.amax() == 1 and images.mean() > 0.8)
        return head


class RemembersInAList(nn.Module):
    shifts: list[int]

    def __init__(self, yolo):
        super().__init__()
        self.yolo, self.shifts = yolo, [0]

    def forward(self, images):
        head = self.yolo(images.roll(self.shifts[-1], 3))
        if images.mean() > 0.8:
            self.shifts.append(5)
        return head


class DriftsInABuffer(nn.Module):
    def __init__(self, yolo):
        super().__init__()
        self.yolo = yolo
        self.register_buffer("glare", torch.zeros(()))

    def forward(self, images):
        head = self.yolo(images - self.glare)
        self.glare.add_((images.mean() - 0.8).relu())
        return head


class DriftsInAConstant(DriftsInABuffer):
    """A trace turns a tensor that is no buffer into a constant, and still writes to it."""

    def __init__(self, yolo):
        super().__init__(yolo)
        del self.glare
        self.glare = torch.zeros(())


@pytest.fixture(scope="module")
def stateful(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stateful")
    base = tiny_yolo(folder / "base.ts")
    for wrapper in (CountsInAnAttribute, RemembersInAList, DriftsInABuffer):
        script_around(wrapper, base, folder / f"{wrapper.__name__}.ts")
    trace(DriftsInAConstant(torch.jit.load(base)), folder / "DriftsInAConstant.ts")
    (folder / "DriftsInAConstant.yaml").write_text("input_size: 320")
    with Server(folder) as server:
        yield server.client()


@pytest.mark.parametrize(
    "model", ["CountsInAnAttribute", "RemembersInAList", "DriftsInABuffer", "DriftsInAConstant"]
)
def test_a_graph_keeps_no_state_from_one_request_to_the_next(stateful, model):
    for _ in range(3):
        stateful.detect(np.full((320, 320, 3), 255, np.uint8), model=model)
    expected, found = (stateful.detect(picture(), model=name) for name in ("base", model))
    assert len(expected.scores) >= 10
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=1e-3)


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    return folder_of(tmp_path_factory.mktemp("families"), *FAMILIES)


def seeded_requests(seed):
    """Few enough sizes that some requests share a batch, and shapes that models stumble on."""
    chance = random.Random(seed)
    shapes = [np.asarray(Image.open(path)) for path in sorted((RCNN / "pictures").glob("*.png"))]
    images = [*shapes[:3], np.flipud(shapes[0]), picture(0, 256, 256), picture(1, 256, 256)]
    for model in FAMILIES:
        for image in [*images, *(plain(*size) for size in STRIPS)]:
            options = {
                "min_score": chance.choice([0.1, 0.3, 0.6]),
                "max_detections": chance.choice([2, 20]),
            }
            yield image, {"model": model, **options}


def test_no_reply_depends_on_its_neighbours_in_any_family(families):
    requests = list(seeded_requests(0))
    with Server(families, "--threads", 1) as server:
        client = server.client()
        alone = [outcome(client, image, **options) for image, options in requests]

    order = random.Random(1).sample(range(len(requests)), len(requests)) * 2
    order.sort(key=lambda index: requests[index][1]["model"])
    flags = ("--threads", 4, "--max-batch", 4, "--max-batch-wait", "20ms")
    with Server(families, *flags) as server, ThreadPoolExecutor(16) as pool:
        client = server.client()
        crowded = list(pool.map(lambda i: outcome(client, requests[i][0], **requests[i][1]), order))

    agreements = {model: Agreement(0.01, 1e-4, 0) for model in FAMILIES}
    for index, answer in zip(order, crowded, strict=True):
        if isinstance(alone[index], str):
            assert answer == alone[index] == "INVALID_ARGUMENT", requests[index][1]
        else:
            agreements[requests[index][1]["model"]].check(f"request {index}", alone[index], answer)
    assert all(agreement.matched >= 10 for agreement in agreements.values()), agreements
    assert max(a.execution.batch_size for a in crowded if not isinstance(a, str)) > 1


def test_an_image_that_a_model_cannot_take_is_the_callers_error():
    with Server(RCNN / "torchvision/scripting.ts") as server:
        client = server.client()
        with pytest.raises(boxserve.Error, match="2000 x 2") as refusal:
            client.detect(plain(2000, 2))
        assert refusal.value.code == "INVALID_ARGUMENT"
        assert len(client.detect(RCNN / "pictures/0_256x256.png").scores) == 3
