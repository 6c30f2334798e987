"""Carries one video through Track calls, for the blocking client and the asyncio one."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import dataclasses
import functools
import io
import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass
from typing import Any

from ._errors import Error
from ._frames import FrameSource, Shot
from ._images import Encoded, Raw
from ._routing import Attempts, BaseClient
from ._tracks import Tracks
from ._transport import Request, TrackCall, TrackFrame, Transport

_log = logging.getLogger("boxserve")


@dataclass(frozen=True)
class TrackPlan:
    """The arguments of `track`. Every frame is sent with the options of `request`."""

    request: Request
    concurrency: int | None
    max_missed_seconds: float | None
    jpeg_quality: int | None
    timeout: float | None

    def __post_init__(self) -> None:
        if self.concurrency is not None and self.concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, not {self.concurrency}.")
        if self.jpeg_quality is not None and self.jpeg_quality not in range(1, 101):
            raise ValueError(f"jpeg_quality must be from 1 to 100, not {self.jpeg_quality}.")
        if self.max_missed_seconds is not None and not 0 <= self.max_missed_seconds <= 3600:
            raise ValueError(
                f"max_missed_seconds must be from 0 to 3600, not {self.max_missed_seconds}."
            )


@dataclass
class _Place:
    """A frame between its source and its result."""

    index: int
    shot: Shot
    sent_at: float = 0.0
    image: Encoded | Raw | None = None


class TrackSession:
    """One thread reads the source, and one keeps a call open. gRPC's own sends the frames.

    At most `concurrency` frames are between being sent and being taken by the caller. So a live
    source's frames wait here, where a newer one takes their place before they cost an upload.
    """

    def __init__(self, client: BaseClient, source: FrameSource, plan: TrackPlan) -> None:
        self._plan = plan
        self._live = source.live
        self._window = plan.concurrency or (1 if source.live else 4)
        self._attempts = Attempts(client, client._transports, plan.timeout)
        self._closed = threading.Event()
        self._changed = threading.Condition()
        self._unsent: collections.deque[_Place] = collections.deque()
        self._unanswered: collections.deque[_Place] = collections.deque()
        self._results: collections.deque[Tracks | Error] = collections.deque()
        self._taker: Future[Tracks | Error | None] | None = None
        self._source_ended = False
        self._source_error: BaseException | None = None
        self._end: Future[BaseException | None] = Future()
        self._call = 0  # Counts the calls that have ended, whose threads then have no say.
        self._last_served_call: int | None = None
        self._last_index = -1
        self._last_connection = 0
        self._highest_id = 0
        threading.Thread(target=self._read, args=[source], daemon=True).start()
        threading.Thread(target=self._run, daemon=True).start()

    def next_result(self) -> Future[Tracks | Error | None]:
        """None after the last frame. Ask for one at a time."""
        with self._changed:
            taker = self._taker = Future()
            self._hand_over()
        return taker

    def close(self) -> None:
        self._closed.set()
        self._finish(None)

    def _finish(self, error: BaseException | None) -> None:
        with self._changed:
            if not self._end.done():
                self._end.set_result(error)
            self._call += 1
            self._hand_over()

    def _hand_over(self) -> None:
        """Follows every change, under the lock."""
        if self._taker is not None and (self._results or self._end.done()):
            taker, self._taker = self._taker, None
            with contextlib.suppress(InvalidStateError):  # Its task was cancelled.
                if self._results:
                    taker.set_result(self._results.popleft())
                elif error := self._end.result():
                    taker.set_exception(error)
                else:
                    taker.set_result(None)
        self._changed.notify_all()

    def _read(self, source: FrameSource) -> None:
        try:
            with contextlib.closing(source.shots(self._closed)) as shots:
                for index, shot in enumerate(shots):
                    with self._changed:
                        if self._live:
                            self._unsent.clear()
                        self._unsent.append(_Place(index, shot))
                        self._changed.notify_all()
                        self._changed.wait_for(
                            lambda: self._live or not self._unsent or self._end.done()
                        )
                    if self._end.done():
                        return
        except BaseException as error:
            self._source_error = error  # Raised after the frames that came before it.
        with self._changed:
            self._source_ended = True
            self._changed.notify_all()

    def _run(self) -> None:
        try:
            self._keep_calling()
        except BaseException as error:
            self._finish(error)
        else:
            self._finish(self._source_error)

    def _keep_calling(self) -> None:
        more = self._wait_for_frame()
        self._attempts.restart_clock()
        while more:
            call, _ = self._attempts.start(self._start_call)
            try:
                error = self._watch(call)
            finally:
                call.cancel()
            with self._changed:
                served, idle = self._last_served_call == self._call, not self._unanswered
                self._call += 1
                self._unsent.extendleft(reversed(self._unanswered))
                self._unanswered.clear()
                while self._live and len(self._unsent) > 1:
                    self._unsent.popleft()
                idle = idle and not self._unsent
                self._changed.notify_all()
            more = self._wait_for_frame()
            if not more:
                return
            if served or idle:
                self._attempts.restart_clock(keep_trying=self._last_served_call is not None)
            pause = self._attempts.pause_after(error)
            if served:
                _log.warning("Reconnecting; tracks start again with new ids. %s", error.message)
            more = not self._closed.wait(pause)

    def _wait_for_frame(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._unsent or self._source_ended or self._end.done())
            return bool(self._unsent) and not self._end.done()

    def _start_call(self, transport: Transport, _: float | None) -> Future[None]:
        settings = {
            "live": self._live,
            "first_track_id": self._highest_id + 1,
            "max_missed_seconds": self._plan.max_missed_seconds,
        }
        on_reply = functools.partial(self._on_reply, self._call)
        return transport.track(TrackCall(settings, self._frames_to_send(self._call), on_reply))

    def _watch(self, call: Future[None]) -> Error:
        """Waits for the call to end. Returns what to report if frames are left."""
        while not (call.done() or self._end.done()):
            with self._changed:
                since = self._unanswered[0].sent_at if self._unanswered else time.monotonic()
            left = since + self._attempts.timeout - time.monotonic()
            if left <= 0:
                raise self._attempts.expired()
            either: list[Future[Any]] = [call, self._end]
            concurrent.futures.wait(either, min(left, 3600), "FIRST_COMPLETED")
        try:
            if call.done():
                call.result()
        except Error as error:
            return error
        return Error("UNAVAILABLE", "the server ended the stream.")

    def _frames_to_send(self, call: int) -> Iterator[TrackFrame]:
        def can_go_on() -> bool:
            if call != self._call or not self._unsent:
                return call != self._call or self._source_ended
            if isinstance(self._unsent[0].shot.image, Error) and self._unanswered:
                return False  # Its error has to follow their results.
            return len(self._unanswered) + len(self._results) < self._window

        while True:
            with self._changed:
                self._changed.wait_for(can_go_on)
                if call != self._call or not self._unsent:
                    return
                place = self._unsent.popleft()
                place.sent_at = time.monotonic()
                self._unanswered.append(place)
                self._changed.notify_all()
            try:
                if isinstance(place.shot.image, Error):
                    self._on_reply(call, place.shot.image)
                    continue
                place.image = place.image or place.shot.image()
                image = _compressed(place.image, self._plan.jpeg_quality)
            except Exception as error:  # gRPC would hide it.
                self._finish(error)
                return
            yield TrackFrame(
                dataclasses.replace(self._plan.request, image=image), place.shot.timestamp
            )

    def _on_reply(self, call: int, reply: Tracks | Error | None) -> None:
        """None is for a frame that the server skipped."""
        with self._changed:
            if call != self._call:
                return
            place = self._unanswered.popleft()
            if reply is not None:
                self._results.append(
                    self._placed(reply, place) if isinstance(reply, Tracks) else reply
                )
                self._last_index = place.index
            self._hand_over()

    def _placed(self, found: Tracks, place: _Place) -> Tracks:
        assert place.image is not None
        found = dataclasses.replace(
            found,
            frame_index=place.index,
            timestamp=place.shot.timestamp,
            skipped=place.index - self._last_index - 1,
            reconnected=self._last_served_call not in (None, self._call),
            source_reconnected=place.shot.connection != self._last_connection,
            # It is drawn on the frame itself, not on its JPEG.
            _source=place.image if isinstance(place.image, Raw) else found._source,
        )
        self._last_served_call = self._call
        self._last_connection = place.shot.connection
        self._highest_id = max([self._highest_id, *found.track_ids.tolist()])
        return found


def _compressed(image: Encoded | Raw, quality: int | None) -> Encoded | Raw:
    if quality is None or isinstance(image, Encoded):
        return image
    from ._drawing import open_rgb

    file = io.BytesIO()
    open_rgb(image).save(file, "JPEG", quality=quality)
    return Encoded(file.getvalue())
