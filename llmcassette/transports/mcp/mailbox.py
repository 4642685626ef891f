"""Waiting and working in the background, alike for threads, asyncio and Trio.

The wires are written once, as coroutines. With `THREADS` these never suspend, so `run_now` runs them without a loop.
"""

import heapq
import itertools
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from ..clock import clock

Result = TypeVar("Result")
Work = Callable[[], Coroutine[Any, Any, None]]
Action = Callable[[], object]
# A message; None for the end; an error to raise; or a function to call, which may raise one.
Item = bytes | None | BaseException | Action


class Signal(Protocol):
    def set(self) -> None:
        """From any thread."""

    async def wait(self, seconds: float | None) -> None: ...


class Runner(Protocol):
    def signal(self) -> Signal: ...

    def spawn(self, work: Work) -> Action:
        """Gives a function that cancels it, where that can be done. The work must raise nothing."""


class _ThreadSignal:
    def __init__(self) -> None:
        self._event = threading.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self, seconds: float | None) -> None:
        self._event.wait(seconds)


class _Threads:
    def signal(self) -> Signal:
        return _ThreadSignal()

    def spawn(self, work: Work) -> Action:
        threading.Thread(target=lambda: run_now(work()), name="llmcassette-mcp", daemon=True).start()
        return lambda: None


def _asyncio_loop() -> Any:
    with suppress(KeyError, RuntimeError):
        if sys.modules["asyncio"].current_task():
            return sys.modules["asyncio"].get_running_loop()


def _soon() -> Callable[[Action], None]:
    """Gives a function by which any thread has the running event loop call another."""
    loop = _asyncio_loop()
    schedule = loop.call_soon_threadsafe if loop else sys.modules["trio"].lowlevel.current_trio_token().run_sync_soon

    def soon(action: Action) -> None:
        with suppress(RuntimeError):  # the loop has ended
            schedule(action)

    return soon


class _TaskSignal:
    def __init__(self) -> None:
        import anyio

        self._event, self._soon = anyio.Event(), _soon()

    def set(self) -> None:
        self._soon(self._event.set)

    async def wait(self, seconds: float | None) -> None:
        import anyio

        with anyio.move_on_after(seconds):
            await self._event.wait()


class _Tasks:
    def __init__(self) -> None:
        self._running: set[object] = set()  # asyncio holds its tasks only weakly

    def signal(self) -> Signal:
        return _TaskSignal()

    def spawn(self, work: Work) -> Action:
        import anyio

        scope, soon = anyio.CancelScope(), _soon()

        async def run() -> None:
            with scope:
                await work()

        if loop := _asyncio_loop():
            task = loop.create_task(run(), name="llmcassette-mcp")
            self._running.add(task)
            task.add_done_callback(self._running.discard)
        else:
            sys.modules["trio"].lowlevel.spawn_system_task(run, name="llmcassette-mcp")
        return lambda: soon(scope.cancel)


THREADS: Runner = _Threads()
TASKS: Runner = _Tasks()


def run_now(coroutine: Coroutine[Any, Any, Result]) -> Result:
    __tracebackhide__ = True
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: Result = end.value
        return result
    raise AssertionError("a coroutine that was given THREADS has suspended")


class _Entry(Struct, frozen=True, order=True):
    due: float
    order: int
    item: Item


class Silence(Exception):
    """Nothing has come in time."""


class Mailbox:
    """A queue whose items can be held back for a while. Any thread may put one."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._order = itertools.count()
        self._waiting: set[Signal] = set()
        self._lock = threading.Lock()

    def put(self, item: Item, delay: float = 0.0) -> None:
        with self._lock:
            heapq.heappush(self._entries, _Entry(clock() + delay, next(self._order), item))
            waiting = [*self._waiting]
        for signal in waiting:
            signal.set()

    async def get(self, runner: Runner, timeout: float | None = None) -> bytes | None:
        """Raises `Silence` after `timeout` seconds."""
        __tracebackhide__ = True
        deadline = None if timeout is None else clock() + timeout
        while True:
            item = await self._next(runner, deadline)
            if isinstance(item, BaseException):
                raise item
            if not callable(item):
                return item
            item()

    async def _next(self, runner: Runner, deadline: float | None) -> Item:
        while True:
            with self._waking(runner.signal()) as signal:
                with self._lock:
                    now, due = clock(), self._entries[0].due if self._entries else None
                    if due is not None and due <= now:
                        return heapq.heappop(self._entries).item
                if deadline is not None and deadline <= now:
                    raise Silence
                await signal.wait(min((each - now for each in (due, deadline) if each is not None), default=None))

    @contextmanager
    def _waking(self, signal: Signal) -> Iterator[Signal]:
        with self._lock:
            self._waiting.add(signal)
        try:
            yield signal
        finally:
            with self._lock:
                self._waiting.discard(signal)
