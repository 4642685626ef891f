"""Which open cassette a call belongs to."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from typing import NoReturn
from weakref import WeakKeyDictionary

from msgspec import Struct
from msgspec.structs import replace

from ..core.callers import caller
from ..core.modes import ipython_shell
from ..errors import CassetteMiss
from .cassette_view import OpenCassette


class _Entry(Struct, frozen=True):
    around: tuple[OpenCassette, ...]  # the cassettes that it was opened within
    ambient: bool  # opened by `start()` or a fixture, for code that may run in another context
    opener: object
    order: int


_open: dict[OpenCassette, _Entry] = {}
_closed: WeakKeyDictionary[OpenCassette, int] = WeakKeyDictionary()  # with the `id` of each one's opener
_order = itertools.count(1)
_within_vcrpy: ContextVar[int] = ContextVar("llmcassette_vcrpy", default=0)  # the order of its innermost cassette
_under_vcrpy: list[OpenCassette | None] = []  # those that a vcrpy cassette was opened within
_suspended: set[OpenCassette] = set()
_stack: ContextVar[tuple[OpenCassette, ...]] = ContextVar("llmcassette", default=())


def add(cassette: OpenCassette, *, ambient: bool) -> None:
    # Each cell of a notebook may be a task of its own.
    opener = threading.current_thread() if ipython_shell() else caller()
    around: tuple[OpenCassette, ...] = ()
    if entries := dict(_open):
        around = tuple(each for each in _stack.get() if each in entries)
        within = _ambient_within(around, entries)
        around += tuple(each for each in within if not ambient or entries[each].opener is opener)
    _open[cassette] = _Entry(around, ambient, opener, next(_order))
    _stack.set((*around, cassette))


def remove(cassette: OpenCassette) -> None:
    entry = _open.pop(cassette, None)
    if entry and not (entry.ambient and ipython_shell()):  # a later cell may inherit the context of an earlier one
        _closed[cassette] = id(entry.opener)
    _leave(cassette)


def _leave(cassette: OpenCassette) -> None:
    _stack.set(tuple([each for each in _stack.get() if each is not cassette]))


@contextmanager
def suspended(cassette: OpenCassette) -> Iterator[None]:
    """While a generator waits at `yield`, its cassette stays open, but any other comes first."""
    _leave(cassette)
    _suspended.add(cassette)
    try:
        yield
    finally:
        _suspended.discard(cassette)
        _stack.set((*_stack.get(), cassette))


@contextmanager
def in_front(cassette: OpenCassette) -> Iterator[None]:
    """A decorated test's own calls go to its cassette, even if one of its fixtures has opened another within that."""
    before, stack = dict(_open), _stack.get()
    inner = [each for each, entry in before.items() if cassette in entry.around]
    if not inner or cassette not in before:
        yield
        return
    for each in inner:
        _open[each] = replace(before[each], around=tuple(x for x in before[each].around if x is not cassette))
    _open[cassette] = replace(before[cassette], around=(*before[cassette].around, *inner))
    _stack.set((*stack, cassette))
    try:
        yield
    finally:
        _open.update({each: before[each] for each in (cassette, *inner) if each in _open})
        _stack.set(stack)


def of_this_context() -> OpenCassette | None:
    """Unlike `current`, it gives none to a thread that merely runs while a cassette is open."""
    return next((each for each in reversed(_stack.get()) if each in _open), None)


def _ambient_within(stack: tuple[OpenCassette, ...], entries: dict[OpenCassette, _Entry]) -> list[OpenCassette]:
    return [each for each, entry in entries.items() if entry.ambient and (not stack or stack[-1] in entry.around)]


def candidates() -> list[OpenCassette]:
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


def current() -> OpenCassette | None:
    if len(found := candidates()) > 1:
        _refuse(found)
    return found[0] if found else None


def outlived() -> OpenCassette | None:
    """The closed cassette within which this task was started."""
    return next((each for each in reversed(_stack.get()) if each in _closed and _closed[each] != id(caller())), None)


def forget_closed() -> None:
    """For a task that runs the work of others, and so belongs to no cassette."""
    _stack.set(tuple(each for each in _stack.get() if each in _open))


def context_without_ours() -> Context:
    """A copy of this task's context that belongs to no cassette, and keeps none alive."""
    context = Context()
    for variable, value in copy_context().items():
        if not variable.name.startswith("llmcassette"):
            context.run(variable.set, value)
    return context


def is_opener(cassette: OpenCassette) -> bool:
    return cassette in _open and _open[cassette].opener is caller()


def around(cassette: OpenCassette) -> tuple[OpenCassette, ...]:
    """Itself, and the cassettes that it was opened within."""
    entry = _open.get(cassette)
    return (cassette, *entry.around) if entry else (cassette,)


def all_open() -> list[OpenCassette]:
    return list(_open)


def forget_all() -> None:
    """In a forked child, whose copies of its parent's cassettes must get no call."""
    _open.clear()
    _stack.set(())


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


def _refuse(cassettes: list[OpenCassette]) -> NoReturn:
    """It fails each of them."""
    message = (
        "several cassettes are open at once, and this call comes from a thread that belongs to none of them:\n"
        + "".join(f"  {cassette.terms.path}\n" for cassette in cassettes)
        + "Run it in its cassette's context, with contextvars.copy_context().run or asyncio.to_thread."
    )
    for cassette in cassettes[1:]:
        with suppress(CassetteMiss):
            cassette.session.fail(message)
    cassettes[0].session.fail(message)
