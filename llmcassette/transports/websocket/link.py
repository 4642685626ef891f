"""A server for one WebSocket of this process. Its library gets one end of a socket pair in place of a connection."""

import functools
import inspect
import re
import socket
import ssl
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import h11

from ...errors import CassetteMiss
from ...messages.url import address_of
from ..cassette_view import OpenCassette
from ..guard.vetting import is_own_proxy
from ..http.server import ClientConnection, Refusal, ServedCall
from ..http.upstream import Upstream
from ..misses import deliver
from . import handshake
from .client_state import OwnClientState


class Route(NamedTuple):
    """How the library would have reached the server."""

    context: Any = None  # an `ssl.SSLContext`, False for no check of certificates, or else the usual roots
    proxy: str | None = None
    unsupported: str = ""  # an argument that we cannot follow


class Link:
    def __init__(self, cassette: OpenCassette, url: str, route: Route) -> None:
        self.cassette, self._route = cassette, route
        self.origin = "/".join(re.sub("^http", "ws", url).split("/", 3)[:3]).partition("?")[0]
        self.state = OwnClientState()
        self.failure: BaseException | None = None  # of the attempt to reach the server
        self._upstream: Upstream | None = None
        self.socket, ours = socket.socketpair()
        threading.Thread(target=self._serve, args=(ours,), name="llmcassette-websocket", daemon=True).start()

    @property
    def upstream(self) -> Upstream:
        context, proxy, unsupported = self._route
        if unsupported:
            self.cassette.session.fail(f"a WebSocket that is opened with {unsupported} cannot be recorded.")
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
            deliver(miss, self.cassette)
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


def link_to(cassette: OpenCassette, url: str, route: Route) -> Link | None:
    """None if the connection goes through a proxy of ours, which will take it."""
    proxy = address_of(route.proxy) if route.proxy else None
    return None if proxy and is_own_proxy(proxy.host, proxy.port) else Link(cassette, url, route)


def _system_error(error: BaseException) -> OSError:
    cause: BaseException | None = error
    while cause and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    return cause if isinstance(cause, OSError) else ConnectionError(str(error))


class _Connection(ClientConnection):
    server: Link

    def url_of(self, request: h11.Request) -> str:
        return f"{self.server.origin}{request.target.decode()}"

    def call_for(self, request: h11.Request, url: str) -> ServedCall:
        call = handshake.call_for(self, request, url, self.server.state)
        call.runs_in_its_caller = False
        return call

    def missed(self, miss: CassetteMiss) -> str:
        return self.server.state.missed(miss)

    def refuse(self, refusal: Refusal) -> None:
        self.server.failure = refusal.__context__ or refusal.cause or ConnectionError(refusal.message)
