"""The program boxserve-video."""

from __future__ import annotations

import argparse
import contextlib
import logging
import os
import re
import signal
import sys
from collections.abc import Sequence

from .._client import Client
from .._errors import Error
from .._stream_errors import BLANK_IMAGE
from .._transport import Tls
from .arguments import FORMATS, detect_options, parse
from .lines import json_line, mot_lines

_log = logging.getLogger("boxserve")

_AS_TEXT = {"jsonl": json_line, "mot": mot_lines}
_PRIVATE_LABEL = re.compile(
    r"(?<![a-z])(face|head|person|people|pedestrian|human)s?(?![a-z])", re.I
)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    logging.basicConfig(format="boxserve-video: %(message)s")
    try:
        with _connect(arguments) as client:
            return _track(client, arguments)
    except Error as error:
        _log.error("%s", error.message)
    except ModuleNotFoundError as error:
        _log.error("it needs %s: pip install 'boxserve[video]'", error.name)
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        _log.error("cannot read %s: %s.", error.filename, error.strerror)
    except ValueError as error:
        _log.error("%s", error)
        return 2
    except KeyboardInterrupt:
        return 130
    return 1


def _connect(arguments: argparse.Namespace) -> Client:
    token = None
    if arguments.token_file:
        text = arguments.token_file.read_bytes()
        utf16 = text.startswith((b"\xff\xfe", b"\xfe\xff"))  # As PowerShell saves it.
        token = text.decode("utf-16" if utf16 else "utf-8-sig", "replace")
    files = (arguments.tls_ca, arguments.tls_cert, arguments.tls_key)
    tls = Tls(*files) if any(files) else arguments.tls
    return Client(arguments.server, token=token, tls=tls, timeout=arguments.timeout)


def _labels_to_blur(client: Client, arguments: argparse.Namespace) -> list[str]:
    """The model's labels for faces and people. With none, all that it finds is hidden."""
    name = arguments.model or ""
    if client.model(name).unloaded:  # Its labels are not known until it has been loaded.
        client.detect(BLANK_IMAGE, model=name)
    labels = client.model(name).labels
    return [label for label in labels if _PRIVATE_LABEL.search(label)]


def _track(client: Client, arguments: argparse.Namespace) -> int:
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    from .outputs import text_output, video_output
    from .source import VideoSource

    source = VideoSource(arguments.source, arguments.live)
    options = detect_options(arguments)
    if arguments.blur and not arguments.labels:
        options["labels"] = _labels_to_blur(client, arguments)
    results = client.track(
        source,
        max_missed_seconds=arguments.max_missed_seconds,
        jpeg_quality=arguments.jpeg_quality,
        **options,
    )
    failed = 0
    with contextlib.ExitStack() as stack:
        # So that the files are finished when a service manager stops us, as they are on Ctrl-C.
        usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, usual)
        outputs = [text_output(None, _AS_TEXT[arguments.format])] if arguments.format else []
        for path in arguments.out:
            kind = FORMATS[path.suffix.lower()]
            if kind == "video":
                outputs.append(video_output(path, source, arguments.blur))
            else:
                outputs.append(text_output(path, _AS_TEXT[kind]))
        writers = [stack.enter_context(output) for output in outputs]
        # Only on a terminal, and not between the lines that are printed on it.
        hidden = True if arguments.format and sys.stdout.isatty() else None
        progress = stack.enter_context(tqdm(total=source.frame_count, unit="frame", disable=hidden))
        stack.enter_context(logging_redirect_tqdm())
        for found in stack.enter_context(contextlib.closing(results)):
            if isinstance(found, Error):
                # It is left out, so that nothing which should be hidden is shown.
                _log.error("a frame failed, and is left out: %s", found.message)
                failed += 1
                continue
            for write in writers:
                write(found)
            progress.update(found.frame_index + 1 - progress.n)
    return 1 if failed else 0
