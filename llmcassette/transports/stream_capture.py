"""Hands a live response to the caller piece by piece while keeping a copy, and reads on if the caller leaves early."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .. import limits
from ..errors import CassetteError
from ..messages.capture import HeaderList
from ..messages.recording import Break
from ..session.handler import Session
from ..session.live_calls import LiveCall

_GRACE_SECONDS = 1.0  # for the end of a stream that has said `[DONE]`
_pending: dict["BaseTee", None] = {}


@dataclass
class Live:
    """A call whose response has begun."""

    session: Session
    call: LiveCall
    owner: object  # the transport, pool or connection, whose closing would end the response
    status: int
    reason: str | None
    headers: HeaderList


class BaseTee:
    def __init__(self, live: Live) -> None:
        self.live = live
        self._pieces: list[bytes] = []
        self._size = 0
        self._ended = False
        self._break: Break | None = None
        self._error: BaseException | None = None
        self._ending = threading.RLock()
        _pending[self] = None

    def drain_now(self) -> None:
        """From code that cannot await."""
        raise NotImplementedError

    def _add(self, piece: bytes) -> None:
        if piece and not self._ended:
            self._pieces.append(bytes(piece))
            self._size += len(piece)

    def _said_done(self) -> bool:
        return b"".join(self._pieces[-16:]).endswith((b" [DONE]\n\n", b" [DONE]\r\n\r\n"))

    def _seconds_allowed(self) -> float:
        return min(_GRACE_SECONDS, limits.DRAIN_SECONDS) if self._said_done() else limits.DRAIN_SECONDS

    def _end(self, error: BaseException | None = None, how: Break | None = None) -> None:
        with self._ending:
            if self._ended:
                return
            if error and not how:
                timed_out = any("Timeout" in kind.__name__ for kind in type(error).__mro__)
                how = Break("timeout" if timed_out else "disconnect", type(error).__name__, str(error))
            self._error, self._break, self._ended = error, how, True

    def cut(self, why: str | None = None) -> None:
        limit = f"{limits.DRAIN_SECONDS:g} s or {limits.DRAIN_BYTES // limits.MIB} MiB"
        why = why or f"it had not ended within the limit of {limit} after the caller left it"
        if self._said_done():
            self._end()
        else:
            self._end(CassetteError(f"the response was cut: {why}"), Break("cut", message=why))

    def discard(self) -> None:
        """For a call that the user has interrupted. Stored, its stump would be replayed from then on."""
        with self._ending:
            self.cut("it was interrupted")
            if self._break and self in _pending:
                del _pending[self]
                self.live.session.abandon(self.live.call)
        self.store()

    def store(self) -> None:
        """Does nothing the second time."""
        with self._ending:
            if self in _pending:
                live = self.live
                del _pending[self]
                live.session.finish(
                    live.call, live.status, live.reason, live.headers, b"".join(self._pieces), self._break
                )


class Tee(BaseTee):
    def __init__(self, live: Live, source: Iterator[bytes], release: Callable[[], Any]) -> None:
        super().__init__(live)
        self._source = source
        self._release = release
        self._reading = threading.RLock()

    def __iter__(self) -> Iterator[bytes]:
        position = 0
        while position < len(self._pieces) or not self._ended:
            if position < len(self._pieces):
                position += 1
                yield self._pieces[position - 1]
            else:
                try:
                    self._pull(position)
                except BaseException:
                    self.discard()
                    raise
        self.store()
        if self._error:
            raise self._error

    def _pull(self, seen: int) -> None:
        with self._reading:
            if not self._ended and seen == len(self._pieces):
                try:
                    self._add(next(self._source))
                except StopIteration:
                    self._end()
                except Exception as error:
                    self._end(error)
            if self._ended:
                with suppress(Exception):
                    self._release()

    def drain_now(self) -> None:
        if not self._ended:
            # A read can block for as long as the client's timeout, so it is left to a thread that need not be awaited.
            reader = threading.Thread(target=self._read_rest, name="llmcassette-drain", daemon=True)
            started = time.monotonic()
            try:
                reader.start()
                while reader.is_alive() and time.monotonic() - started < self._seconds_allowed():
                    reader.join(0.05)
            except RuntimeError:  # no new thread at interpreter shutdown
                self.cut("the interpreter was shutting down")
            except BaseException:
                self.discard()
                raise
            self.cut()
        self.store()

    def _read_rest(self) -> None:
        most = self._size + limits.DRAIN_BYTES
        while not self._ended and self._size <= most:
            self._pull(len(self._pieces))
        self.cut()
        self._pull(len(self._pieces))


def pending(*, session: Session | None = None, owner: object = None) -> list[BaseTee]:
    return [tee for tee in list(_pending) if tee.live.session is session or tee.live.owner is owner]


def drain(tees: list[BaseTee]) -> None:
    """Side by side, so that the limit holds for all of them together."""
    if not tees:
        return
    blocking = [tee for tee in tees if isinstance(tee, Tee)]
    threads = [threading.Thread(target=tee.drain_now, daemon=True) for tee in blocking[1:]]
    for thread in threads:
        thread.start()
    for tee in blocking[:1] + [tee for tee in tees if not isinstance(tee, Tee)]:
        tee.drain_now()
    for thread in threads:
        thread.join()


async def drain_async(tees: list[BaseTee]) -> None:
    if tees:
        from .stream_capture_async import drain_all

        await drain_all(tees)


def draining_first(below: Callable[..., Any]) -> Callable[..., Any]:
    """For the `close` of what owns connections."""

    def close(owner: object, *args: Any, **kwargs: Any) -> Any:
        if _pending:
            drain(pending(owner=owner))
        return below(owner, *args, **kwargs)

    return close


def draining_first_async(below: Callable[..., Any]) -> Callable[..., Any]:
    async def close(owner: object, *args: Any, **kwargs: Any) -> Any:
        try:
            await drain_async(pending(owner=owner))
        finally:
            result = await below(owner, *args, **kwargs)
        return result

    return close


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pending.clear)
