"""The gRPC transport. Nothing else in the client imports grpc or protobuf."""

from __future__ import annotations

import collections
import functools
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.json_format import MessageToDict

from ._detection import Detection, read_mask
from ._errors import Error, from_status
from ._images import Raw
from ._keepalive import PING_INTERVAL, PING_TIMEOUT
from ._records import Device, Execution, Fallback, Model, StageTimes, from_json
from ._results import Detections, gather
from ._tracks import Tracks, with_track_ids
from ._transport import Request, T, Tls, TrackCall, is_loopback, settle
from .v1 import detection_pb2 as pb
from .v1.detection_pb2_grpc import DetectionServiceStub

_CHANNEL_OPTIONS = {
    # The server sets the limits. gRPC's own 4 MiB is less than one raw photo.
    "grpc.max_send_message_length": -1,
    "grpc.max_receive_message_length": -1,
    # Uses every address of a name, and looks the name up again soon after a connection ends.
    "grpc.lb_policy_name": "round_robin",
    "grpc.dns_min_time_between_resolutions_ms": 5000,
    # gRPC's own back-off grows to two minutes, long after a restarted server is back.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.use_local_subchannel_pool": 1,
    # Drops the connection to a frozen server, which takes it out of round_robin.
    "grpc.keepalive_time_ms": round(PING_INTERVAL * 1000),
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
    # Releases of gRPC differ in which of these two ends the wait for a ping's answer.
    "grpc.keepalive_timeout_ms": round(PING_TIMEOUT * 1000),
    "grpc.http2.ping_timeout_ms": round(PING_TIMEOUT * 1000),
}


class GrpcTransport:
    def __init__(self, address: str, tls: Tls | None, token: str | None) -> None:
        self._address = address
        self._metadata = [("authorization", f"Bearer {token}")] if token else []
        target = address if address.startswith("dns://") else f"dns:///{address}"
        host = urlsplit(f"//{address.rpartition('/')[2]}").hostname or ""
        options = [
            *_CHANNEL_OPTIONS.items(),
            ("grpc.enable_http_proxy", int(not is_loopback(host))),
        ]
        if tls is None:
            self._channel = grpc.insecure_channel(target, options)
        else:
            pems = (path and Path(path).read_bytes() for path in (tls.ca, tls.key, tls.cert))
            credentials = grpc.ssl_channel_credentials(*pems)
            self._channel = grpc.secure_channel(target, credentials, options)
        self._stub = DetectionServiceStub(self._channel)
        self.closed = False

    def detect(self, request: Request, timeout: float | None) -> Future[Detections]:
        read = functools.partial(_read_response, request)
        return self._call(self._stub.Detect, _write_request(request), timeout, read)

    def detect_blocking(self, request: Request, timeout: float | None) -> Future[Detections]:
        def outcome() -> Detections:
            try:
                response = self._stub.Detect(_write_request(request), timeout, self._metadata)
            except grpc.RpcError as error:
                raise _error(error, self._address, self.closed) from None
            return _read_response(request, response)

        future: Future[Detections] = Future()
        settle(future, outcome)
        return future

    def is_silent(self) -> bool:
        try:
            self._channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=PING_TIMEOUT)
        except grpc.RpcError as error:
            # UNAVAILABLE is also how keepalive ends a ping that a frozen server left waiting.
            return error.code().name in ("DEADLINE_EXCEEDED", "UNAVAILABLE")
        except ValueError:  # The channel was closed meanwhile.
            pass
        return False

    def open_stream(self) -> GrpcStream:
        start = functools.partial(self._stub.DetectStream, metadata=self._metadata)
        return GrpcStream(start, self, self._address)

    def track(self, track: TrackCall) -> Future[None]:
        sent: collections.deque[Request] = collections.deque()

        def messages() -> Iterator[pb.TrackRequest]:
            settings: pb.TrackSettings | None = pb.TrackSettings(**track.settings)
            for frame in track.frames:
                sent.append(frame.request)
                request = _write_request(frame.request)
                yield pb.TrackRequest(request=request, timestamp=frame.timestamp, settings=settings)
                settings = None

        def receive() -> None:
            try:
                for reply in call:
                    track.on_reply(_read_track_reply(sent.popleft(), reply))
            except grpc.RpcError:
                error = _error(call, self._address, self.closed)
                if error.code == "UNIMPLEMENTED":
                    error = Error(error.code, f"{self._address} cannot track. Upgrade that server.")
                raise error from None

        call = self._stub.Track(messages(), metadata=self._metadata)
        future: Future[None] = Future()
        future.add_done_callback(lambda _: call.cancel())
        threading.Thread(target=settle, args=[future, receive], daemon=True).start()
        return future

    def models(self, timeout: float | None) -> Future[list[Model]]:
        return self._call(
            self._stub.ListModels,
            pb.ListModelsRequest(),
            timeout,
            lambda reply: [_record(Model, model) for model in reply.models],
        )

    def model(self, name: str, timeout: float | None) -> Future[Model]:
        return self._call(
            self._stub.GetModel,
            pb.GetModelRequest(name=name),
            timeout,
            lambda reply: _record(Model, reply.model),
        )

    def devices(self, timeout: float | None) -> Future[list[Device]]:
        return self._call(
            self._stub.ListDevices,
            pb.ListDevicesRequest(),
            timeout,
            lambda reply: [_record(Device, device) for device in reply.devices],
        )

    def close(self) -> None:
        self.closed = True
        self._channel.close()

    def _call(
        self, method: Any, message: Any, timeout: float | None, read: Callable[[Any], T]
    ) -> Future[T]:
        call = method.future(message, timeout=timeout, metadata=self._metadata)

        def outcome() -> T:
            if call.code() is not grpc.StatusCode.OK:
                raise _error(call, self._address, self.closed)
            return read(call.result())

        future: Future[T] = Future()
        future.add_done_callback(lambda _: call.cancel())
        call.add_done_callback(lambda _: settle(future, outcome))
        return future


class GrpcStream:
    """Sends frames over one DetectStream call, and over a new one once that has ended.

    The frames that an ended call leaves unanswered fail with its status, so the usual retries carry
    a stream across a restart, or the server's limit on a connection's age.
    """

    def __init__(self, start: Callable[[Any], Any], unary: GrpcTransport, address: str) -> None:
        self._start = start
        self._unary = unary
        self._address = address
        self._lock = threading.Lock()
        self._call: Any = None
        self._closed = False
        self._outbox: queue.SimpleQueue[pb.DetectStreamRequest | None] = queue.SimpleQueue()
        self._waiting: collections.deque[tuple[Request, Future[Detections]]] = collections.deque()

    def detect(self, request: Request, timeout: float | None) -> Future[Detections]:
        # A frame in a stream cannot be recalled. While one is overdue the next go on their own,
        # with real deadlines, instead of piling up behind it.
        with self._lock:
            overdue = any(future.cancelled() for _, future in self._waiting)
        if overdue:
            return self._unary.detect(request, timeout)

        message = pb.DetectStreamRequest(request=_write_request(request))
        future: Future[Detections] = Future()
        with self._lock:
            if self._closed:
                raise Error("CANCELLED", "the stream was closed.")
            if self._call is None:
                self._outbox = queue.SimpleQueue()
                self._call = self._start(iter(self._outbox.get, None))
                threading.Thread(target=self._receive, args=[self._call], daemon=True).start()
            self._waiting.append((request, future))
            self._outbox.put(message)
        return future

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._call is not None:
                self._call.cancel()

    def _receive(self, call: Any) -> None:
        try:
            for reply in call:
                with self._lock:
                    request, future = self._waiting.popleft()
                settle(future, functools.partial(_read_stream_reply, request, reply))
            error = Error("UNAVAILABLE", f"{self._address} ended the stream.")
        except grpc.RpcError:
            error = _error(call, self._address, self._unary.closed)
        with self._lock:
            self._outbox.put(None)
            self._call = None
            unanswered, self._waiting = self._waiting, collections.deque()
        for _, future in unanswered:
            if future.set_running_or_notify_cancel():
                future.set_exception(Error(error.code, error.message, error.retry_after))


def _error(call: Any, address: str, closed: bool) -> Error:
    code, message = call.code().name, call.details() or ""
    # A server that is stopping cancels the calls that cross its goodbye on the wire.
    if code == "CANCELLED" and not (closed or call.cancelled()):
        code = "UNAVAILABLE"
    trailers = dict(call.trailing_metadata() or ())
    hint = trailers.get("grpc-retry-pushback-ms", "")
    retry_after = int(hint) / 1000 if hint.isdecimal() else None
    if code == "UNAVAILABLE":
        message = f"boxserve is not available over gRPC at {address}: {message}"
    return Error(code, message, retry_after, trailers.get("x-request-id", ""))


def _record(record: type[T], message: Any) -> T:
    return from_json(record, MessageToDict(message))


def _write_request(request: Request) -> pb.DetectRequest:
    message = pb.DetectRequest(**request.fields)
    if "tiling" in request.fields:
        message.tiling.SetInParent()  # Even with no field of its own set.
    image = request.image
    if isinstance(image, Raw):
        raw = message.raw_image
        raw.pixels, raw.width, raw.height = image.data, image.width, image.height
        raw.format = getattr(pb, f"PIXEL_FORMAT_{image.format.upper()}")
    else:
        message.encoded_image = image.data
    return message


def _read_stream_reply(request: Request, reply: pb.DetectStreamResponse) -> Detections:
    if reply.HasField("status"):
        status = reply.status
        raise from_status(status.code, status.message, status.retry_after_ms, status.request_id)
    return _read_response(request, reply.response)


def _read_track_reply(request: Request, reply: pb.TrackResponse) -> Tracks | Error | None:
    if reply.HasField("skipped"):
        return None
    if reply.HasField("status"):
        status = reply.status
        error = from_status(status.code, status.message, status.retry_after_ms, status.request_id)
        if error.code == "UNAVAILABLE":  # The frame is good, and goes again on another call.
            raise error
        return error
    found = _read_response(request, reply.response)

    def beside(messages: Any, with_masks: bool) -> Tracks:
        rows = [_read_detection(each, with_masks) for each in messages]
        shared = ("image_width", "image_height", "model", "model_digest", "request_id", "execution")
        fields = {name: getattr(found, name) for name in shared}
        others = gather(rows, request.image, with_masks, **fields)
        return with_track_ids(others, [each.track_id for each in messages])

    return with_track_ids(
        found,
        [each.track_id for each in reply.response.detections],
        untracked=beside(reply.untracked, request.with_masks),
        missed=beside(reply.missed, False),
    )


def _read_response(request: Request, response: pb.DetectResponse) -> Detections:
    return gather(
        [_read_detection(found, request.with_masks) for found in response.detections],
        request.image,
        request.with_masks,
        image_width=response.image_width,
        image_height=response.image_height,
        model=response.model,
        request_id=response.request_id,
        execution=_read_execution(response.execution),
        truncated=response.truncated,
        model_digest=response.model_digest,
    )


def _read_execution(execution: pb.Execution) -> Execution:
    """As _record would, which is too slow to run for every image."""
    times = {name: getattr(execution.times, name) for name in StageTimes.__annotations__}
    return Execution(
        device=execution.device,
        precision=execution.precision,
        batch_size=execution.batch_size,
        fallbacks=[_record(Fallback, step) for step in execution.fallbacks],
        times=StageTimes(**times),
        tile_count=execution.tile_count,
    )


def _read_detection(found: pb.Detection, with_mask: bool) -> Detection:
    box, sent = found.box, found.mask
    mask = read_mask(sent.x, sent.y, sent.width, sent.height, sent.runs) if with_mask else None
    keypoints = [(point.x, point.y, point.score) for point in found.keypoints]
    corners = (box.x1, box.y1, box.x2, box.y2)
    detection = Detection(corners, found.score, found.class_id, found.label, keypoints, mask)
    if not found.HasField("oriented_box"):
        return detection
    turned = found.oriented_box
    return detection.with_oriented_box(
        (turned.center_x, turned.center_y, turned.width, turned.height, turned.angle)
    )
