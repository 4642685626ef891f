"""Work that a block has handed to a pool, a thread, a task or a process, and that may yet make a call."""

import re
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from .. import lazy_re

if TYPE_CHECKING:
    from concurrent.futures import Future

Work = TypeVar("Work")
# The tasks that LiteLLM and websockets leave running, and those in which a notebook's next cells wait.
_HOUSEKEEPING = lazy_re.compile("logging|keepalive|shell_main|_async_in_context", re.IGNORECASE)


class UnfinishedWork:
    def __init__(self) -> None:
        self._futures: set[Future[Any]] = set()
        self._others: weakref.WeakKeyDictionary[Any, Callable[[Any], bool]] = weakref.WeakKeyDictionary()
        self._earlier_tasks = weakref.WeakSet(_tasks())

    def add_future(self, future: "Future[Any]") -> None:
        self._futures.add(future)
        future.add_done_callback(self._forget_unless_cancelled)

    def _forget_unless_cancelled(self, future: "Future[Any]") -> None:
        if not future.cancelled():
            self._futures.discard(future)

    def add(self, work: Work, is_running: Callable[[Work], bool]) -> None:
        """For what something else keeps alive while it runs."""
        with suppress(TypeError):  # it cannot be hashed
            self._others[work] = is_running

    def exists(self) -> bool:
        others = (each() for each in self._others.keyrefs())
        return (
            any(future.cancelled() or not future.done() for future in self._futures.copy())
            or any(work is not None and self._others[work](work) for work in others)
            or any(task not in self._earlier_tasks and _may_call(task) for task in _tasks())
        )


def _tasks() -> set[Any]:
    """The other tasks of the running event loop that are not done."""
    with suppress(KeyError, AttributeError, RuntimeError):
        asyncio = sys.modules["asyncio"]
        return {*asyncio.all_tasks()} - {asyncio.current_task()}
    return set()


def _may_call(task: Any) -> bool:
    name = getattr(task.get_coro(), "__qualname__", None)  # the closing of a generator has none
    return name is not None and not _HOUSEKEEPING.search(name)
