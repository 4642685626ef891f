"""Replays cassettes over HTTP. It never calls out or writes."""

import re
import socket
import socketserver
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import h11

from .. import limits
from ..errors import CassetteMiss
from ..messages import json_text, providers
from ..messages.recording import Recording
from ..messages.render import REASONS, chunked, head_bytes
from ..messages.url import address_of, is_loopback
from ..session.answers import Head
from ..session.handler import Session
from ..session.options import Options
from ..session.test_context import Run, TestContext
from ..storage.location import Location
from ..storage.snapshot import Snapshot
from . import replay_stream
from .dispatch import Call

_OWN_HEADERS = re.compile("access-control-.*|connection|keep-alive|transfer-encoding")


class _Served(Session):
    def remedy(self) -> str:
        return "The server only replays: record this call with llmcassette.use, and start the server again."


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


def _is_local(url: str) -> bool:
    try:
        return is_loopback(address_of(url).host)
    except ValueError:
        return False


class _Handler(socketserver.StreamRequestHandler):
    server: Server
    timeout = 60
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self._unread = b""
        with suppress(OSError, CassetteMiss):  # the client has gone, or the recorded stream ends here unfinished
            while self._unread or self.rfile.peek(1):  # type: ignore[attr-defined]
                self._call = Call("", "", {})
                self._shared: dict[str, str] = {}  # headers that we add
                try:
                    if not self._serve():
                        return
                except h11.RemoteProtocolError as error:
                    return self._refuse(error.error_status_hint if error.error_status_hint < 500 else 400, str(error))

    def _next_event(self, http: h11.Connection) -> Any:
        while (event := http.next_event()) is h11.NEED_DATA:
            if http.they_are_waiting_for_100_continue:
                self.wfile.write(http.send(h11.InformationalResponse(status_code=100, headers=[])))
            http.receive_data(self.rfile.read1(limits.MIB))
        return event

    def _serve(self) -> bool:
        """Whether the connection may be used again."""
        http = h11.Connection(h11.SERVER, limits.MIB)
        if self._unread:
            http.receive_data(self._unread)
        request = self._next_event(http)
        if len(request.target) > 65536 or not request.http_version.startswith(b"1."):
            raise h11.RemoteProtocolError("malformed request line", 414 if len(request.target) > 65536 else 400)
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        if self.server.is_private and not _is_local(f"http://{headers.get('host', '')}"):
            # Against DNS rebinding: a miss quotes recorded prompts.
            raise h11.RemoteProtocolError("the Host header must name a loopback address", 403)
        if not request.target.startswith(b"/"):
            raise h11.RemoteProtocolError("this is not a proxy: the request target must be a path")
        if _is_local(origin := headers.get("origin", "")):
            self._shared = {
                "access-control-allow-origin": origin,
                "access-control-expose-headers": "*",
                "vary": "origin",
            }
        self._call = Call(request.method.decode(), f"http://localhost{request.target.decode()}", headers)
        content = bytearray()
        while max(len(content), int(headers.get("content-length", 0))) <= limits.SERVED_REQUEST_BYTES:
            if isinstance(event := self._next_event(http), h11.EndOfMessage):
                self._answer(self._call, bytes(content))
                self._unread = http.trailing_data[0]
                return http.their_state is h11.DONE
            content += event.data
        limit = limits.SERVED_REQUEST_BYTES // limits.MIB
        raise h11.RemoteProtocolError(f"the request is past the limit of {limit} MiB", 413)

    def _answer(self, call: Call, content: bytes) -> None:
        if self._shared and call.method == "OPTIONS" and (method := call.headers.get("access-control-request-method")):
            names = call.headers.get("access-control-request-headers", "")
            self._shared |= {"access-control-allow-methods": method, "access-control-allow-headers": names}
            return self._send(Head(204, "No Content", []), b"")
        call.session = self.server.session
        try:
            replay: Any = call.decide(content)
        except CassetteMiss as miss:
            raise h11.RemoteProtocolError(str(miss)) from None
        finally:  # nobody reads these, and they would grow for as long as we run
            del call.session.failures[:], call.session.replayed[:]
        is_whole = isinstance(replay.body, bytes)
        self._send(replay.head, replay.body if is_whole else replay_stream.pieces(replay, lambda _: ConnectionError()))

    def _send(self, head: Head, body: bytes | Iterable[bytes]) -> None:
        headers = [*(each for each in head.headers if not _OWN_HEADERS.fullmatch(each[0])), *self._shared.items()]
        headers += [] if isinstance(body, bytes) else [("transfer-encoding", "chunked")]
        self.wfile.write(head_bytes(head.status, head.reason or "", headers))
        if self._call.method != "HEAD":
            self.wfile.writelines([body] if isinstance(body, bytes) else chunked(body))

    def _refuse(self, status: int, message: str) -> None:
        provider = providers.provider_of(address_of(self._call.url).endpoint)
        body = json_text.dumps(provider.error_body(status, f"llmcassette: {message}"))
        self._shared |= {"content-type": "application/json", "content-length": str(len(body)), "connection": "close"}
        self._send(Head(status, REASONS[status], [*provider.error_headers.items()]), body)
        # Closing a socket with unread data resets it, and the client would lose this reply.
        self.connection.shutdown(socket.SHUT_WR)
        self.connection.settimeout(2)
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline and self.connection.recv(limits.MIB):
            pass
