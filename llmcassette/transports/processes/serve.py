"""`llmcassette serve`: clients name it as their server. It calls out only to an upstream that it was given."""

import os
import queue
import re
import socket
import threading
from collections.abc import Sequence
from typing import Any

import h11

from ...core.exchange import Head
from ...core.session import Session
from ...core.test_context import Run, TestContext
from ...display.word_diff import printable
from ...errors import CassetteMiss
from ...messages.recording import Recording
from ...messages.url import address_of, is_loopback
from ...options import Options
from ...storage.location import Location
from ...storage.snapshot import Snapshot
from ..http.server import Connection, Refusal, Server
from ..http.upstream import HOP_BY_HOP, Upstream


def replaying(name: str, recordings: Sequence[Recording], options: dict[str, Any]) -> Session:
    # Every client names us as its host, so hosts cannot count.
    match_on = ("method", "path", "query", "body", "argument_headers")
    options = options | {"record_websockets": True}
    given = Options(**options, match_on=match_on)
    session = Session(Location(name, True), Snapshot(recordings), given, "none", TestContext(Run(is_command=True)))
    session.advice = "The server only replays: record this call, or start it with --record-mode and --upstream."
    return session


class Serve(Server):
    def __init__(self, session: Session, host: str, port: int, upstream_url: str | None) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.session, self.base_url = session, (upstream_url or "http://localhost").rstrip("/")
        self.upstream = Upstream() if upstream_url else None
        super().__init__((host, port), _Connection)
        bound, port = self.socket.getsockname()[:2]
        self.is_private = bound not in ("0.0.0.0", "::") and is_loopback(bound)
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        # Written by a thread of its own, so that a parent process that does not read our output cannot block us.
        self.log: queue.Queue[str] = queue.Queue(1000)
        threading.Thread(target=self._write_log, daemon=True).start()

    def server_close(self) -> None:
        super().server_close()
        while self.session.on_detach:  # which keeps the WebSockets that are still open
            self.session.on_detach.pop()(None)

    def _write_log(self) -> None:
        while True:
            os.write(2, f"llmcassette: {printable(self.log.get())}\n".encode(errors="backslashreplace"))


def _is_local(url: str) -> bool:
    try:
        return is_loopback(address_of(url).host)
    except ValueError:
        return False


class _Connection(Connection):
    server: Serve
    own_headers = re.compile("|".join((*HOP_BY_HOP, "access-control-.*")))

    def url_of(self, request: h11.Request) -> str | None:
        self.server.session.replayed.clear()  # nobody reads it, and it would grow for as long as we run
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

    def missed(self, miss: CassetteMiss) -> str:
        del self.server.session.failures[1:]  # one is enough to mark the run as failed
        if not self.server.log.full():
            self.server.log.put(str(miss))
        return str(miss)
