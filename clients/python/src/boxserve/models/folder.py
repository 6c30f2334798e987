"""Exports and serves a tree of checkpoints, such as ComfyUI's models/ultralytics."""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from boxserve.models.errors import ExportError, say
from boxserve.models.exporting import SUFFIX, Options, export_ultralytics
from boxserve.models.settings import cache_folder


def checkpoints_in(
    folder: Path, ancestors: frozenset[Path] = frozenset(), *, quiet: bool = False
) -> Iterator[Path]:
    # People link model folders between programs, so links are followed, but not in circles.
    if folder.resolve() in ancestors:
        return
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        if not quiet:
            say(f"Skipped {folder}: {error.strerror}")
        return
    for entry in entries:
        if entry.is_dir():
            yield from checkpoints_in(entry, ancestors | {folder.resolve()}, quiet=quiet)
        elif entry.suffix == ".pt":
            yield entry


def export_of(checkpoint: Path, source: Path, destination: Path) -> Path:
    return destination / checkpoint.relative_to(source).with_suffix(SUFFIX)


def export_folder(source: Path, destination: Path, options: Options) -> tuple[list[Path], int]:
    """Returns the exports that are now current, and how many checkpoints failed."""
    checkpoints = list(checkpoints_in(source))
    if not checkpoints:
        raise ExportError(f"{source} holds no .pt checkpoint, in itself or in a subfolder.")
    exported = []
    for checkpoint in checkpoints:
        target = export_of(checkpoint, source, destination)
        try:
            export_ultralytics(checkpoint, target, options)
            exported.append(target)
        except ExportError as error:
            say(f"Skipped {error}")
    say(f"{len(exported)} of {len(checkpoints)} checkpoints are ready in {destination}")
    return exported, len(checkpoints) - len(exported)


def remove_stale_exports(destination: Path, current: list[Path]) -> None:
    for stale in set(destination.rglob(f"*{SUFFIX}")) - set(current):
        stale.unlink()


def _start_watcher(
    source: Path, destination: Path, options: Options, environment: dict[str, str]
) -> None:
    command = [sys.executable, "-m", f"{__package__}.watcher", os.getpid(), source, destination]
    command += ["--trust"] * options.trust
    command += ["--size", options.size] if options.size else []
    subprocess.Popen(list(map(str, command)), env=environment)


def serve_folder(source: Path, options: Options, flags: list[str]) -> NoReturn:
    """Exports into the cache, then becomes the server. Nothing is written under `source`."""
    path = os.pathsep.join([os.environ.get("PATH", ""), sysconfig.get_path("scripts")])
    server = shutil.which("boxserve", path=path)
    if server is None:
        raise ExportError(
            "the server, boxserve, is not on the PATH. On Linux x86-64 or WSL2, install its wheel: "
            "`pip install --find-links FOLDER_OF_WHEELS 'boxserve[server]'`."
        )
    # Importing Ultralytics sets OMP_NUM_THREADS=1, which the server must not inherit.
    environment = dict(os.environ)

    key = hashlib.sha256(os.fsencode(source.resolve())).hexdigest()[:16]
    destination = cache_folder() / "exports" / key
    exported, _ = export_folder(source, destination, options)
    if not exported:
        raise ExportError(f"no checkpoint in {source} could be exported.")
    remove_stale_exports(destination, exported)
    _start_watcher(source, destination, options, environment)

    if not any(flag.partition("=")[0] == "--device" for flag in flags):
        flags = ["--device", "cpu", *flags]
    os.execve(server, [server, "serve", "--models", str(destination), *flags], environment)
