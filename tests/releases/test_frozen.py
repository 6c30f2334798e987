"""Nothing that a release froze has been edited, added to or removed."""

import hashlib
from pathlib import Path

import pytest

from tests.support.data import ROOT

LISTS = sorted(Path(__file__).parent.glob("v*.sha256"))


@pytest.mark.parametrize("checksums", LISTS, ids=lambda path: path.stem)
def test_frozen_files_are_as_the_release_left_them(checksums):
    """A list is what `sha256sum` prints in the root of the repository."""
    lines = (line.split("  ", 1) for line in checksums.read_text().splitlines())
    expected = {ROOT / name: digest for digest, name in lines}
    present = {*checksums.with_suffix("").rglob("*"), *expected}

    actual = {
        path: hashlib.sha256(path.read_bytes()).hexdigest()
        for path in present
        if path.is_file() and "__pycache__" not in path.parts
    }

    assert actual == expected, "change the product, never a frozen file or its checksum"


def test_every_release_has_its_checksums():
    releases = {path.name for path in Path(__file__).parent.glob("v*") if path.is_dir()}
    assert {path.stem for path in LISTS} == releases >= {"v0_1_0"}
