"""What the gRPC and HTTP transports have in common."""

from __future__ import annotations

import contextlib
import ipaddress
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass
from typing import Any, Protocol, TypedDict, TypeVar

from ._errors import Error, invalid
from ._images import Encoded, ImageLike, Raw, snapshot
from ._records import Device, Model
from ._results import Detections
from ._tracks import Tracks

T = TypeVar("T")


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files for TLS.

    Attributes:
        ca: The authority that signed the server's certificate. None trusts the usual roots.
        cert: Our own certificate, for a server that asks for one.
        key: Its private key.
    """

    ca: str | os.PathLike[str] | None = None
    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise ValueError("mutual TLS needs both cert and key.")


@dataclass(frozen=True)
class Tiling:
    """How an image is cut into tiles, which finds small objects. None leaves it to the server.

    Attributes:
        tile_size: A tile's side in pixels of the original.
        overlap: The least share of that side that the next tile covers too, 0 to 0.5.
    """

    tile_size: int | None = None
    overlap: float | None = None


class DetectOptions(TypedDict, total=False):
    """What to look for. Whatever is left out or None takes the model's default."""

    model: str | None
    min_score: float | None
    nms_iou: float | None
    max_detections: int | None
    labels: str | Sequence[str] | None
    with_masks: bool
    tiling: bool | Tiling | None
    request_id: str | None
    input_size: int | None
    class_ids: int | Iterable[int] | None
    label_min_scores: Mapping[str, float] | None
    agnostic_nms: bool


@dataclass(frozen=True)
class Request:
    """An image, and those of DetectRequest's other fields that are set."""

    image: Encoded | Raw
    fields: dict[str, Any]

    @property
    def with_masks(self) -> bool:
        return bool(self.fields.get("with_masks"))


def make_request(image: ImageLike, options: DetectOptions) -> Request:
    if unknown := options.keys() - DetectOptions.__annotations__.keys():
        known = ", ".join(DetectOptions.__annotations__)
        raise TypeError(f"there is no option {min(unknown)!r}; there are {known} and timeout.")
    return Request(snapshot(image), _checked_fields(options))


def _checked_fields(values: Mapping[str, Any]) -> dict[str, Any]:
    fields = {name: _checked(name, value) for name, value in values.items() if value is not None}
    return {name: value for name, value in fields.items() if value is not None}


def _checked(name: str, value: Any) -> Any:
    """Checks only that the value can be sent. The server judges its range."""
    if name == "tiling":
        if isinstance(value, Tiling):
            return _checked_fields(vars(value))
        if value not in (True, False):
            raise invalid(f"tiling must be True, False or a boxserve.Tiling, not {value!r}.")
        return {} if value else None
    if name in ("with_masks", "agnostic_nms"):
        return bool(value)
    if name == "class_ids":
        return [_whole(name, each) for each in (value if isinstance(value, Iterable) else [value])]
    if name == "label_min_scores":
        if not isinstance(value, Mapping):
            raise invalid(f"{name} must be a mapping such as {{'person': 0.5}}, not {value!r}.")
        return {str(label): _number(name, score) for label, score in value.items()}
    if name in ("min_score", "nms_iou", "overlap"):
        return _number(name, value)
    if name in ("max_detections", "tile_size", "input_size"):
        return _whole(name, value)
    if name == "labels":
        return [value] if isinstance(value, str) else [str(label) for label in value]
    if not isinstance(value, str):
        raise invalid(f"{name} must be text, not {value!r}.")
    return value


def _number(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise invalid(f"{name} must be a number, not {value!r}.")
    return float(value)


def _whole(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or abs(int(value)) >= 2**31:
        raise invalid(f"{name} must be a whole number up to {2**31 - 1}, not {value!r}.")
    return int(value)


@dataclass(frozen=True)
class TrackFrame:
    request: Request
    timestamp: float | None


@dataclass(frozen=True)
class TrackCall:
    """One Track call. `on_reply` gets each frame's result in order, or None if it was skipped."""

    settings: dict[str, Any]
    frames: Iterator[TrackFrame]
    on_reply: Callable[[Tracks | Error | None], None]


class Detector(Protocol):
    """Starts calls without blocking. A future fails with Error, and cancelling it ends the call.

    Futures let one transport serve both the blocking client and the asyncio one. `timeout` is in
    seconds, and None has no limit.
    """

    def detect(self, request: Request, timeout: float | None) -> Future[Detections]: ...

    def close(self) -> None: ...


class Transport(Detector, Protocol):
    """The way to one address."""

    def detect_blocking(self, request: Request, timeout: float | None) -> Future[Detections]:
        """As detect, for a caller that only waits: it may block, to save a change of threads."""

    def is_silent(self) -> bool:
        """Pings the server, and blocks. True if it may be frozen, so that a call would hang."""

    def open_stream(self) -> Detector: ...

    def track(self, call: TrackCall) -> Future[None]: ...

    def models(self, timeout: float | None) -> Future[list[Model]]: ...

    def model(self, name: str, timeout: float | None) -> Future[Model]: ...

    def devices(self, timeout: float | None) -> Future[list[Device]]: ...


def settle(future: Future[T], outcome: Callable[[], T]) -> None:
    """Gives the future what `outcome` returns or raises, unless it was cancelled meanwhile."""
    with contextlib.suppress(InvalidStateError):
        try:
            value = outcome()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(value)


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.rstrip('.').lower()}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified
