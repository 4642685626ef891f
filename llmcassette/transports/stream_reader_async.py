"""The `Reader` for asyncio and Trio."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio

from .. import limits
from .stream_capture import Capture
from .stream_readers import Reader


class _Keeper(asyncio.Task):  # type: ignore[type-arg]
    """Waits to read the rest of a response. `asyncio.run` cancels all tasks and then awaits them; cancelling a read
    destroys the connection, so this task takes that as its cue instead. anyio's timeouts come with a message."""

    wake: asyncio.Event

    def cancel(self, msg: Any = None) -> bool:
        if msg is not None:
            return super().cancel(msg)
        self.wake.set()
        return False


class AsyncReader(Reader):
    def __init__(
        self, capture: Capture, owner: object, source: AsyncIterator[bytes], release: Callable[[], Awaitable[Any]]
    ) -> None:
        super().__init__(capture, owner)
        self._source, self._release = source, release
        self._reading = anyio.Lock()
        self._keeper: _Keeper | None = None
        if asyncio._get_running_loop():
            wake = asyncio.Event()
            self._keeper = _Keeper(self._keep(wake), name="llmcassette-drain")
            self._keeper.wake = wake

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self.capture.for_caller():
            if isinstance(piece, bytes):
                yield piece
                continue
            async with self._reading:
                try:
                    with self.capture.awaited_by_caller():
                        await self._read(piece)
                finally:
                    if self.capture.ended:
                        self.wake()
            if self.capture.ended:
                await self.drain()

    async def _read(self, seen: int) -> None:
        if self.capture.needs_more(seen):
            try:
                self.capture.add(await anext(self._source, None))
            except Exception as error:
                self.capture.fail(error)

    async def _keep(self, wake: asyncio.Event) -> None:
        await wake.wait()
        await self._read_rest()

    async def _read_rest(self) -> None:
        started = anyio.current_time()
        try:
            with anyio.CancelScope(shield=True) as scope:
                for seen in self.capture.rest():
                    scope.deadline = started + self.capture.seconds_allowed()
                    async with self._reading:
                        await self._read(seen)
        finally:
            self.capture.cut()
            self.capture.store()
        with anyio.move_on_after(1, shield=True), suppress(Exception):
            await self._release()

    def wake(self) -> None:
        """Has the rest read in the background."""
        if self._keeper:
            self._keeper.wake.set()

    async def drain(self) -> None:
        if self._keeper is None:
            await self._read_rest()
        elif self._keeper.get_loop() is not asyncio._get_running_loop():
            self.drain_now()
        elif not self._keeper.done():
            self.wake()
            await asyncio.wait([self._keeper])

    aclose = drain

    def drain_now(self) -> None:
        loop = self._keeper and self._keeper.get_loop()
        here = asyncio._get_running_loop()
        if loop and loop is here:
            self.wake()  # it cannot run before we return, so the session saves it late
        elif loop and loop.is_running():
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(self.drain(), loop).result(limits.DRAIN_SECONDS + 2)
        elif loop and not loop.is_closed() and not here:
            loop.run_until_complete(self.drain())
        else:
            self.capture.cut("it was still open, and its event loop could not be run; close it, or use `async with`")
            self.capture.store()
