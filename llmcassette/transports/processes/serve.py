"""`llmcassette serve`: clients name it as their server. It calls out only to an upstream that it was given."""

import os
import queue
import re
import socket
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress

import h11

from ... import limits
from ...core.exchange import Head
from ...display.word_diff import printable
from ...errors import CassetteMiss
from ...messages.url import address_of, is_loopback
from .. import attachment
from ..cassette_view import OpenCassette
from ..http.server import ClientConnection, Refusal, ServedCall, TcpServer
from ..http.upstream import HOP_BY_HOP, Upstream
from ..websocket import handshake


class Serve(TcpServer):
    def __init__(self, cassette: OpenCassette, host: str, port: int, upstream_url: str | None) -> None:
        self.on_request: Callable[[], object] = lambda: None
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.cassette, self.base_url = cassette, (upstream_url or "http://localhost").rstrip("/")
        self.upstream = Upstream() if upstream_url else None
        self._under_way: dict[Hashable, threading.Event] = {}  # by request; each is set when its call has ended
        super().__init__((host, port), _Connection)
        bound, port = self.socket.getsockname()[:2]
        self.is_private = bound not in ("0.0.0.0", "::") and is_loopback(bound)
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        # Written by a thread of its own, so that a parent process that does not read our output cannot block us.
        self._log: queue.Queue[str] = queue.Queue(1000)
        threading.Thread(target=self._write_log, daemon=True).start()

    def server_close(self) -> None:
        super().server_close()
        attachment.detach(self.cassette)

    @contextmanager
    def after_its_equal(self, request: Hashable) -> Iterator[None]:
        """Waits for an equal request that is under way, whose answer can then be replayed."""
        own = threading.Event()
        if (first := self._under_way.setdefault(request, own)) is not own:
            first.wait(limits.IDLE_SECONDS)
        try:
            yield
        finally:
            if first is own:
                del self._under_way[request]
                own.set()

    def log(self, text: str) -> None:
        with suppress(queue.Full):
            self._log.put_nowait(text)

    def _write_log(self) -> None:
        while True:
            os.write(2, f"llmcassette: {printable(self._log.get())}\n".encode(errors="backslashreplace"))


def _is_local(url: str) -> bool:
    try:
        return is_loopback(address_of(url).host)
    except ValueError:
        return False


class _Connection(ClientConnection):
    server: Serve
    own_headers = re.compile("|".join((*HOP_BY_HOP, "access-control-.*")))

    def url_of(self, request: h11.Request) -> str | None:
        self.server.on_request()
        origin = self.headers.get("origin")
        if self.server.is_private and not _is_local(f"http://{self.headers.get('host', '')}"):
            # Against DNS rebinding: a miss quotes recorded prompts.
            raise Refusal(403, "the Host header must name a loopback address")
        if not request.target.startswith(b"/"):
            raise Refusal(400, "this is not a proxy: the request target must be a path")
        if origin and _is_local(origin):
            self.added = {"access-control-allow-origin": origin, "access-control-expose-headers": "*", "vary": "origin"}
            if self.method == "OPTIONS" and (method := self.headers.get("access-control-request-method")):
                self.added["access-control-allow-methods"] = method
                self.added["access-control-allow-headers"] = self.headers.get("access-control-request-headers", "")
                return self.send(Head(204, "No Content", []), b"")  # type: ignore[func-returns-value]
        elif origin and self.server.is_private and (self.server.upstream or "upgrade" in self.headers):
            # A browser lets any page read a WebSocket.
            raise Refusal(403, "only pages from a loopback origin may call the upstream, or open a WebSocket")
        return self.server.base_url + request.target.decode()

    def answer(self, call: ServedCall, content: bytes) -> None:
        if not (self.server.upstream and call.method == "POST" and address_of(call.url).endpoint):
            return call.serve(content)
        with self.server.after_its_equal((call.url, content)):
            return call.serve(content)

    def missed(self, miss: CassetteMiss) -> str:
        self.server.log(str(miss))
        return str(miss)

    def call_for(self, request: h11.Request, url: str) -> ServedCall:
        return handshake.call_for(self, request, url)
