"""A generator that is being recorded or replayed. Each has just the methods that a tool's wrapper delegates to."""

from collections.abc import AsyncGenerator, Generator
from functools import partial
from typing import Any, Self

from ..cassette_view import OpenCassette
from ..nesting import within_call
from .capture import Capture
from .playback import Playback


class _Delegate:
    """What `yield from` asks for."""

    def send(self, value: object) -> Any:
        raise NotImplementedError

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        __tracebackhide__ = True
        return self.send(None)


class Recorded(_Delegate):
    def __init__(self, body: Generator[Any, Any, Any], capture: Capture, cassette: OpenCassette) -> None:
        self._body, self._capture, self._cassette = body, capture, cassette

    def send(self, value: object) -> Any:
        __tracebackhide__ = True
        self._capture.sent(value)
        return self._capture.run(partial(self._body.send, value))

    def throw(self, error: BaseException | type[BaseException], *rest: Any) -> Any:
        __tracebackhide__ = True
        thrown = _instance(error, *rest)
        self._capture.thrown(thrown)
        return self._capture.run(partial(self._body.throw, thrown))

    def close(self) -> None:
        self._capture.leave()
        with within_call(self._cassette):
            self._body.close()


class RecordedAsync:
    def __init__(self, body: AsyncGenerator[Any, Any], capture: Capture, cassette: OpenCassette) -> None:
        self._body, self._capture, self._cassette = body, capture, cassette

    async def asend(self, value: object) -> Any:
        __tracebackhide__ = True
        self._capture.sent(value)
        return await self._capture.run_async(partial(self._body.asend, value))

    async def athrow(self, error: BaseException) -> Any:
        __tracebackhide__ = True
        self._capture.thrown(error)
        return await self._capture.run_async(partial(self._body.athrow, error))

    async def aclose(self) -> None:
        self._capture.leave()
        with within_call(self._cassette):
            await self._body.aclose()


class Replayed(_Delegate):
    """For both kinds."""

    def __init__(self, playback: Playback) -> None:
        self._playback = playback

    def send(self, value: object) -> Any:
        __tracebackhide__ = True
        self._playback.hear("sent", value)
        return self._playback.step()

    def throw(self, error: BaseException | type[BaseException], *rest: Any) -> Any:
        __tracebackhide__ = True
        self._hear_thrown(_instance(error, *rest))
        return self._playback.step()

    def close(self) -> None:
        pass

    async def asend(self, value: object) -> Any:
        __tracebackhide__ = True
        self._playback.hear("sent", value)
        return await self._playback.step_async()

    async def athrow(self, error: BaseException) -> Any:
        __tracebackhide__ = True
        self._hear_thrown(error)
        return await self._playback.step_async()

    async def aclose(self) -> None:
        pass

    def _hear_thrown(self, error: BaseException) -> None:
        __tracebackhide__ = True
        if not isinstance(error, Exception):  # it ends the generator, as it has ended the recording
            raise error
        self._playback.hear("thrown", error)


def _instance(error: BaseException | type[BaseException], value: object = None, _traceback: object = None) -> Any:
    """`yield from` passes on whichever form of `throw` the caller has used."""
    if not isinstance(error, type):
        return error
    return value if isinstance(value, error) else error() if value is None else error(value)
