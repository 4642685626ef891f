"""The `Reader` for asyncio and Trio."""

import asyncio
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import anyio

from ... import limits
from ..clock import clock
from .stream_capture import Capture
from .stream_readers import Reader


class _Keeper(asyncio.Task):  # type: ignore[type-arg]
    """Reads on whatever becomes of the caller. `asyncio.run` cancels all tasks and then awaits them; cancelling a read
    destroys the connection, so this task takes that as its cue instead. Our own and anyio's come with a message."""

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
        self._last_read: _Keeper | None = None
        if asyncio._get_running_loop():
            wake = asyncio.Event()
            self._keeper = _Keeper(self._keep(wake), name="llmcassette-drain")
            self._keeper.wake = wake

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self.capture.for_caller():
            if isinstance(piece, bytes):
                yield piece
                continue
            if self._keeper:
                await self._read_in_a_task(piece, self._keeper.wake)
            else:
                with self.capture.awaited_by_caller():
                    await self._read(piece)
            if self.capture.ended:
                await self.drain()

    async def _read_in_a_task(self, seen: int, wake: asyncio.Event) -> None:
        """So that the end of the event loop, which cancels every task, leaves the connection whole."""
        read = self._last_read = _Keeper(self._read(seen))
        read.wake = wake
        try:
            await asyncio.wait([read])
        except asyncio.CancelledError:
            if wake.is_set():  # the rest is being read already
                self.capture.is_interrupted = True
                raise
            wake.set()
            read.cancel("the caller has given up")
            with self.capture.awaited_by_caller():
                raise
        if not read.cancelled():  # if it is, the background has read to the end first
            read.result()

    async def _read(self, seen: int) -> None:
        async with self._reading:
            if self.capture.needs_more(seen):
                try:
                    self.capture.add(await anext(self._source, None))
                except Exception as error:
                    self.capture.fail(error)

    async def _keep(self, wake: asyncio.Event) -> None:
        await wake.wait()
        await self._read_rest()

    async def _read_rest(self) -> None:
        try:
            with anyio.CancelScope(shield=True) as scope, self._time_limit(scope):
                for seen in self.capture.rest():
                    await self._read(seen)
        finally:
            self.capture.cut()
            self.capture.store()
            if self._last_read:
                self._last_read.cancel("the response is stored")
        with anyio.move_on_after(1, shield=True), suppress(Exception):
            await self._release()

    @contextmanager
    def _time_limit(self, scope: anyio.CancelScope) -> Iterator[None]:
        """From a thread, since an event loop's clock may be frozen."""
        if self.capture.ended:
            yield
            return
        done, started = threading.Event(), clock()
        if self._keeper:
            call_soon: Any = self._keeper.get_loop().call_soon_threadsafe
        else:
            call_soon = sys.modules["trio"].lowlevel.current_trio_token().run_sync_soon

        def watch() -> None:
            while not done.wait(0.05):
                if clock() - started > self.capture.seconds_allowed():
                    with suppress(RuntimeError):  # the loop has ended
                        call_soon(scope.cancel)
                    return

        threading.Thread(target=watch, name="llmcassette-drain", daemon=True).start()
        try:
            yield
        finally:
            done.set()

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
