"""The code that waits for an answer. The mcp package writes its requests from a task of its own, which knows neither
the cassette nor the tool that a request was made in, and whose failure would end the whole connection."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...errors import CassetteMiss
from ...messages import mcp
from ...messages.mcp import Message
from .. import open_cassettes
from ..cassette_view import OpenCassette
from ..misses import deliver
from ..nesting import is_nested

_unclaimed: dict["Asker", None] = {}  # in the order in which they asked


class Asker:
    """By itself it stands for a client that we know only from the wire, whose miss is raised where it occurs."""

    is_known = False

    def __init__(self, cassette: OpenCassette | None) -> None:
        self.cassette = cassette if cassette and cassette.terms.takes_tools else None
        self.is_nested = cassette is not None and is_nested(cassette)
        self.on_leaving: Callable[[], object] = lambda: None

    def tell(self, miss: CassetteMiss) -> None:
        __tracebackhide__ = True
        if self.cassette:
            # First in the list, so that it runs last.
            self.cassette.on_detach.insert(0, lambda error: _raise_if_only(miss, error))
        self._raise(miss)

    def _raise(self, miss: CassetteMiss) -> None:
        __tracebackhide__ = True
        deliver(miss, self.cassette)
        raise miss

    def has_sent(self, message: Message) -> bool:
        return False


class _WaitingTask(Asker):
    is_known = True

    def __init__(self, request: Callable[[], Message]) -> None:
        import anyio

        super().__init__(open_cassettes.current())
        self._request, self._thread = request, threading.current_thread()
        self.scope = anyio.CancelScope()
        self.miss: CassetteMiss | None = None

    def has_sent(self, message: Message) -> bool:
        own = self._request() if self._thread is threading.current_thread() else {}
        return own.get("method") == message["method"] and mcp.stored_params(own) == mcp.stored_params(message)

    def _raise(self, miss: CassetteMiss) -> None:
        self.miss = miss
        self.scope.cancel()


@contextmanager
def waiting_for(request: Callable[[], Message]) -> Iterator[None]:
    """Around a task's wait for the answer to a request. Its miss is raised here."""
    __tracebackhide__ = True
    asker = _WaitingTask(request)
    _unclaimed[asker] = None
    try:
        with asker.scope:
            yield
    except Exception:
        if asker.miss is None:
            raise
    finally:
        _unclaimed.pop(asker, None)
        asker.on_leaving()
    if asker.miss:
        deliver(asker.miss, asker.cassette)
        raise asker.miss


def asker_of(message: Message, cassette: Callable[[], OpenCassette | None]) -> Asker:
    """`cassette` gives that of the wire, for a request that no task is known to wait for."""
    for asker in list(_unclaimed):
        if asker.has_sent(message):
            del _unclaimed[asker]
            return asker
    return Asker(cassette())


def _raise_if_only(miss: CassetteMiss, error: BaseException | None) -> None:
    """Each task group of the client's has wrapped the miss on its way out."""
    __tracebackhide__ = True
    if isinstance(error, BaseExceptionGroup) and error.split(CassetteMiss)[1] is None:
        raise miss from None
