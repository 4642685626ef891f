"""Which open cassette a call belongs to."""

import itertools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ..errors import CassetteMiss
from ..session.handler import Session
from ..session.live_calls import caller
from ..session.modes import ipython_shell


class _Entry(NamedTuple):
    around: tuple[Session, ...]  # the cassettes that it was opened within
    ambient: bool  # opened by `start()` or a fixture, for code that may run in another context
    opener: object
    order: int


_open: dict[Session, _Entry] = {}
_order = itertools.count(1)
_within_vcrpy: ContextVar[int] = ContextVar("llmcassette_vcrpy", default=0)  # the order of its innermost cassette
_under_vcrpy: list[Session | None] = []  # those that a vcrpy cassette was opened within
_suspended: set[Session] = set()
_stack: ContextVar[tuple[Session, ...]] = ContextVar("llmcassette", default=())


def add(session: Session, *, ambient: bool) -> None:
    around = tuple(each for each in _stack.get() if each in _open)
    entries = dict(_open)
    # Each cell of a notebook may be a task of its own.
    opener = threading.current_thread() if ipython_shell() else caller()
    around += tuple(each for each in _ambient_within(around, entries) if not ambient or entries[each].opener is opener)
    _open[session] = _Entry(around, ambient, opener, next(_order))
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


def _ambient_within(stack: tuple[Session, ...], entries: dict[Session, _Entry]) -> list[Session]:
    return [each for each, entry in entries.items() if entry.ambient and (not stack or stack[-1] in entry.around)]


def current() -> Session | None:
    """That of this task or thread. One that has none, such as a pool's worker, gets the innermost that is open."""
    if not _open:
        return None
    entries = dict(_open)
    if len(entries) == 1:
        (session,) = entries
    else:
        stack = tuple(each for each in _stack.get() if each in entries)
        candidates = (_ambient_within(stack, entries) or [stack[-1]]) if stack else list(entries)
        candidates = [each for each in candidates if each not in _suspended] or candidates
        innermost = [each for each in candidates if not any(each in entries[other].around for other in candidates)]
        if not innermost:
            return None
        if len(innermost) > 1:
            _refuse(innermost)
        session = innermost[0]
    if _within_vcrpy.get() > entries[session].order:  # this task or thread has opened a vcrpy cassette within ours
        return None
    # A pool's worker has opened neither, so it gets the cassette that was opened last, which here is vcrpy's.
    if _under_vcrpy and session in _under_vcrpy and session not in _stack.get():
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


def _after_fork() -> None:
    for session in _open:
        session.after_fork()


def _before_fork() -> None:
    for session in list(_open):
        session.drop_nothing()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
