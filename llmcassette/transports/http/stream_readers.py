"""Hand a live body to the caller piece by piece through a `Capture`, and read on if the caller leaves early."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ..clock import clock
from .stream_capture import Capture

_readers: dict["Reader", None] = {}


class Reader:
    def __init__(self, capture: Capture, owner: object) -> None:
        """`owner` is the transport, pool or connection whose closing would end the response."""
        self.capture, self.owner = capture, owner
        _readers[self] = None
        capture.on_stored = lambda: _readers.pop(self, None)

    def drain_now(self) -> None:
        """Reads the rest and stores it, from code that cannot await."""
        raise NotImplementedError


class SyncReader(Reader):
    def __init__(self, capture: Capture, owner: object, source: Iterator[bytes], release: Callable[[], Any]) -> None:
        super().__init__(capture, owner)
        self._source, self._release = source, release
        self._reading = threading.RLock()

    def __iter__(self) -> Iterator[bytes]:
        for piece in self.capture.for_caller():
            if isinstance(piece, bytes):
                yield piece
            else:
                with self.capture.awaited_by_caller():
                    self._read(piece)

    def _read(self, seen: int) -> None:
        with self._reading:
            if self.capture.needs_more(seen):
                try:
                    self.capture.add(next(self._source, None))
                except Exception as error:
                    self.capture.fail(error)
            if self.capture.ended:
                with suppress(Exception):
                    self._release()

    def drain_now(self) -> None:
        capture = self.capture
        if not capture.ended:
            # A read can block for as long as the client's timeout, so it is left to a thread that need not be awaited.
            thread = threading.Thread(target=self._read_rest, name="llmcassette-drain", daemon=True)
            started = clock()
            with capture.awaited_by_caller():
                try:
                    thread.start()
                except RuntimeError:
                    capture.cut("the interpreter was shutting down")
                while thread.is_alive() and clock() - started < capture.seconds_allowed():
                    thread.join(0.05)
            capture.cut()
        capture.store()

    def _read_rest(self) -> None:
        for seen in self.capture.rest():
            self._read(seen)
        self._read(0)  # which only releases it


def unfinished(of: object) -> list[Reader]:
    """Those of a session or an owner."""
    return [reader for reader in list(_readers) if reader.capture.session is of or reader.owner is of]


def of(capture: Capture) -> Any:
    """Its reader; or nothing to iterate over, if it has ended."""
    return next((reader for reader in list(_readers) if reader.capture is capture), ())


def drain(readers: list[Reader]) -> None:
    """Side by side, so that the limit holds for all of them together."""
    aside = [reader for reader in readers if isinstance(reader, SyncReader)][1:]
    threads = [threading.Thread(target=reader.drain_now, daemon=True) for reader in aside]
    for thread in threads:
        thread.start()
    for reader in sorted(set(readers) - set(aside), key=lambda reader: not isinstance(reader, SyncReader)):
        reader.drain_now()
    for thread in threads:
        thread.join()


async def drain_async(readers: list[Reader]) -> None:
    if awaitable := [reader for reader in readers if hasattr(reader, "drain")]:
        import anyio

        async with anyio.create_task_group() as group:
            for reader in awaitable:
                group.start_soon(reader.drain)
    drain([reader for reader in readers if reader not in awaitable])


def draining_first(below: Callable[..., Any]) -> Callable[..., Any]:
    """For the `close` of what owns connections."""

    def close(owner: object, *args: Any, **kwargs: Any) -> Any:
        if _readers:
            drain(unfinished(owner))
        return below(owner, *args, **kwargs)

    return close


def draining_first_async(below: Callable[..., Any]) -> Callable[..., Any]:
    async def close(owner: object, *args: Any, **kwargs: Any) -> Any:
        try:
            await drain_async(unfinished(owner))
        finally:
            result = await below(owner, *args, **kwargs)
        return result

    return close


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_readers.clear)
