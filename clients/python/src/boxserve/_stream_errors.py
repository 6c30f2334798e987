"""Tells a stream whose frames fail from one in which no frame can succeed."""

from __future__ import annotations

import time

import numpy as np

from ._errors import Error
from ._results import Detections

# What a wrong model, option or token causes. The other codes concern one frame, or pass.
_LASTING_CODES = frozenset(
    {
        "INVALID_ARGUMENT",
        "NOT_FOUND",
        "FAILED_PRECONDITION",
        "UNAUTHENTICATED",
        "PERMISSION_DENIED",
        "UNIMPLEMENTED",
        "UNKNOWN",
    }
)
# A stream that has worked outlasts this many seconds of them, as while its model is replaced.
_PATIENCE = 30.0

BLANK_IMAGE = np.zeros((64, 64), np.uint8)


class StreamErrors:
    """Follows a stream's results. When `needs_check`, pass `check` the result of BLANK_IMAGE.

    A bad frame and a bad option have the same code. An image that is known to be good tells them
    apart without reading the message. With `at_once`, it does not wait for an error to repeat.
    """

    def __init__(self, at_once: bool = False) -> None:
        self._at_once = at_once
        self._last: Error | None = None
        self._repeated = False
        self._patient_until = time.monotonic()

    def add(self, result: Detections | Error) -> None:
        if isinstance(result, Error):
            self._repeated = self._last is not None and self._last.code == result.code
            self._last = result
        else:
            self._last, self._repeated = None, False
            self._patient_until = time.monotonic() + _PATIENCE

    @property
    def needs_check(self) -> bool:
        lasting = self._last is not None and self._last.code in _LASTING_CODES
        due = self._repeated or self._at_once
        return lasting and due and time.monotonic() >= self._patient_until

    def check(self, blank_result: Detections | Error) -> None:
        """Raises the frames' error if the blank image was refused for the same reason."""
        if self._last and isinstance(blank_result, Error) and _same_cause(self._last, blank_result):
            raise self._last
        self._patient_until = time.monotonic() + _PATIENCE


def _same_cause(one: Error, other: Error) -> bool:
    if one.code == "INVALID_ARGUMENT":
        return (one.code, one.message) == (other.code, other.message)
    return one.code == other.code
