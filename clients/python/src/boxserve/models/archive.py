"""Writes a model file so that a watching server sees all of it, checked, or nothing."""

import contextlib
import hashlib
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boxserve.models.errors import say

# Raise this when the same checkpoint would now be exported differently.
_REVISION = 1
_ORIGIN = "origin.sha256"


@dataclass(frozen=True)
class Export:
    """A converted model that has not been written yet."""

    module: Any
    extra_files: dict[str, str]
    # Given the module as read back from disk, returns its largest relative difference from the
    # original, or raises ExportError.
    check: Callable[[Any], float]


def fingerprint(sources: Iterable[Path], *options: object) -> str:
    """A digest of everything that decides an export."""
    digest = hashlib.sha256(repr((_REVISION, options)).encode())
    for source in sources:
        with source.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def is_current(target: Path, origin: str) -> bool:
    try:
        with zipfile.ZipFile(target) as archive:
            names = [name for name in archive.namelist() if name.endswith(f"/extra/{_ORIGIN}")]
            return any(archive.read(name) == origin.encode() for name in names)
    except (OSError, zipfile.BadZipFile):
        return False


def _keep(target: Path, content: bytes) -> None:
    """Copies a model that is about to be replaced to a hidden name, so that it can be put back."""
    if not target.is_file() or (old := target.read_bytes()) == content:
        return
    kept = target.with_name(f".{target.stem}.{hashlib.sha256(old).hexdigest()[:12]}{target.suffix}")
    shutil.copy2(target, kept)
    say(f"Kept the previous {target.name} as {kept}")


@contextlib.contextmanager
def _replacing(target: Path, content: bytes) -> Iterator[Path]:
    """Yields a hidden file that holds `content`, and that becomes `target` unless this raises."""
    target.parent.mkdir(parents=True, exist_ok=True)
    # The server skips hidden files, and a rename is atomic only within one file system.
    temporary = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield temporary
        _keep(target, content)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def replace(target: Path, content: bytes) -> None:
    """For a file that needs no check."""
    with _replacing(target, content):
        pass


def write(export: Export, target: Path, origin: str) -> float:
    """Replaces `target` if the export passes its check, and returns the difference measured."""
    import torch
    from torch.jit import optimized_execution  # type: ignore[attr-defined]

    content = export.module.save_to_buffer(_extra_files={**export.extra_files, _ORIGIN: origin})
    with (
        _replacing(target, content) as temporary,
        temporary.open("rb") as file,
        torch.no_grad(),
        # The optimiser would spend seconds on each new shape.
        optimized_execution(False),
    ):
        return export.check(torch.jit.load(file, map_location="cpu"))
