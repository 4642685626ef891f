"""Work that is handed to another process takes the cassette that is open along with it."""

import weakref
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import partial
from importlib import import_module
from typing import Any

from ...errors import CassetteError, CassetteMiss
from .. import nesting, open_cassettes, outside
from ..cassette_view import OpenCassette
from ..patching import Function, Target
from . import workers


def _join(ticket: workers.Ticket | None) -> None:
    import_module("..install", __package__).install()  # a spawned process has no patches yet
    workers.work_for(ticket)


def _covered(ticket: workers.Ticket | None, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    _join(ticket)
    try:
        return function(*args, **kwargs)
    finally:
        workers.work_for(None)


def _within_call(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """For work that a tool's body has handed out."""
    cassette = workers.current_cassette()
    with nesting.within_call(cassette) if cassette else nullcontext():
        return function(*args, **kwargs)


def _reporting(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The workers of a `Pool` die of anything but an `Exception`, and leave their caller waiting."""
    try:
        return function(*args, **kwargs)
    except CassetteMiss as miss:
        raise CassetteError(str(miss)) from miss


def _submit(below: Function) -> Function:
    def covered(pool: Any, function: Function, cassette: OpenCassette | None) -> Function:
        if hasattr(pool, "_wrap_exception") and (open_cassettes.is_any_open() or outside.covers_workers):  # a `Pool`
            function = partial(_reporting, function)
        if not getattr(pool, "_wrap_exception", True):  # a `ThreadPool`
            return function
        if cassette and nesting.is_nested(cassette):
            function = partial(_within_call, function)
        # Without a ticket too, since the worker may have been started under a cassette that has ended.
        ticket = workers.ticket_for(cassette)
        return partial(_covered, ticket, function) if ticket or workers.has_workers() else function

    def submit(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        cassette = workers.current_cassette()
        if args:
            result = below(pool, covered(pool, args[0], cassette), *args[1:], **kwargs)
        else:
            functions = {name: covered(pool, kwargs[name], cassette) for name in kwargs.keys() & {"func", "fn"}}
            result = below(pool, **kwargs | functions)
        if cassette:
            _hold_until_done(cassette, result)
        return result

    return submit


def _hold_until_done(cassette: OpenCassette, result: object) -> None:
    """The work may outlast the block. A pool keeps its future or result for as long as it is not done."""
    holding = weakref.finalize(result, id, cassette)
    if isinstance(result, Future):
        result.add_done_callback(lambda _: holding())
        cassette.work.add_future(result)
    else:
        cassette.work.add(result, _is_awaited)


def _is_awaited(result: Any) -> bool:
    """For what a `Pool` returns. An iterator has no `ready`."""
    return not result.ready() if hasattr(result, "ready") else result._index != result._length


def _is_own_work(process: Any) -> bool:
    """The workers of a pool, and a manager, live on when they have nothing to do."""
    home = getattr(getattr(process, "_target", None), "__module__", None) or ""
    return not home.startswith(("multiprocessing.", *_EXECUTORS))


def _is_running(process: Any) -> bool:
    with suppress(ValueError):  # it has been closed
        return bool(process.is_alive())
    return False


class _Joining:
    """Takes effect in a spawned process, as it unpickles its `Process`. In the parent, it holds the cassette."""

    def __init__(self, ticket: workers.Ticket, cassette: OpenCassette | None) -> None:
        self._ticket, self._cassette = ticket, cassette

    def __reduce__(self) -> tuple[Function, tuple[workers.Ticket]]:
        return _join, (self._ticket,)


def _start(below: Function) -> Function:
    def start(process: Any) -> Any:
        cassette = workers.current_cassette()
        if ticket := workers.ticket_for(cassette):
            process._llmcassette = _Joining(ticket, cassette)
        if cassette and _is_own_work(process):
            cassette.work.add(process, _is_running)
        return below(process)

    return start


_SUBMITTERS = ("apply_async", "_map_async", "imap", "imap_unordered")
_EXECUTORS = ("concurrent.futures.process", "joblib.externals.loky.process_executor", "loky.process_executor")


TARGETS = [
    *(Target("multiprocessing.pool", "Pool", name, _submit) for name in _SUBMITTERS),
    *(Target(module, "ProcessPoolExecutor", "submit", _submit) for module in _EXECUTORS),
    Target("multiprocessing.process", "BaseProcess", "start", _start),
]
