"""Where boxserve-video puts each frame's result."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

import av

from .._errors import Error
from .._tracks import Tracks
from .blur import Blur
from .source import VideoSource
from .writer import VideoWriter

Write = Callable[[Tracks], None]


@contextlib.contextmanager
def video_output(path: Path, source: VideoSource, blur: bool) -> Iterator[Write]:
    picture = Blur().apply if blur else Tracks.draw
    with _naming(path):
        writer = VideoWriter(path, source)

    def write(found: Tracks) -> None:
        with _naming(path):
            writer.write(picture(found), found.timestamp or 0)

    whole = False
    try:
        yield write
        whole = True
    finally:
        with _naming(path):
            writer.close(whole)


@contextlib.contextmanager
def text_output(path: Path | None, as_text: Callable[[Tracks], str]) -> Iterator[Write]:
    """None is standard output. A file is not touched until the first frame."""
    file: TextIO | None = sys.stdout if path is None else None

    def write(found: Tracks) -> None:
        nonlocal file
        with _naming(path):
            if file is None and path is not None:
                file = path.open("w", encoding="utf-8", newline="\n")
            print(as_text(found), end="", file=file, flush=True)

    try:
        yield write
    finally:
        if path is not None and file is not None:
            with _naming(path):
                file.close()


@contextlib.contextmanager
def _naming(path: Path | None) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, av.FFmpegError) as error:
        name = path or "to standard output"
        raise Error("FAILED_PRECONDITION", f"cannot write {name}: {error.strerror}.") from error
