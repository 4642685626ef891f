"""The tee of `tee.py` for asyncio and Trio."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio

from .. import limits
from ..messages.recording import Break
from .stream_capture import BaseTee, Live, drain


class _Keeper(asyncio.Task):  # type: ignore[type-arg]
    """Waits to read the rest of a response. `asyncio.run` cancels all tasks and then awaits them; cancelling a read
    destroys the connection, so this task takes that as its cue instead. anyio's timeouts come with a message."""

    wake: asyncio.Event

    def cancel(self, msg: Any = None) -> bool:
        if msg is not None:
            return super().cancel(msg)
        self.wake.set()
        return False


class AsyncTee(BaseTee):
    def __init__(self, live: Live, source: AsyncIterator[bytes], release: Callable[[], Awaitable[Any]]) -> None:
        super().__init__(live)
        self._source = source
        self._release = release
        self._reading = anyio.Lock()
        self._keeper: _Keeper | None = None
        if asyncio._get_running_loop():
            wake = asyncio.Event()
            self._keeper = _Keeper(self._keep(wake), name="llmcassette-drain")
            self._keeper.wake = wake

    async def __aiter__(self) -> AsyncIterator[bytes]:
        position = 0
        while position < len(self._pieces) or not self._ended:
            if position < len(self._pieces):
                position += 1
                yield self._pieces[position - 1]
            else:
                await self._pull(position, by_caller=True)
        await self.drain()
        if self._error:
            raise self._error

    async def _pull(self, seen: int, *, by_caller: bool) -> None:
        async with self._reading:
            if self._ended or seen < len(self._pieces):
                return
            try:
                self._add(await anext(self._source))
            except StopAsyncIteration:
                self._end()
            except Exception as error:
                self._end(error)
            except BaseException:
                if by_caller:
                    self._end(None, None if self._said_done() else Break("cancelled"))
                    self.store()
                    self.wake()
                raise

    async def _keep(self, wake: asyncio.Event) -> None:
        await wake.wait()
        await self._read_rest()

    async def _read_rest(self) -> None:
        most, started = self._size + limits.DRAIN_BYTES, anyio.current_time()
        try:
            with anyio.CancelScope(shield=True) as scope:
                while not self._ended and self._size <= most:
                    scope.deadline = started + self._seconds_allowed()
                    await self._pull(len(self._pieces), by_caller=False)
        finally:
            self.cut()
            self.store()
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
            self.cut("it was still open, and its event loop could not be run; close it, or use `async with`")
            self.store()


async def drain_all(tees: list[BaseTee]) -> None:
    async with anyio.create_task_group() as group:
        for tee in tees:
            if isinstance(tee, AsyncTee):
                group.start_soon(tee.drain)
    drain([tee for tee in tees if not isinstance(tee, AsyncTee)])
