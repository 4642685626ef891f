"""Which open cassette a call belongs to."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..core.modes import ipython_shell
from ..core.new_recordings import caller
from ..core.session import Session
from ..errors import CassetteMiss


class _Entry(NamedTuple):
    around: tuple[Session, ...]  # the cassettes that it was opened within
    ambient: bool  # opened by `start()` or a fixture, for code that may run in another context
    opener: object
    order: int


_open: dict[Session, _Entry] = {}
_closed: WeakKeyDictionary[Session, int] = WeakKeyDictionary()  # with the `id` of each one's opener
_order = itertools.count(1)
_within_vcrpy: ContextVar[int] = ContextVar("llmcassette_vcrpy", default=0)  # the order of its innermost cassette
_under_vcrpy: list[Session | None] = []  # those that a vcrpy cassette was opened within
_suspended: set[Session] = set()
_stack: ContextVar[tuple[Session, ...]] = ContextVar("llmcassette", default=())


def add(session: Session, *, ambient: bool) -> None:
    # Each cell of a notebook may be a task of its own.
    opener = threading.current_thread() if ipython_shell() else caller()
    around: tuple[Session, ...] = ()
    if entries := dict(_open):
        around = tuple(each for each in _stack.get() if each in entries)
        within = _ambient_within(around, entries)
        around += tuple(each for each in within if not ambient or entries[each].opener is opener)
    _open[session] = _Entry(around, ambient, opener, next(_order))
    _stack.set((*around, session))


def remove(session: Session) -> None:
    entry = _open.pop(session, None)
    if entry and not (entry.ambient and ipython_shell()):  # a later cell may inherit the context of an earlier one
        _closed[session] = id(entry.opener)
    _leave(session)


def _leave(session: Session) -> None:
    _stack.set(tuple([each for each in _stack.get() if each is not session]))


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


def candidates() -> list[Session]:
    """That of this task or thread. One that has none, such as a pool's worker, gets the innermost that are open."""
    if not _open:
        return []
    entries = dict(_open)
    found = list(entries)
    if len(found) > 1:
        stack = tuple(each for each in _stack.get() if each in entries)
        found = (_ambient_within(stack, entries) or [stack[-1]]) if stack else found
        found = [each for each in found if each not in _suspended] or found
        found = [each for each in found if not any(each in entries[other].around for other in found)]
    if len(found) != 1:
        return found
    if _within_vcrpy.get() > entries[found[0]].order:  # this task or thread has opened a vcrpy cassette within ours
        return []
    # A pool's worker has opened neither, so it gets the cassette that was opened last, which here is vcrpy's.
    if _under_vcrpy and found[0] in _under_vcrpy and found[0] not in _stack.get():
        return []
    return found


def current() -> Session | None:
    if len(found := candidates()) > 1:
        _refuse(found)
    return found[0] if found else None


def outlived() -> Session | None:
    """The closed cassette within which this task was started."""
    return next((each for each in reversed(_stack.get()) if each in _closed and _closed[each] != id(caller())), None)


def forget_closed() -> None:
    """For a task that runs the work of others, and so belongs to no cassette."""
    _stack.set(tuple(each for each in _stack.get() if each in _open))


def is_opener(session: Session) -> bool:
    return session in _open and _open[session].opener is caller()


def all_open() -> list[Session]:
    return list(_open)


def replace_all(session: Session | None) -> None:
    """In a worker process, where only the cassette of the work in hand counts."""
    _open.clear()
    _stack.set(())
    if session:
        add(session, ambient=True)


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
