"""Replays cassettes over HTTP. It never calls out or writes."""

import re
import socket
import socketserver
import time
from collections.abc import Sequence
from http.server import BaseHTTPRequestHandler
from typing import Any

from .. import limits
from ..errors import CassetteMiss
from ..messages import json_text, providers, render
from ..messages.providers.base import Endpoint
from ..messages.recording import Recording
from ..messages.url import address_of, is_loopback
from ..session.answers import Replay
from ..session.handler import Session
from ..session.options import Options
from ..session.test_context import Run, TestContext
from ..storage.location import Location
from ..storage.snapshot import Snapshot
from . import replay_stream
from .dispatch import Call


class _Served(Session):
    def remedy(self) -> str:
        return "The server only replays: record this call with llmcassette.use, and start the server again."


class _Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 256

    def __init__(self, name: str, recordings: Sequence[Recording], host: str, port: int, chunk_delay: float) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # Every client names us as its host, so hosts cannot count.
        options = Options(match_on=("method", "path", "query", "body"), chunk_delay=chunk_delay)
        self.session = _Served(Location(name, True), Snapshot(recordings), options, "none", TestContext(Run()))
        super().__init__((host, port), _Handler)
        bound, port = self.socket.getsockname()[:2]
        self.is_private = bound not in ("0.0.0.0", "::") and is_loopback(bound)
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def answer(self, call: Call, content: bytes) -> Replay:
        call.session = self.session
        try:
            replay = call.decide(content)
        except CassetteMiss as miss:
            raise _Refused(400, str(miss)) from None
        finally:  # nobody reads these, and they would grow for as long as we run
            self.session.failures.clear()
            self.session.replayed.clear()
        assert replay
        return replay


def _is_local(url: str) -> bool:
    try:
        return is_loopback(address_of(url).host)
    except ValueError:
        return False


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = default_request_version = "HTTP/1.1"
    timeout = 60
    disable_nagle_algorithm = True

    def __getattr__(self, name: str) -> Any:
        if name.startswith("do_"):
            return self._serve
        raise AttributeError(name)

    def handle(self) -> None:
        try:
            super().handle()
        except (OSError, CassetteMiss):  # the client has gone, or the recorded stream ends here unfinished
            return

    def log_message(self, format: str, *args: Any) -> None:
        """Silent: a parent process that does not read our output must not block us."""

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        self.request_version = self.protocol_version
        self._refuse(_Refused(code if code < 500 else 400, message or "malformed request"), None, [])

    def _serve(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        endpoint, shared = None, []
        try:
            # Against DNS rebinding: a miss quotes recorded prompts.
            if self.server.is_private and not _is_local(f"http://{headers.get('host', '')}"):
                raise _Refused(403, "the Host header must name a loopback address")
            if not self.path.startswith("/"):
                raise _Refused(400, "this is not a proxy: the request target must be a path")
            if _is_local(origin := headers.get("origin", "")):
                shared = [
                    ("access-control-allow-origin", origin),
                    ("access-control-expose-headers", "*"),
                    ("vary", "origin"),
                ]
            url = f"http://localhost{self.path}"
            endpoint = address_of(url).endpoint
            content = self._content(headers)
            if shared and self.command == "OPTIONS" and (method := headers.get("access-control-request-method")):
                names = headers.get("access-control-request-headers", "")
                self._head(
                    204,
                    "No Content",
                    [*shared, ("access-control-allow-methods", method), ("access-control-allow-headers", names)],
                )
                return
            replay = self.server.answer(Call(self.command, url, headers), content)
        except _Refused as refusal:
            self._refuse(refusal, endpoint, shared)
        else:
            self._replay(replay, shared)

    def _content(self, headers: dict[str, str]) -> bytes:
        if "transfer-encoding" not in headers:
            lengths = set(self.headers.get_all("content-length", ["0"]))
            if len(lengths) > 1 or not re.fullmatch(r"[0-9]{1,30}", length := lengths.pop().strip()):
                raise _Refused(400, "malformed Content-Length")
            return self._read(int(length), 0)
        content = bytearray()
        while match := re.fullmatch(rb"([0-9a-fA-F]{1,16})(?:;.*)?\r\n", self.rfile.readline(1024)):
            if not (size := int(match[1], 16)):
                while self.rfile.readline(1024).strip():
                    pass
                return bytes(content)
            content += self._read(size + 2, len(content))[:-2]
        raise _Refused(400, "malformed chunked body")

    def _read(self, size: int, so_far: int) -> bytes:
        if size + so_far > limits.SERVED_REQUEST_BYTES:
            raise _Refused(413, f"the request is past the limit of {limits.SERVED_REQUEST_BYTES // limits.MIB} MiB")
        data = self.rfile.read(size)
        if len(data) < size:
            raise _Refused(400, "the request's body ended early")
        return data

    def _head(self, status: int, reason: str, headers: render.HeaderList) -> None:
        self.wfile.write(render.head_bytes(status, reason, headers))

    def _refuse(self, refusal: _Refused, endpoint: Endpoint | None, headers: render.HeaderList) -> None:
        provider = providers.provider_of(endpoint)
        body = json_text.dumps(provider.error_body(refusal.status, f"llmcassette: {refusal.message}"))
        own = {"content-type": "application/json", "content-length": str(len(body)), "connection": "close"}
        headers = [*headers, *(own | provider.error_headers).items()]
        self.close_connection = True
        self._head(refusal.status, self.responses[refusal.status][0], headers)
        self.wfile.write(b"" if self.command == "HEAD" else body)
        # Closing a socket with unread data resets it, and the client would lose this reply.
        self.connection.shutdown(socket.SHUT_WR)
        self.connection.settimeout(2)
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline and self.connection.recv(limits.MIB):
            pass

    def _replay(self, replay: Replay, shared: render.HeaderList) -> None:
        (status, reason, headers), body = replay.head, replay.body
        own = re.compile("access-control-.*|connection|keep-alive|transfer-encoding")
        headers = [header for header in headers if not own.fullmatch(header[0])] + shared
        if not isinstance(body, bytes):
            headers.append(("transfer-encoding", "chunked"))
        self._head(status, reason or "", headers)
        if self.command == "HEAD":
            return
        if isinstance(body, bytes):
            self.wfile.write(body)
            return
        for piece in filter(None, replay_stream.pieces(replay, lambda _: ConnectionAbortedError())):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")
