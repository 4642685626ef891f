"""Work that is handed to another process takes the cassette that is open along with it."""

from functools import partial
from importlib import import_module
from typing import Any

from ...errors import CassetteError, CassetteMiss
from .. import open_cassettes, outside
from ..http import stream_readers
from ..patching import Function, Target
from . import workers


def _join(ticket: workers.Ticket | None) -> Any:
    import_module("..install", __package__).install()  # a spawned process has no patches yet
    return workers.work_for(ticket)


def _covered(ticket: workers.Ticket | None, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    remove_keys = _join(ticket)
    sessions = open_cassettes.all_open()
    try:
        return function(*args, **kwargs)
    finally:
        for session in sessions:
            stream_readers.drain(stream_readers.unfinished(session))
        remove_keys()
        workers.work_for(None)


def _reporting(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The workers of a `Pool` die of anything but an `Exception`, and leave their caller waiting."""
    try:
        return function(*args, **kwargs)
    except CassetteMiss as miss:
        raise CassetteError(str(miss)) from miss


def _submit(below: Function) -> Function:
    def covered(pool: Any, function: Function) -> Function:
        if hasattr(pool, "_wrap_exception") and (open_cassettes.is_any_open() or outside.covers_workers):  # a `Pool`
            function = partial(_reporting, function)
        if not getattr(pool, "_wrap_exception", True):  # a `ThreadPool`
            return function
        # Without a ticket too, since the worker may have been started under a cassette that has ended.
        ticket = workers.ticket()
        return partial(_covered, ticket, function) if ticket or workers.has_workers() else function

    def submit(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if args:
            return below(pool, covered(pool, args[0]), *args[1:], **kwargs)
        return below(pool, **kwargs | {name: covered(pool, kwargs[name]) for name in kwargs.keys() & {"func", "fn"}})

    return submit


class _Joining:
    """Takes effect in a spawned process, as it unpickles its `Process`."""

    def __init__(self, ticket: workers.Ticket) -> None:
        self._ticket = ticket

    def __reduce__(self) -> Any:
        return _join, (self._ticket,)


def _start(below: Function) -> Function:
    def start(process: Any) -> Any:
        if ticket := workers.ticket():
            process._llmcassette = _Joining(ticket)
        return below(process)

    return start


_SUBMITTERS = ("apply_async", "_map_async", "imap", "imap_unordered")
_EXECUTORS = ("concurrent.futures.process", "joblib.externals.loky.process_executor", "loky.process_executor")


TARGETS = [
    *(Target("multiprocessing.pool", "Pool", name, _submit) for name in _SUBMITTERS),
    *(Target(module, "ProcessPoolExecutor", "submit", _submit) for module in _EXECUTORS),
    Target("multiprocessing.process", "BaseProcess", "start", _start),
]
