"""Calls within a call that is being recorded, as in a tool's body. A replay of the outer call will not make them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar
from weakref import WeakSet

from msgspec import Struct
from msgspec.structs import replace

from .cassette_view import OpenCassette

Result = TypeVar("Result")


class _OuterCall(Struct):
    cassette: OpenCassette | None  # None once it has ended, since a task that it has started may outlive it


_outer: ContextVar[_OuterCall | None] = ContextVar("llmcassette_outer_call", default=None)
_always_nested: WeakSet[OpenCassette] = WeakSet()


@contextmanager
def within_call(cassette: OpenCassette) -> Iterator[None]:
    call, before = _OuterCall(cassette), _outer.get()
    _outer.set(call)
    try:
        yield
    finally:
        call.cassette = None
        _outer.set(before)


def within_any_call(cassette: OpenCassette) -> OpenCassette:
    """The cassette as it is for a process that works only for recorded calls."""
    view = replace(cassette)
    _always_nested.add(view)
    return view


def is_nested(cassette: OpenCassette) -> bool:
    call = _outer.get()
    return (call is not None and call.cassette is cassette) or cassette in _always_nested


def carried(work: Callable[..., Result]) -> Callable[..., Result]:
    """For work that is handed to another thread: it stays within this call, for as long as that lasts."""
    call = _outer.get()
    if call is None or call.cassette is None:
        return work

    def within(*args: object, **kwargs: object) -> Result:
        token = _outer.set(call)
        try:
            return work(*args, **kwargs)
        finally:
            _outer.reset(token)

    return within


@contextmanager
def outside_calls() -> Iterator[None]:
    token = _outer.set(None)
    try:
        yield
    finally:
        _outer.reset(token)
