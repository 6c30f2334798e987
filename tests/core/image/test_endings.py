"""A file that lacks only its ending gives the whole file's pixels. One that lacks pixels fails."""

import subprocess

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.core.image.test_pixels import FILES, PICTURE, decode
from tests.support import images

PADDINGS = [b"", bytes(1), bytes(20_000)]
JPEGS = {name: FILES[name] for name in FILES if name.endswith(".jpg") and "exif" not in name}
JPEGS["exif6.jpg"] = FILES["exif6.jpg"]
JPEGS["optimised.jpg"] = images.save(Image.fromarray(PICTURE), "JPEG", optimize=True)
JPEGS["progressive-restarts.jpg"] = images.save(
    Image.fromarray(PICTURE), "JPEG", progressive=True, restart_marker_blocks=3
)


def assert_whole(file, original):
    pixels = decode(file)
    assert not isinstance(pixels, str), pixels
    np.testing.assert_array_equal(pixels, images.reference(original))


def assert_cut_short(file):
    message = decode(file)
    assert isinstance(message, str)
    assert "is cut short" in message


@pytest.mark.parametrize("name", JPEGS)
def test_a_jpeg_needs_no_end_marker(name):
    file = JPEGS[name]
    for ending in [*PADDINGS, b"\xff", b"\xff" + bytes(99), b"\xff" * 99, b"\r\n"]:
        assert_whole(file[:-2] + ending, file)


def jpeg_ending_in(ending, **options):
    """The codes for no colour, and optimised ones for a flat area, are zeros."""
    for seed in range(2000):
        pixels = np.random.default_rng(seed).integers(0, 256, (64, 48), np.uint8)
        if options.get("optimize"):
            pixels[1:] = pixels[:, 1:] = 128
        file = images.save(Image.fromarray(pixels).convert("RGB"), "JPEG", **options)
        if file[:-2].endswith(ending):
            return file
    raise AssertionError("no seed gives that ending")


def test_zeros_that_are_a_jpegs_own_data_are_kept():
    files = [jpeg_ending_in(b"\x8a\0"), jpeg_ending_in(b"\x0a\0\0")]
    for file in [*files, jpeg_ending_in(b"\xff\0", progressive=True)]:
        for padding in PADDINGS:
            assert_whole(file[:-2] + padding, file)
    file = jpeg_ending_in(bytes(4), optimize=True)
    assert_whole(file[:-2], file)
    assert_cut_short(file[:-3])


@pytest.mark.parametrize("name", JPEGS)
def test_a_jpeg_that_lacks_pixels_is_not_completed_by_padding(name):
    file = JPEGS[name]
    assert_cut_short(file[:-3])
    for lost in (12, 40, 200):
        for padding in (b"", bytes(lost), bytes(20_000)):
            assert_cut_short(file[:-lost] + padding)
    assert isinstance(decode(file[:-40] + b"U" * 20_000), str)


def test_a_progressive_jpeg_needs_every_scan():
    file = JPEGS["progressive.jpg"]
    markers = [at for at in range(len(file)) if file[at : at + 2] in (b"\xff\xda", b"\xff\xc4")]
    assert len(markers) > 15
    for at in markers[3:]:
        assert_cut_short(file[:at])
        assert_cut_short(file[:at] + bytes(999))


def transcoded(*options):
    run = subprocess.run(
        ["jpegtran", *options], input=FILES["444.jpg"], capture_output=True, check=True
    )
    return run.stdout


def test_a_jpeg_with_a_scan_for_each_component_needs_them_all(tmp_path):
    (tmp_path / "scans").write_text("0; 1; 2;")
    file = transcoded("-scans", tmp_path / "scans")
    assert_whole(file[:-2], file)
    assert_cut_short(file[: file.rindex(b"\xff\xda")])


def test_only_the_end_marker_shows_that_arithmetic_coding_is_whole():
    file = transcoded("-arithmetic")
    assert_whole(file + bytes(99), FILES["444.jpg"])
    assert_cut_short(file[:-200])


def test_a_jpeg_that_stops_at_a_restart_is_cut_short():
    file = JPEGS["restarts.jpg"]
    at = file.rindex(b"\xff\xd7")
    for end in (at, at + 1, at + 2):
        assert_cut_short(file[:end])
        assert_cut_short(file[:end] + bytes(999))


ENDINGS = {
    "rgb.png": (1, 4, 9, 12, 14, 16),
    "interlaced.png": (12,),
    "late-exif.png": (12,),
    "animated.png": (12,),
    "still.gif": (1, 2),
    "interlaced.gif": (1, 2),
    "animated.gif": (1,),
    "rle8.bmp": (1, 2),
    "rle4.bmp": (2,),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_other_formats_need_no_ending(name):
    for lost in ENDINGS[name]:
        for padding in PADDINGS:
            assert_whole(FILES[name][:-lost] + padding, FILES[name])


@pytest.mark.parametrize("name", ["rgb.png", "late-exif.png", "still.gif", "rle8.bmp"])
def test_other_formats_are_not_completed_by_padding(name):
    for lost in (24, 200) if name != "rle8.bmp" else (600,):
        for padding in PADDINGS:
            assert_cut_short(FILES[name][:-lost] + padding)


def test_a_png_without_its_last_checksum_is_still_checked():
    file = bytearray(cv2.imencode(".png", PICTURE[:9], [cv2.IMWRITE_PNG_COMPRESSION, 0])[1][:-16])
    assert not isinstance(decode(bytes(file)), str)
    file[-50] ^= 1
    assert isinstance(decode(bytes(file)), str)


@pytest.mark.parametrize("lossless", [False, True])
def test_a_webp_needs_its_pixels_and_orientation_but_no_other_metadata(lossless):
    rgba = Image.fromarray(np.dstack([PICTURE, PICTURE[..., 0] | 1]))
    file = images.save(rgba, "WEBP", lossless=lossless, exif=images.exif(6), xmp=b"x" * 50)
    assert_whole(file[:-20], file)
    assert_whole(file[: file.rindex(b"XMP ")], file)
    assert_cut_short(file[: file.rindex(b"EXIF") + 12])
    assert_cut_short(file[: file.rindex(b"EXIF")])


def test_a_tiff_needs_no_link_to_a_next_page():
    assert_whole(FILES["tiles.tiff"][:-4], FILES["tiles.tiff"])
    assert_cut_short(FILES["tiles.tiff"][:-5])
