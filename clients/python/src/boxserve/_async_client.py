"""The asyncio client."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from ._client import check_many, raise_if_error
from ._errors import Error
from ._frames import Frame, VideoLike, open_source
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

Images: TypeAlias = "Iterable[ImageLike] | AsyncIterable[ImageLike]"


class AsyncClient(BaseClient):
    """Client for asyncio. It belongs to no one event loop. Cancelling a task ends its call."""

    async def detect(
        self, image: ImageLike, *, timeout: float | None = None, **options: Unpack[DetectOptions]
    ) -> Detections:
        """As Client.detect."""
        request = await asyncio.to_thread(make_request, image, options)
        return await self._detect(self._transports, request, timeout)

    @overload
    async def detect_many(
        self,
        images: Images,
        *,
        concurrency: int = ...,
        return_errors: Literal[False] = ...,
        timeout: float | None = ...,
        **options: Unpack[DetectOptions],
    ) -> list[Detections]: ...

    @overload
    async def detect_many(
        self,
        images: Images,
        *,
        concurrency: int = ...,
        return_errors: bool,
        timeout: float | None = ...,
        **options: Unpack[DetectOptions],
    ) -> list[Detections | Error]: ...

    async def detect_many(
        self,
        images: Images,
        *,
        concurrency: int = 8,
        return_errors: bool = False,
        timeout: float | None = None,
        **options: Unpack[DetectOptions],
    ) -> list[Any]:
        """As Client.detect_many. The images may also come from an asynchronous iterable."""
        check_many(images, concurrency)
        results = self._in_order(self._transports, images, concurrency, timeout, options)
        async with contextlib.aclosing(results):
            return [each if return_errors else raise_if_error(each) async for each in results]

    async def stream(
        self,
        frames: Images,
        *,
        concurrency: int = 4,
        timeout: float | None = None,
        **options: Unpack[DetectOptions],
    ) -> AsyncGenerator[Detections | Error, None]:
        """As Client.stream. The frames may also come from an asynchronous iterable."""
        check_many(frames, concurrency)
        streams = [transport.open_stream() for transport in self._transports]
        results = self._in_order(streams, frames, concurrency, timeout, options)
        errors = StreamErrors()
        try:
            async with contextlib.aclosing(results):
                async for result in results:
                    errors.add(result)
                    if errors.needs_check:
                        (blank,) = await self.detect_many(
                            [BLANK_IMAGE], return_errors=True, timeout=timeout, **options
                        )
                        errors.check(blank)
                    yield result
        finally:
            for stream in streams:
                stream.close()

    async def track(
        self,
        source: VideoLike | AsyncIterable[ImageLike | Frame],
        *,
        live: bool | None = None,
        fps: float | None = None,
        max_missed_seconds: float | None = None,
        jpeg_quality: int | None = None,
        concurrency: int | None = None,
        timeout: float | None = None,
        **options: Unpack[DetectOptions],
    ) -> AsyncGenerator[Tracks | Error, None]:
        """As Client.track. The frames may also come from an asynchronous iterable."""
        blank = make_request(BLANK_IMAGE, options)
        plan = TrackPlan(blank, concurrency, max_missed_seconds, jpeg_quality, timeout)
        errors = StreamErrors(at_once=True)
        with contextlib.ExitStack() as stack:
            if isinstance(source, AsyncIterable):
                source = stack.enter_context(_read_from_threads(source))
            opened = await asyncio.to_thread(open_source, source, live, fps)
            session = stack.enter_context(contextlib.closing(TrackSession(self, opened, plan)))
            while (result := await asyncio.wrap_future(session.next_result())) is not None:
                errors.add(result)
                if errors.needs_check:
                    (checked,) = await self.detect_many(
                        [BLANK_IMAGE], return_errors=True, timeout=timeout, **options
                    )
                    errors.check(checked)
                yield result

    async def models(self, *, timeout: float | None = None) -> list[Model]:
        """As Client.models."""
        return await self._call(self._transports, lambda to, left: to.models(left), timeout)

    async def model(self, name: str = "", *, timeout: float | None = None) -> Model:
        """As Client.model."""
        return await self._call(self._transports, lambda to, left: to.model(name, left), timeout)

    async def devices(self, *, timeout: float | None = None) -> list[Device]:
        """As Client.devices."""
        return await self._call(self._transports, lambda to, left: to.devices(left), timeout)

    async def close(self) -> None:
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _detect(
        self, routes: Sequence[Detector], request: Request, timeout: float | None
    ) -> Detections:
        return await self._call(routes, lambda to, left: to.detect(request, left), timeout)

    async def _call(
        self,
        routes: Sequence[Route],
        send: Callable[[Route, float | None], Future[T]],
        timeout: float | None,
    ) -> T:
        attempts = Attempts(self, routes, timeout)
        while True:
            future, left = attempts.start(send)
            try:
                return await asyncio.wait_for(asyncio.wrap_future(future), left)
            except asyncio.TimeoutError:
                failure = attempts.expired()
            except Error as error:
                failure = error
            await asyncio.sleep(attempts.pause_after(failure))

    async def _in_order(
        self,
        routes: Sequence[Detector],
        images: Images,
        concurrency: int,
        timeout: float | None,
        options: DetectOptions,
    ) -> AsyncGenerator[Detections | Error, None]:
        room = asyncio.Semaphore(concurrency)
        started: asyncio.Queue[asyncio.Task[Detections | Error] | Error | None] = asyncio.Queue()

        async def outcome(request: Request) -> Detections | Error:
            try:
                return await self._detect(routes, request, timeout)
            except Error as error:
                return error

        async def feed() -> None:
            try:
                await room.acquire()
                async for image in _each(images):
                    try:
                        request = await asyncio.to_thread(make_request, image, options)
                        started.put_nowait(asyncio.create_task(outcome(request)))
                    except Error as error:
                        started.put_nowait(error)
                    await room.acquire()
            finally:
                started.put_nowait(None)

        feeder = asyncio.create_task(feed())
        try:
            while (call := await started.get()) is not None:
                result = call if isinstance(call, Error) else await call
                room.release()
                yield result
            await feeder  # Raises what the source of the images raised.
        finally:
            feeder.cancel()
            while not started.empty():
                if isinstance(call := started.get_nowait(), asyncio.Task):
                    call.cancel()


async def _each(images: Images) -> AsyncGenerator[ImageLike, None]:
    if isinstance(images, AsyncIterable):
        async for image in images:
            yield image
        return
    # A plain iterator may block, as a camera's does.
    iterator = iter(images)
    end: Any = object()
    while (image := await asyncio.to_thread(next, iterator, end)) is not end:
        yield image


@contextlib.contextmanager
def _read_from_threads(items: AsyncIterable[T]) -> Iterator[Iterator[T]]:
    """A plain iterator for another thread, which this loop feeds. Leaving ends its wait."""
    loop, iterator = asyncio.get_running_loop(), aiter(items)
    left: Future[Any] = Future()
    end: Any = object()

    async def read() -> T:
        return await anext(iterator, end)

    def each() -> Iterator[T]:
        while not left.done():
            reading = asyncio.run_coroutine_threadsafe(read(), loop)
            wait([reading, left], return_when="FIRST_COMPLETED")
            cancelled = reading.cancel()
            if cancelled or reading.result() is end:
                return
            yield reading.result()

    try:
        yield each()
    finally:
        left.set_result(None)
