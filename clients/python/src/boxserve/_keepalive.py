"""Notices a server that has stopped answering, though its connections are still open."""

from __future__ import annotations

import concurrent.futures
import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any

from ._errors import Error

# A server hangs up on a gRPC client that pings more often than every 5 s.
PING_INTERVAL = 10.0
# Long enough for a ping that queues behind an upload on a slow link.
PING_TIMEOUT = 10.0
# A ping can fail at once, and every call would then start another.
_PAUSE_BETWEEN_PINGS = 1.0


class HttpKeepalive:
    """Does for HTTP/1.1, which has no ping, what gRPC's keepalive does.

    While a call is overdue it asks `is_silent`, and if so fails every open call as UNAVAILABLE.
    """

    def __init__(self, is_silent: Callable[[], bool], message: str) -> None:
        self._is_silent = is_silent
        self._message = message
        self._lock = threading.Lock()
        self._calls: set[Future[Any]] = set()
        self._watching = False

    def watch(self, call: Future[Any]) -> None:
        with self._lock:
            self._calls.add(call)
            if not self._watching:
                threading.Thread(target=self._run, daemon=True).start()
                self._watching = True
        call.add_done_callback(self._forget)

    def _forget(self, call: Future[Any]) -> None:
        with self._lock:
            self._calls.discard(call)

    def _run(self) -> None:
        while True:
            with self._lock:
                calls = [call for call in self._calls if not call.done()]
                self._watching = bool(calls)
            if not calls:
                return
            concurrent.futures.wait(calls, PING_INTERVAL)
            if not all(call.done() for call in calls) and self._is_silent():
                self._fail_open_calls()

    def _fail_open_calls(self) -> None:
        with self._lock:
            calls = list(self._calls)
        for call in calls:
            with contextlib.suppress(InvalidStateError):
                call.set_exception(Error("UNAVAILABLE", self._message))


class AddressHealth:
    """Whether an address gets its turn. After a failure, a ping wins it back, not a user's call."""

    def __init__(self, is_silent: Callable[[], bool]) -> None:
        self._is_silent = is_silent
        self._lock = threading.Lock()
        self._ping_due: float | None = None  # None while it is healthy.
        self._pinging = False

    @property
    def is_healthy(self) -> bool:
        return self._ping_due is None

    def suspect(self, cooldown: float = 0.0) -> None:
        """Takes away its turn for `cooldown` seconds, and then until a ping shows it awake."""
        with self._lock:
            self._ping_due = max(self._ping_due or 0.0, time.monotonic() + cooldown)

    def ping_if_due(self) -> None:
        """Does not wait for the answer."""
        with self._lock:
            if self._pinging or self._ping_due is None or self._ping_due > time.monotonic():
                return
            threading.Thread(target=self._ping, args=[self._ping_due], daemon=True).start()
            self._pinging = True

    def _ping(self, due: float) -> None:
        silent = self._is_silent()
        with self._lock:
            self._pinging = False
            if silent:
                self._ping_due = time.monotonic() + _PAUSE_BETWEEN_PINGS
            # A failure since the ping was sent is newer than its answer.
            elif self._ping_due == due:
                self._ping_due = None
