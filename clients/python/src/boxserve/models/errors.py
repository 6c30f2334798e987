"""What the user is told."""

import difflib
import sys
from collections.abc import Iterable

TRUST_ADVICE = "If you trust its author to run code on this machine, pass --trust"
INSTALL_ADVICE = (
    "Add the exporter with `pip install 'boxserve[export]'`. On Linux that brings gigabytes of "
    "NVIDIA's libraries; to leave them out, use `pip install uv`, then "
    "`python -m uv pip install --torch-backend cpu 'boxserve[export]'`"
)


class ExportError(Exception):
    """A model cannot be exported or evaluated. The message names the cause and the way out."""


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append, or nothing if no name is near."""
    near = difflib.get_close_matches(name, known, n=1)
    return f" Did you mean {near[0]}?" if near else ""


def printable(text: str) -> str:
    """Names from strangers' files cannot add lines or terminal commands to this."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)
