"""The HTTP transport, on the standard library."""

from __future__ import annotations

import base64
import contextlib
import functools
import http.client
import json
import socket
import ssl
import threading
import urllib.request
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlencode, urlsplit

from ._detection import Detection, read_mask
from ._errors import Error, from_status
from ._images import Raw
from ._keepalive import PING_TIMEOUT, HttpKeepalive
from ._records import Device, Execution, Model, from_json
from ._results import Detections, gather
from ._transport import Request, T, Tls, TrackCall, is_loopback, settle

_CONNECT_TIMEOUT = 10.0
_TILING_PARAMETERS = {"tile_size": "tile_size", "overlap": "tile_overlap"}
_STATUS_FIELDS = ("code", "message", "retryAfterMs", "requestId")

# For replies that hold no status of ours, such as a gateway's.
_CODES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    413: "RESOURCE_EXHAUSTED",
    429: "UNAVAILABLE",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class HttpTransport:
    """Makes a connection for each call: none goes stale, and a balancer can spread them."""

    def __init__(self, address: str, tls: Tls | None, token: str | None) -> None:
        self._address = address.rstrip("/")
        self._url = urlsplit(self._address)
        self._context = _tls_context(tls or Tls()) if self._url.scheme == "https" else None
        self._proxy = _find_proxy(self._url)
        self._headers = {"Connection": "close"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        self._unavailable = f"boxserve is not available over HTTP at {self._address}"
        self._keepalive = HttpKeepalive(
            self.is_silent, f"{self._unavailable}: it has stopped answering, even to /healthz."
        )

    def detect(self, request: Request, timeout: float | None) -> Future[Detections]:
        query, image = dict(request.fields), request.image
        for switch in ("with_masks", "agnostic_nms"):
            if query.pop(switch, False):
                query[switch] = "true"
        scores = query.get("label_min_scores", {})
        query["label_min_scores"] = [f"{label}:{score}" for label, score in scores.items()]
        if (tiling := query.get("tiling")) is not None:
            query["tiling"] = "true"
            query.update({_TILING_PARAMETERS[name]: value for name, value in tiling.items()})
        if isinstance(image, Raw):
            query.update(width=image.width, height=image.height, format=image.format)
        path = "/v1/detect?" + urlencode(query, doseq=True, quote_via=quote)
        return self._call(path, image.data, timeout, functools.partial(_read_response, request))

    detect_blocking = detect

    def is_silent(self) -> bool:
        try:
            connection, prefix, headers = self._route(PING_TIMEOUT)
            with contextlib.closing(connection):
                connection.request("GET", f"{prefix}/healthz", headers=headers)
                connection.getresponse().close()
        except (OSError, http.client.HTTPException) as error:
            # A server that is stopping refuses connections, and still answers the calls it has.
            return isinstance(error, TimeoutError)
        return False

    def open_stream(self) -> HttpTransport:
        return self

    def track(self, call: TrackCall) -> Future[None]:
        raise Error(
            "UNIMPLEMENTED",
            "tracking needs gRPC. Give the client the server's HOST:PORT, as in 127.0.0.1:50051, "
            "in place of its URL.",
        )

    def models(self, timeout: float | None) -> Future[list[Model]]:
        def read(reply: Any) -> list[Model]:
            return [from_json(Model, model) for model in reply["models"]]

        return self._call("/v1/models", None, timeout, read)

    def model(self, name: str, timeout: float | None) -> Future[Model]:
        path = f"/v1/models/{quote(name)}"
        return self._call(path, None, timeout, lambda reply: from_json(Model, reply["model"]))

    def devices(self, timeout: float | None) -> Future[list[Device]]:
        def read(reply: Any) -> list[Device]:
            return [from_json(Device, device) for device in reply["devices"]]

        return self._call("/v1/devices", None, timeout, read)

    def close(self) -> None:
        """Nothing is held between calls."""

    def _call(
        self, path: str, body: bytes | None, timeout: float | None, read: Callable[[Any], T]
    ) -> Future[T]:
        future: Future[T] = Future()

        def outcome() -> T:
            try:
                response, content = self._exchange(path, body, timeout, future)
            except (OSError, http.client.HTTPException) as error:
                reason = f"{type(error).__name__}: {str(error)[:200]!r}"
                raise Error("UNAVAILABLE", f"{self._unavailable}: {reason}") from error
            if response.status != http.client.OK:
                raise self._error(response, content)
            try:
                return read(json.loads(content))
            except (ValueError, KeyError, TypeError) as error:
                message = f"{self._address} answered, but not as boxserve does. Check the address."
                raise Error("UNKNOWN", message) from error

        threading.Thread(target=settle, args=[future, outcome], daemon=True).start()
        self._keepalive.watch(future)
        return future

    def _exchange(
        self, path: str, body: bytes | None, timeout: float | None, future: Future[Any]
    ) -> tuple[http.client.HTTPResponse, bytes]:
        connection, prefix, headers = self._route(
            min(timeout or _CONNECT_TIMEOUT, _CONNECT_TIMEOUT)
        )
        if body is not None:
            headers["Content-Type"] = "application/octet-stream"
        with contextlib.closing(connection):
            connection.connect()
            # A socket's timeout is for each read. Ending the future ends the whole call.
            connection.sock.settimeout(None)
            future.add_done_callback(functools.partial(_hang_up, connection.sock))
            # A server may refuse a request and hang up before it has all been sent.
            with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
                connection.request("GET" if body is None else "POST", prefix + path, body, headers)
            with connection.getresponse() as response:
                return response, response.read()

    def _route(self, timeout: float) -> tuple[http.client.HTTPConnection, str, dict[str, str]]:
        """A connection, the start of the request's target, and its headers."""
        url, proxy = self._url, self._proxy
        peer = (proxy or url).netloc.rpartition("@")[2]
        if self._context:
            secure = http.client.HTTPSConnection(peer, timeout=timeout, context=self._context)
            if proxy:
                secure.set_tunnel(url.netloc, headers=_proxy_headers(proxy))
            return secure, url.path, dict(self._headers)
        plain = http.client.HTTPConnection(peer, timeout=timeout)
        if proxy:
            return plain, self._address, self._headers | _proxy_headers(proxy)
        return plain, url.path, dict(self._headers)

    def _error(self, response: http.client.HTTPResponse, content: bytes) -> Error:
        try:
            status = json.loads(content)
            error = from_status(*(status[key] for key in _STATUS_FIELDS))
        except (ValueError, KeyError, TypeError):
            message = f"{self._address} answered HTTP {response.status} {response.reason}."
            error = Error(_CODES.get(response.status, "UNKNOWN"), message)
        seconds = response.getheader("Retry-After", "")
        if error.retry_after is None and seconds.isdecimal():
            error.retry_after = float(seconds)
        return error


def _hang_up(connection: socket.socket, _: Future[Any]) -> None:
    with contextlib.suppress(OSError):  # It is closed already if the server answered.
        connection.shutdown(socket.SHUT_RDWR)


def _tls_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=tls.ca)
    if tls.cert:
        context.load_cert_chain(tls.cert, tls.key)
    return context


def _find_proxy(url: SplitResult) -> SplitResult | None:
    if is_loopback(url.hostname or ""):
        return None
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or urllib.request.proxy_bypass(url.netloc):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _proxy_headers(proxy: SplitResult) -> dict[str, str]:
    if not proxy.username:
        return {}
    login = unquote(f"{proxy.username}:{proxy.password or ''}")
    return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


def _read_response(request: Request, response: dict[str, Any]) -> Detections:
    return gather(
        [_read_detection(found, request.with_masks) for found in response["detections"]],
        request.image,
        request.with_masks,
        image_width=response["imageWidth"],
        image_height=response["imageHeight"],
        model=response["model"],
        request_id=response["requestId"],
        execution=from_json(Execution, response["execution"]),
        truncated=response.get("truncated", False),  # Release 0.1.0 sends neither.
        model_digest=response.get("modelDigest", ""),
    )


def _read_detection(found: dict[str, Any], with_mask: bool) -> Detection:
    box, mask = found["box"], None
    if with_mask:
        sent = found.get("mask", {})
        x, y, width, height = (sent.get(key, 0) for key in ("x", "y", "width", "height"))
        mask = read_mask(x, y, width, height, sent.get("runs", []))
    keypoints = [(point["x"], point["y"], point["score"]) for point in found["keypoints"]]
    corners = (box["x1"], box["y1"], box["x2"], box["y2"])
    detection = Detection(
        corners, found["score"], found["classId"], found["label"], keypoints, mask
    )
    if "orientedBox" not in found:
        return detection
    keys = ("centerX", "centerY", "width", "height", "angle")
    return detection.with_oriented_box([found["orientedBox"][key] for key in keys])
