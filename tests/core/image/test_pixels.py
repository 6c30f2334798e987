"""The decoders and the resize against Pillow, pixel for pixel, under AddressSanitizer."""

import io
import struct
import subprocess

import numpy as np
import pytest
from PIL import Image

from tests.support import images
from tests.support.data import ROOT, shared_data
from tests.support.pictures import picture

PICTURE = picture(1, 83, 45)
FILES = images.encodings(PICTURE)


def decode(file, *size):
    """The pixels, or the error's text."""
    program = ROOT / "build" / "cpu" / "tests" / "bin" / "decode-image"
    run = subprocess.run([program, *map(str, size)], input=file, capture_output=True, check=False)
    assert run.stderr == b""
    assert run.returncode in (0, 3)
    return run.stdout.decode() if run.returncode else np.asarray(Image.open(io.BytesIO(run.stdout)))


def assert_decodes_as_pillow_does(name, file):
    # Builds of libavif differ in how they spread the colour planes, and libtiff rounds inks down.
    tolerance = 8 if name.endswith(".avif") else 1 if name == "cmyk.tiff" else 0
    pixels, expected = decode(file), images.reference(file)
    assert not isinstance(pixels, str), f"{name}: {pixels}"
    assert pixels.shape == expected.shape, name
    assert np.abs(pixels.astype(int) - expected).max() <= tolerance, name


@pytest.mark.parametrize("name", FILES)
def test_each_encoding_gives_pillows_pixels(name):
    assert_decodes_as_pillow_does(name, FILES[name])


def test_files_from_other_encoders_give_pillows_pixels():
    paths = [path for path in shared_data("formats").glob("*/*") if path.suffix != ".heic"]
    assert len(paths) > 200
    for path in paths:
        assert_decodes_as_pillow_does(path.name, path.read_bytes())


@pytest.mark.parametrize(
    ("mode", "size", "options"),
    [
        ("RGB", (641, 479), {"subsampling": "4:4:4"}),
        ("RGB", (641, 479), {"subsampling": "4:2:2"}),
        ("RGB", (1281, 963), {"subsampling": "4:2:0"}),
        ("RGB", (2500, 1501), {"subsampling": "4:2:0", "restart_marker_blocks": 7}),
        ("RGB", (641, 479), {"progressive": True}),
        ("RGB", (9000, 33), {}),
        ("L", (479, 641), {}),
        ("CMYK", (641, 479), {}),
    ],
)
def test_a_jpeg_shared_by_two_cores_gives_the_same_pixels_and_refusals(mode, size, options):
    grain = np.random.default_rng(0).integers(0, 256, (size[1] // 3, size[0] // 3, 3), np.uint8)
    file = images.save(Image.fromarray(grain).resize(size).convert(mode), "JPEG", **options)
    assert_decodes_as_pillow_does("large.jpg", file)
    assert_decodes_as_pillow_does("large.jpg", file + bytes(50))
    for share in (0.2, 0.95):
        cut = file[: int(len(file) * share)]
        assert "cut short" in decode(cut)
        assert "damaged" in decode(cut + b"\xff\xd9")


def test_alpha_is_ignored():
    for name in ("alpha.png", "alpha.bmp", "alpha.tiff"):
        np.testing.assert_array_equal(decode(FILES[name]), PICTURE)


def test_data_after_the_picture_is_ignored():
    """Phones append a video to their photos."""
    for name in ("baseline.jpg", "rgb.png", "lossy.webp", "still.gif", "rgb.tiff", "rgb.avif"):
        np.testing.assert_array_equal(decode(FILES[name] + b"video" * 99), decode(FILES[name]))


@pytest.mark.parametrize("block", [b"", b"II*\0\xff\xff\xff\x7f", images.exif(9)[6:]])
def test_a_senseless_exif_block_is_ignored(block):
    file = images.save(Image.fromarray(PICTURE), "JPEG", exif=b"Exif\0\0" + block)
    np.testing.assert_array_equal(decode(file), decode(FILES["baseline.jpg"]))


def test_a_jpeg_cut_short_and_closed_again_is_not_filled_with_grey():
    file = FILES["baseline.jpg"]
    assert "premature end of data segment" in decode(file[:-300] + b"\xff\xd9")


def test_progressive_scans_are_capped():
    file = FILES["progressive.jpg"]
    first = file.index(b"\xff\xda")
    first_scan = file[first : file.index(b"\xff\xc4", first)]
    assert decode(file[:first] + first_scan * 80 + file[first:]).shape == PICTURE.shape
    assert "over 100 progressive scans" in decode(file[:first] + first_scan * 100 + file[first:])


def test_a_small_tiff_cannot_claim_huge_tiles():
    tags = {256: 8, 257: 8, 258: 8, 259: 32773, 262: 1, 322: 8192, 323: 8192, 324: 8}
    runs = b"\x81\0" * (8192 * 8192 // 128)
    assert "limit" in decode(images.tiff({**tags, 325: len(runs)}, runs))


def test_an_avif_cannot_hide_a_large_frame_behind_a_small_size():
    file = images.avif(np.zeros((1200, 1200, 3), np.uint8))
    size = file.index(b"ispe") + 8
    assert "damaged" in decode(file[:size] + struct.pack(">II", 8, 8) + file[size + 8 :])


def test_an_avif_beyond_libavifs_own_limit_is_refused_with_its_size():
    file = FILES["rgb.avif"]
    size = file.index(b"ispe") + 8
    message = decode(file[:size] + struct.pack(">II", 60_000, 60_000) + file[size + 8 :])
    assert "not supported" in message
    assert "too large [60000x60000]" in message


def test_unsupported_kinds_of_tiff_are_named():
    floats = images.save(Image.fromarray(PICTURE[..., 0].astype(np.float32)), "TIFF")
    assert "32-bit samples" in decode(floats)
    assert "camera's raw file" in decode(images.tiff({254: 1, 256: 160, 257: 120}))


def test_resizing_is_pillows_bit_for_bit():
    random = np.random.default_rng(0)
    sizes = [(64, 48, 64, 48), (64, 48, 64, 20), (64, 48, 200, 48), (1, 1, 9, 7), (90, 70, 1, 1)]
    sizes += [(3, 400, 7, 150), (3, 400, 7, 500), *random.integers(1, 300, (25, 4)).tolist()]
    for width, height, *size in sizes:
        image = Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8))
        expected = image.resize(size, Image.Resampling.BILINEAR)
        np.testing.assert_array_equal(decode(images.save(image, "BMP"), *size), expected)
