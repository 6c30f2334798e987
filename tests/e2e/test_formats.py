"""Images as people have them give the boxes of their upright RGB pixels."""

import struct

import numpy as np
import pytest
from PIL import Image

import boxserve
from tests.support import images
from tests.support.data import shared_data
from tests.support.models import picture, tiny_yolo, ultralytics_export
from tests.support.parity import Agreement
from tests.support.server import Server

PICTURE = picture(2, 301, 203)
FILES = images.encodings(PICTURE)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tiny_yolo(folder / "tiny.torchscript")
    with Server(folder) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return server.client()


@pytest.fixture(scope="module")
def trained_client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    (folder / "yolov8n.torchscript").symlink_to(ultralytics_export("yolov8n", dynamic=True))
    with Server(folder) as running:
        yield running.client()


def refusal(client, file):
    with pytest.raises(boxserve.Error) as caught:
        client.detect(file)
    return caught.value


# The seeded model's boxes jump with the slightest change, so it only takes the exact decoders.
@pytest.mark.parametrize("name", [n for n in FILES if "avif" not in n and n != "cmyk.tiff"])
def test_each_encoding_gives_the_boxes_of_its_pixels(client, name):
    pixels = images.reference(FILES[name])
    found, expected = client.detect(FILES[name]), client.detect(pixels)
    assert (found.image_height, found.image_width) == pixels.shape[:2]
    assert len(expected.boxes) >= 10
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)


@pytest.mark.parametrize(
    ("name", "lost"), [("baseline.jpg", 2), ("progressive.jpg", 2), ("rgb.png", 12)]
)
def test_an_image_without_its_ending_gives_the_same_boxes(client, name, lost):
    expected = client.detect(FILES[name])
    assert len(expected.boxes) >= 10
    for padding in (b"", bytes(50_000)):
        found = client.detect(FILES[name][:-lost] + padding)
        np.testing.assert_array_equal(found.boxes, expected.boxes)
        assert refusal(client, FILES[name][:-500] + padding).code == "INVALID_ARGUMENT"


def test_avif_is_served_upright(client):
    found = client.detect(FILES["exif6.avif"])
    assert (found.image_width, found.image_height) == (203, 301)
    assert len(found.boxes) >= 10


def test_photos_give_the_boxes_of_pillows_decoding(trained_client):
    formats = shared_data("formats")
    paths = [*formats.glob("made/*"), *formats.glob("exif/*")]
    assert len(paths) == 35
    for path in (path for path in paths if path.suffix != ".heic"):
        pixels = images.reference(path.read_bytes())
        found = trained_client.detect(path.read_bytes())
        expected = trained_client.detect(pixels)
        assert (found.image_height, found.image_width) == pixels.shape[:2], path
        assert len(expected.boxes) > 0, path
        limits = (3, 0.05) if path.suffix == ".avif" else (0.01, 1e-4)
        Agreement(*limits, min_score=0.25).check(path.name, expected, found)


def test_every_shared_file_is_served_but_heic(client):
    paths = list(shared_data("formats").glob("*/*"))
    assert len(paths) > 200
    for path in paths:
        file = path.read_bytes()
        if path.suffix == ".heic":
            assert "HEIC" in refusal(client, file).message
        else:
            found = client.detect(file)
            assert (found.image_height, found.image_width) == images.reference(file).shape[:2], path


def test_bad_files_are_explained_and_leave_no_noise_in_the_log(server, client):
    image = Image.fromarray(PICTURE)
    cases = [(file[: len(file) * 2 // 3], "cut short") for file in FILES.values()]
    cases += [(images.save(image, "PPM"), "Netpbm"), (images.save(image, "JPEG2000"), "JPEG 2000")]
    cases += [(b"<html>Not found</html>", "not an image")]
    for name in ("rgb.png", "strips.tiff", "rgb.avif"):
        file = FILES[name]
        start = file.index(b"mdat") + 4 if name.endswith("avif") else 100
        cases.append((file[:start] + b"\xff" * 400 + file[start + 400 :], "damaged"))
    before = len(server.log())
    for file, cause in cases:
        error = refusal(client, file)
        assert (error.code, cause in error.message) == ("INVALID_ARGUMENT", True), error
    assert all("request failed" in line for line in server.log()[before:].splitlines())
    assert len(client.detect(FILES["rgb.png"]).boxes) >= 10


def claims_of_60000_squared():
    side = 60_000
    jpeg, gif = FILES["baseline.jpg"], FILES["still.gif"]
    frame = jpeg.index(b"\xff\xc0") + 5
    canvas = b"VP8X" + struct.pack("<II", 10, 2) + (side - 1).to_bytes(3, "little") * 2
    return {
        "jpeg": jpeg[:frame] + struct.pack(">HH", side, side) + jpeg[frame + 4 :],
        "png": images.png(side, side, b""),
        "gif": gif[:6] + struct.pack("<HH", side, side) + gif[10:],
        "webp": b"RIFF" + struct.pack("<I", 4 + len(canvas)) + b"WEBP" + canvas,
        "bmp": images.bmp(side, side, 24, b""),
        "tiff": images.tiff({256: side, 257: side}),
    }


@pytest.mark.parametrize("kind", claims_of_60000_squared())
def test_a_huge_size_is_refused_from_the_header(client, kind):
    message = refusal(client, claims_of_60000_squared()[kind]).message
    assert "3600000000 pixels" in message
    assert "--max-pixels" in message
