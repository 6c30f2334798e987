"""Decides where each attempt at a call goes, and whether and when to make another."""

from __future__ import annotations

import functools
import itertools
import math
import random
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

from ._errors import Error
from ._keepalive import AddressHealth
from ._transport import T, Tls, Transport

_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF = 5.0
# For at least this long an address that was unavailable is tried last.
_COOLDOWN = 5.0

Route = TypeVar("Route")


class BaseClient:
    """The connections and settings that Client and AsyncClient share."""

    def __init__(
        self,
        address: str | Sequence[str] = "127.0.0.1:50051",
        *,
        token: str | None = None,
        tls: Tls | bool = False,
        timeout: float = 120.0,
        retries: int = 4,
    ) -> None:
        """Prepares a client. Nothing is connected until the first call.

        Args:
            address: "HOST:PORT" for gRPC, "http://HOST:PORT" or "https://HOST:PORT" for HTTP, or a
                list of them to take turns.
            token: Sent as a bearer token.
            tls: True, or the certificates to use, turns TLS on for gRPC.
            timeout: The seconds a call may take, retries included. math.inf has no limit.
            retries: How often to try again when the server is unavailable or overloaded.
        """
        self._addresses = [address] if isinstance(address, str) else list(address)
        if not self._addresses:
            raise ValueError("the list of addresses is empty.")
        if retries < 0:
            raise ValueError(f"retries must be 0 or more, not {retries}.")
        token = token.strip() if token else None
        if token and not (token.isascii() and token.isprintable()):
            raise ValueError("the token must be one line of ASCII text.")
        certificates = Tls() if tls is True else tls or None
        self._transports = [_transport(each, certificates, token) for each in self._addresses]
        self._timeout = _checked_timeout(timeout)
        self._retries = retries
        self._turns = itertools.count(random.randrange(len(self._addresses)))
        self._health = [AddressHealth(transport.is_silent) for transport in self._transports]
        self._closed = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {', '.join(self._addresses)}>"

    def _next_order(self) -> list[int]:
        """The indexes of the addresses, as the next call tries them: healthy ones first."""
        if len(self._health) == 1:
            return [0]
        healthy: list[int] = []
        suspect: list[int] = []
        for index, health in enumerate(self._health):
            health.ping_if_due()
            (healthy if health.is_healthy else suspect).append(index)
        turn = next(self._turns)
        return _rotated(healthy, turn) + _rotated(suspect, turn)

    def _close(self) -> None:
        self._closed = True
        for transport in self._transports:
            transport.close()


class Attempts(Generic[Route]):
    """One call's course through a client's addresses. `routes` has an entry for each of them."""

    def __init__(self, client: BaseClient, routes: Sequence[Route], timeout: float | None) -> None:
        self._client = client
        self._routes = routes
        self.timeout = client._timeout if timeout is None else _checked_timeout(timeout)
        self._deadline = time.monotonic() + self.timeout
        self._failures = 0
        self._retries: float = client._retries
        self._order = client._next_order()

    def restart_clock(self, keep_trying: bool = False) -> None:
        """For a call with no end. With `keep_trying`, only the timeout limits the attempts."""
        self._order = _rotated(self._order, self._failures)
        self._failures = 0
        self._deadline = time.monotonic() + self.timeout
        if keep_trying:
            self._retries = math.inf

    def start(
        self, send: Callable[[Route, float | None], Future[T]]
    ) -> tuple[Future[T], float | None]:
        """Starts the next attempt. Returns it, and the seconds that it may take."""
        if self._client._closed:
            raise Error("CANCELLED", "the client is closed.")
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise self.expired()
        limit = left if math.isfinite(left) else None
        attempt = send(self._routes[self._index], limit)
        health = self._client._health[self._index]
        attempt.add_done_callback(functools.partial(_suspect_if_cancelled, health))
        return attempt, limit

    def pause_after(self, error: Error) -> float:
        """The seconds to wait before the next attempt. Raises the error if there is to be none."""
        # Without a hint, RESOURCE_EXHAUSTED means a request that will always be too large.
        overloaded = error.code == "RESOURCE_EXHAUSTED" and error.retry_after is not None
        if error.code == "UNAVAILABLE":
            self._client._health[self._index].suspect(_COOLDOWN)
        elif error.code == "DEADLINE_EXCEEDED":
            self._client._health[self._index].suspect()
            raise error
        elif not overloaded:
            raise error
        self._failures += 1
        rounds, tried = divmod(self._failures, len(self._order))
        if tried:  # Another address has not had its turn in this round.
            return 0.0
        # The jitter keeps callers that were refused together from coming back together.
        backoff = min(_FIRST_BACKOFF * 2.0 ** min(rounds - 1, 16), _LONGEST_BACKOFF)
        pause = max(backoff, error.retry_after or 0) * random.uniform(1, 1.5)
        if rounds > self._retries or time.monotonic() + pause >= self._deadline:
            raise error
        return pause

    def expired(self) -> Error:
        address = self._client._addresses[self._index]
        return Error("DEADLINE_EXCEEDED", f"{address} did not answer within {self.timeout:g} s.")

    @property
    def _index(self) -> int:
        return self._order[self._failures % len(self._order)]


def _rotated(indexes: list[int], turn: int) -> list[int]:
    first = turn % max(len(indexes), 1)
    return indexes[first:] + indexes[:first]


def _suspect_if_cancelled(health: AddressHealth, attempt: Future[Any]) -> None:
    # A caller with a timeout of its own, such as asyncio.wait_for, never meets our deadline.
    if attempt.cancelled():
        health.suspect()


def _checked_timeout(timeout: float) -> float:
    if not timeout >= 0:
        raise ValueError(f"timeout must be 0 seconds or more, not {timeout}.")
    return timeout


def _transport(address: str, tls: Tls | None, token: str | None) -> Transport:
    if "@" in address:
        raise ValueError("an address cannot hold a login; pass token= instead.")
    plain = re.sub(r"^dns://[^/]*/", "", address)  # gRPC's own way to write a name.
    try:
        url = urlsplit(plain if "://" in plain else f"//{plain}")
        port = url.port
    except ValueError:
        url, port = urlsplit(""), None
    if url.hostname and not (url.query or url.fragment or " " in address):
        if url.scheme == "http" and tls:
            raise ValueError(f"tls is set, but {address} is not encrypted; use https://.")
        if url.scheme in ("http", "https"):
            from ._http import HttpTransport

            return HttpTransport(address, tls, token)
        if port and not (url.scheme or url.path):
            from ._grpc import GrpcTransport

            return GrpcTransport(address, tls, token)
    raise ValueError(
        f"{address!r} is no address. Use HOST:PORT for gRPC, as in 127.0.0.1:50051, "
        "or a URL for HTTP, as in http://127.0.0.1:8051."
    )
