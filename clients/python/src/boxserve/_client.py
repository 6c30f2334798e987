"""The blocking client."""

from __future__ import annotations

import concurrent.futures
import contextlib
import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Literal, overload

from ._errors import Error
from ._frames import VideoLike, open_source
from ._images import ImageLike
from ._records import Device, Model
from ._results import Detections
from ._routing import Attempts, BaseClient, Route
from ._stream_errors import BLANK_IMAGE, StreamErrors
from ._tracking import TrackPlan, TrackSession
from ._tracks import Tracks
from ._transport import DetectOptions, Detector, Request, T, make_request

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Client(BaseClient):
    """A connection to boxserve, which threads may share. A failed call raises Error."""

    def detect(
        self, image: ImageLike, *, timeout: float | None = None, **options: Unpack[DetectOptions]
    ) -> Detections:
        """Detects in a path, a file's bytes, a PIL image, or an RGB array or tensor."""
        request = make_request(image, options)
        return self._call(
            self._transports, lambda to, left: to.detect_blocking(request, left), timeout
        )

    @overload
    def detect_many(
        self,
        images: Iterable[ImageLike],
        *,
        concurrency: int = ...,
        return_errors: Literal[False] = ...,
        timeout: float | None = ...,
        **options: Unpack[DetectOptions],
    ) -> list[Detections]: ...

    @overload
    def detect_many(
        self,
        images: Iterable[ImageLike],
        *,
        concurrency: int = ...,
        return_errors: bool,
        timeout: float | None = ...,
        **options: Unpack[DetectOptions],
    ) -> list[Detections | Error]: ...

    def detect_many(
        self,
        images: Iterable[ImageLike],
        *,
        concurrency: int = 8,
        return_errors: bool = False,
        timeout: float | None = None,
        **options: Unpack[DetectOptions],
    ) -> list[Any]:
        """Detects in images, `concurrency` at a time, and returns the results in their order.

        The first failure is raised, unless `return_errors` puts each in its image's place.
        `timeout` is for each image.
        """
        check_many(images, concurrency)
        results = self._in_order(self._transports, images, concurrency, timeout, options)
        with contextlib.closing(results):
            return [result if return_errors else raise_if_error(result) for result in results]

    def stream(
        self,
        frames: Iterable[ImageLike],
        *,
        concurrency: int = 4,
        timeout: float | None = None,
        **options: Unpack[DetectOptions],
    ) -> Generator[Detections | Error, None, None]:
        """Yields each frame's result in order, as soon as it is ready. The frames may be endless.

        A frame that fails yields its Error, and the stream goes on. An Error that every frame would
        get, as for a mistyped model or label, is raised once it repeats. `frames` is read on
        another thread, at most `concurrency` ahead of the caller. `timeout` is for each frame.
        """
        check_many(frames, concurrency)
        streams = [transport.open_stream() for transport in self._transports]
        results = self._in_order(streams, frames, concurrency, timeout, options)
        errors = StreamErrors()
        try:
            with contextlib.closing(results):
                for result in results:
                    errors.add(result)
                    if errors.needs_check:
                        (blank,) = self.detect_many(
                            [BLANK_IMAGE], return_errors=True, timeout=timeout, **options
                        )
                        errors.check(blank)
                    yield result
        finally:
            for stream in streams:
                stream.close()

    def track(
        self,
        source: VideoLike,
        *,
        live: bool | None = None,
        fps: float | None = None,
        max_missed_seconds: float | None = None,
        jpeg_quality: int | None = None,
        concurrency: int | None = None,
        timeout: float | None = None,
        **options: Unpack[DetectOptions],
    ) -> Generator[Tracks | Error, None, None]:
        """Follows objects through a video, and yields each frame's result in order.

        A frame that fails yields its Error. One that every frame would get is raised, as is that of
        a damaged file, after its last frame. A server or a camera that drops is called again.

        Args:
            source: A video's path or address, a webcam's number, or frames: images, or Frames.
            live: Skips frames that come faster than they are served. The default for a camera.
            fps: The rate of frames that have no timestamps.
            max_missed_seconds: How long an id waits for its object to be seen again.
            jpeg_quality: Sends frames as JPEG, for a slow network.
            concurrency: The frames that may be on their way: 4, or 1 if live.
            timeout: The seconds for one frame, or for getting a lost server back.
        """
        blank = make_request(BLANK_IMAGE, options)
        plan = TrackPlan(blank, concurrency, max_missed_seconds, jpeg_quality, timeout)
        errors = StreamErrors(at_once=True)
        with contextlib.closing(
            TrackSession(self, open_source(source, live, fps), plan)
        ) as session:
            while (result := session.next_result().result()) is not None:
                errors.add(result)
                if errors.needs_check:
                    (checked,) = self.detect_many(
                        [BLANK_IMAGE], return_errors=True, timeout=timeout, **options
                    )
                    errors.check(checked)
                yield result

    def models(self, *, timeout: float | None = None) -> list[Model]:
        """Every model in the server's folder, including those that failed to load."""
        return self._call(self._transports, lambda to, left: to.models(left), timeout)

    def model(self, name: str = "", *, timeout: float | None = None) -> Model:
        """One model, or without a name the default one."""
        return self._call(self._transports, lambda to, left: to.model(name, left), timeout)

    def devices(self, *, timeout: float | None = None) -> list[Device]:
        """The server's devices, and where each built-in operator runs on them."""
        return self._call(self._transports, lambda to, left: to.devices(left), timeout)

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _detect(
        self,
        routes: Sequence[Detector],
        request: Request,
        timeout: float | None,
        abandoned: Future[Any],
    ) -> Detections:
        return self._call(routes, lambda to, left: to.detect(request, left), timeout, abandoned)

    def _call(
        self,
        routes: Sequence[Route],
        send: Callable[[Route, float | None], Future[T]],
        timeout: float | None,
        abandoned: Future[Any] | None = None,
    ) -> T:
        """Makes attempts until one succeeds. Completing `abandoned` ends the call at once."""
        attempts = Attempts(self, routes, timeout)
        abandoned = abandoned or Future()
        while not abandoned.done():
            future, left = attempts.start(send)
            try:
                if not future.done():
                    concurrent.futures.wait([future, abandoned], left, "FIRST_COMPLETED")
                if not future.done():
                    raise attempts.expired()
                return future.result()
            except Error as error:
                concurrent.futures.wait([abandoned], attempts.pause_after(error))
            finally:
                future.cancel()
        raise Error("CANCELLED", "nobody waits for the result.")

    def _in_order(
        self,
        routes: Sequence[Detector],
        images: Iterable[ImageLike],
        concurrency: int,
        timeout: float | None,
        options: DetectOptions,
    ) -> Generator[Detections | Error, None, None]:
        # The images are read on a thread of their own, or a result that is ready would have to
        # wait for a camera's next frame.
        room = threading.Semaphore(concurrency)
        started: queue.SimpleQueue[Future[Detections] | BaseException | None] = queue.SimpleQueue()
        abandoned: Future[None] = Future()
        workers = ThreadPoolExecutor(concurrency, "boxserve")

        def start(image: ImageLike) -> Future[Detections]:
            try:
                request = make_request(image, options)
            except Error as error:
                failed: Future[Detections] = Future()
                failed.set_exception(error)
                return failed
            return workers.submit(self._detect, routes, request, timeout, abandoned)

        def feed() -> None:
            try:
                room.acquire()
                for image in images:
                    started.put(start(image))
                    room.acquire()
                    if abandoned.done():
                        return
                started.put(None)
            except BaseException as error:
                started.put(error)

        threading.Thread(target=feed, daemon=True).start()
        try:
            while (call := started.get()) is not None:
                if isinstance(call, BaseException):
                    raise call
                try:
                    result: Detections | Error = call.result()
                except Error as error:
                    result = error
                room.release()
                yield result
        finally:
            abandoned.set_result(None)
            room.release()
            workers.shutdown(wait=False, cancel_futures=True)


def check_many(images: object, concurrency: int) -> None:
    if isinstance(images, str | bytes | os.PathLike):
        raise TypeError("expected several images; pass a list, or give one to detect().")
    if concurrency < 1:
        raise ValueError(f"concurrency must be at least 1, not {concurrency}.")


def raise_if_error(result: Detections | Error) -> Detections:
    if isinstance(result, Error):
        raise result
    return result
