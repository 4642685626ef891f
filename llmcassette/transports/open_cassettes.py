"""Which open cassette a call belongs to."""

import http.client
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ..errors import CassetteMiss
from ..session import placeholder_keys
from ..session.handler import Session
from ..session.live_calls import LiveCall, caller
from ..session.modes import ipython_shell


class _Entry(NamedTuple):
    around: tuple[Session, ...]  # the cassettes that it was opened within
    held: bool  # opened by `start()` or a fixture, for code that may run in another context
    opener: object
    order: int


_open: dict[Session, _Entry] = {}
_order = itertools.count(1)
_within_vcrpy: ContextVar[int] = ContextVar("llmcassette_vcrpy", default=0)  # the order of its innermost cassette
_under_vcrpy: list[Session | None] = []  # those that a vcrpy cassette was opened within
_suspended: set[Session] = set()
_stack: ContextVar[tuple[Session, ...]] = ContextVar("llmcassette", default=())
_below: ContextVar[bool] = ContextVar("llmcassette_below", default=False)


def add(session: Session, *, held: bool) -> None:
    around = tuple(each for each in _stack.get() if each in _open)
    entries = dict(_open)
    # Each cell of a notebook may be a task of its own.
    opener = threading.current_thread() if ipython_shell() else caller()
    around += tuple(each for each in _held_within(around, entries) if not held or entries[each].opener is opener)
    _open[session] = _Entry(around, held, opener, next(_order))
    _stack.set((*around, session))


def remove(session: Session) -> None:
    _open.pop(session, None)
    _leave(session)


def _leave(session: Session) -> None:
    _stack.set(tuple(each for each in _stack.get() if each is not session))


@contextmanager
def suspended(session: Session) -> Iterator[None]:
    """While a generator waits at `yield`, its cassette stays open, but any other comes first."""
    _leave(session)
    _suspended.add(session)
    try:
        yield
    finally:
        _suspended.discard(session)
        _stack.set((*_stack.get(), session))


def _held_within(stack: tuple[Session, ...], entries: dict[Session, _Entry]) -> list[Session]:
    return [each for each, entry in entries.items() if entry.held and (not stack or stack[-1] in entry.around)]


def current() -> Session | None:
    """That of this task or thread. One that has none, such as a pool's worker, gets the innermost that is open."""
    if not _open or _below.get():
        return None
    entries = dict(_open)
    if len(entries) == 1:
        (session,) = entries
    else:
        stack = tuple(each for each in _stack.get() if each in entries)
        candidates = (_held_within(stack, entries) or [stack[-1]]) if stack else list(entries)
        candidates = [each for each in candidates if each not in _suspended] or candidates
        innermost = [each for each in candidates if not any(each in entries[other].around for other in candidates)]
        if not innermost:
            return None
        if len(innermost) > 1:
            _refuse(innermost)
        session = innermost[0]
    is_covered = _within_vcrpy.get() > entries[session].order
    # Our own thread is safe from another's vcrpy cassette, but workers of either go to the one opened last.
    if is_covered or (_under_vcrpy and session in _under_vcrpy and session not in _stack.get()):
        return None
    return session


@contextmanager
def within_vcrpy() -> Iterator[None]:
    around, outer = next(reversed(_stack.get()), None), _within_vcrpy.get()
    _under_vcrpy.append(around)
    _within_vcrpy.set(next(_order))
    try:
        yield
    finally:
        _within_vcrpy.set(outer)
        _under_vcrpy.remove(around)


def is_any_open() -> bool:
    return bool(_open)


def _refuse(sessions: list[Session]) -> None:
    miss = CassetteMiss(
        "several cassettes are open at once, and this call comes from a thread that belongs to none of them:\n"
        + "".join(f"  {session.location.path}\n" for session in sessions)
        + "Run it in its cassette's context, with contextvars.copy_context().run or asyncio.to_thread."
    )
    for session in sessions:
        session.failures.append(miss)
    raise miss


def check_outside(headers: Callable[[], Iterable[object]]) -> None:
    """A client that was built within a cassette may still hold a placeholder key or a scrubbed token."""
    if _below.get() or hasattr(http.client.HTTPConnection, "cassette"):
        return
    if refusal := placeholder_keys.refusal(headers()):
        raise CassetteMiss(refusal)


@contextmanager
def sending(session: Session | None = None, call: LiveCall | None = None) -> Iterator[None]:
    """Within it, the libraries that a client is built on pass straight through."""
    token = _below.set(True)
    try:
        yield
    except BaseException:
        if session and call:
            session.abandon(call)
        raise
    finally:
        _below.reset(token)


def is_upgrade(session: Session, call: LiveCall, status: int) -> bool:
    if status == 101:
        session.abandon(call)
        session.warn(f"the WebSocket at {call.request.endpoint} is live and not recorded")
    return status == 101


def _after_fork() -> None:
    for session in _open:
        session.after_fork()


def _before_fork() -> None:
    for session in list(_open):
        session.ledger.keeps_the_rest = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
