"""A server for one WebSocket of this process. Its library gets one end of a socket pair in place of a connection."""

import functools
import inspect
import socket
import ssl
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import h11

from ...core.session import Session
from ...errors import CassetteMiss
from ..http.server import Connection, Refusal
from ..http.upstream import Upstream
from ..misses import deliver
from .client_state import OwnClientState


class Route(NamedTuple):
    """How the library would have reached the server."""

    context: Any = None  # an `ssl.SSLContext`, False for no check of certificates, or else the usual roots
    proxy: str | None = None
    unsupported: str = ""  # an argument that we cannot follow


class Link:
    def __init__(self, session: Session, url: str, route: Route) -> None:
        self.session, self._route, self.origin = session, route, "/".join(url.split("/", 3)[:3]).partition("?")[0]
        self.state = OwnClientState()
        self.failure: BaseException | None = None  # of the attempt to reach the server
        self._upstream: Upstream | None = None
        self.socket, ours = socket.socketpair()
        threading.Thread(target=self._serve, args=(ours,), name="llmcassette-websocket", daemon=True).start()

    @property
    def upstream(self) -> Upstream:
        context, proxy, unsupported = self._route
        if unsupported:
            self.session.fail(f"a WebSocket that is opened with {unsupported} cannot be recorded.")
        if not (context is False or isinstance(context, ssl.SSLContext)):
            context = self.origin.startswith("wss:") and ssl.create_default_context()
        self._upstream = self._upstream or Upstream((context, proxy))
        return self._upstream

    def _serve(self, sock: socket.socket) -> None:
        try:
            _Connection(sock, "", self)  # type: ignore[arg-type]
        finally:
            if self._upstream:
                self._upstream.close()

    def raise_miss(self) -> None:
        __tracebackhide__ = True
        if miss := self.state.miss:
            deliver(miss, self.session)
            raise miss from None

    @contextmanager
    def connecting(self, translated: Callable[[OSError], BaseException] = lambda error: error) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            yield
        except Exception:
            self.raise_miss()
            if self.failure:
                raise translated(_system_error(self.failure)) from None
            raise

    def watch(self, client: Any, reader: str, *senders: str, is_end: Callable[[Any], bool] = lambda _: False) -> None:
        """Has these methods of the library's object raise a miss, in place of the close that it causes."""
        for name in (reader, *senders):
            if method := getattr(client, name, None):
                setattr(client, name, self._watched(method, name == reader, is_end))

    @contextmanager
    def _using(self, is_reader: bool) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            if is_reader:
                with self.state.waiting():
                    yield
            else:
                self.raise_miss()
                yield
        except Exception:
            self.raise_miss()
            raise

    def _watched(self, method: Any, is_reader: bool, is_end: Callable[[Any], bool]) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with self._using(is_reader):
                return method(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with self._using(is_reader):
                result = await method(*args, **kwargs)
            if is_reader and is_end(result):
                self.raise_miss()
            return result

        def pieces(*args: Any, **kwargs: Any) -> Iterator[Any]:
            iterator = method(*args, **kwargs)
            while (piece := self._watched(next, True, is_end)(iterator, None)) is not None:
                yield piece

        async def pieces_async(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            iterator = method(*args, **kwargs)
            while True:
                with self._using(is_reader=True):
                    piece = await anext(iterator, None)
                if piece is None:
                    return
                yield piece

        if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
            return functools.wraps(method)(pieces if inspect.isgeneratorfunction(method) else pieces_async)
        return functools.wraps(method)(call_async if inspect.iscoroutinefunction(method) else call)


def _system_error(error: BaseException) -> OSError:
    cause: BaseException | None = error
    while cause and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    return cause if isinstance(cause, OSError) else ConnectionError(str(error))


class _Connection(Connection):
    server: Any  # a `Link`

    def url_of(self, request: h11.Request) -> str:
        return f"{self.server.origin}{request.target.decode()}"

    def client_state(self) -> OwnClientState:
        return self.server.state  # type: ignore[no-any-return]

    def missed(self, miss: CassetteMiss) -> str:
        return self.client_state().missed(miss)

    def refuse(self, refusal: Refusal) -> None:
        self.server.failure = refusal.__context__ or refusal.cause or ConnectionError(refusal.message)
