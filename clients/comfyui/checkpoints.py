"""ComfyUI's Ultralytics checkpoints, under the names that Impact Subpack gives them."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# The keys of extra_model_paths.yaml, and what each puts before the names of its files.
_PREFIXES = {"ultralytics": "", "ultralytics_bbox": "bbox/", "ultralytics_segm": "segm/"}


class Checkpoint(NamedTuple):
    name: str
    path: Path

    def version(self) -> str:
        """Eight hexadecimal digits, which change when the file is replaced."""
        status = self.path.stat()
        identity = (self.path, status.st_size, status.st_mtime_ns)
        return hashlib.sha256(ascii(identity).encode()).hexdigest()[:8]


def folders() -> list[tuple[str, Path]]:
    """Each folder with its prefix, in the order of search. Outside ComfyUI there is none."""
    try:
        import folder_paths
    except ImportError:
        return []
    added = [
        (prefix, Path(folder))
        for key, prefix in _PREFIXES.items()
        for folder in folder_paths.folder_names_and_paths.get(key, [()])[0]
    ]
    return [("", Path(folder_paths.models_dir, "ultralytics")), *added]


def _files_in(folder: Path) -> Iterator[Path]:
    # People link model folders between programs, so links are followed, but not in circles.
    for parent, subfolders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        if any(here.samefile(above) for above in here.parents if above.is_relative_to(folder)):
            subfolders.clear()
            continue
        subfolders[:] = (name for name in subfolders if not name.startswith("."))
        paths = (here / name for name in files if not name.startswith("."))
        yield from (path for path in paths if path.suffix == ".pt" and path.is_file())


def by_name() -> dict[str, Checkpoint]:
    found: dict[str, Checkpoint] = {}
    for prefix, folder in folders():
        for path in _files_in(folder):
            name = prefix + path.relative_to(folder).with_suffix("").as_posix()
            found.setdefault(name, Checkpoint(name, path))
    return dict(sorted(found.items()))
