"""One client's connection to a server of ours: its requests, read by h11, go down the same pipeline as any other."""

import re
import select
import socket
import socketserver
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, Protocol

import h11

from ... import json_text, limits, providers
from ...core.exchange import Head, Unwatched
from ...errors import CassetteMiss
from ...messages.recording import Break
from ...messages.render import REASONS, chunked, head_bytes
from ...messages.url import address_of
from ..cassette_view import OpenCassette
from ..mcp.http_calls import Forwarded, Outgoing, Relayed
from ..mcp.mailbox import THREADS
from . import dispatch, failures, replay_stream
from .forwarding import forwarded, interrupt
from .header_lines import as_bytes, as_text, by_name
from .replay_stream import HttpReplay
from .stream_capture import Capture
from .stream_readers import SyncReader
from .tapped_capture import TappedCapture
from .upstream import HOP_BY_HOP, Upstream

_LONGEST_TARGET = 64 * 1024


class Refusal(Exception):
    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        self.cause: OSError | None = None  # what a direct connection would have raised
        self.status, self.message, self.headers = status, message, headers or {}


class Serving(Protocol):
    """What a connection needs of whatever has accepted it."""

    cassette: OpenCassette

    @property
    def upstream(self) -> Upstream | None: ...


class TcpServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 512
    cassette: OpenCassette
    upstream: Upstream | None = None  # None if it never calls out


class ServedCall(dispatch.Call):
    library = "another process"
    runner, is_served = THREADS, True

    def __init__(self, connection: "ClientConnection", request: h11.Request, url: str) -> None:
        self._pairs = request.headers.raw_items()
        self._connection = connection
        super().__init__(request.method.decode(), url, connection.headers)

    @property
    def _upstream(self) -> Upstream | None:
        return self._connection.server.upstream

    def read(self) -> bytes:
        return self.content

    def send(self) -> Any:
        if self._upstream is None:
            raise Refusal(502, "this server never calls out")
        return self._upstream.send(self.method, self.url, self._pairs, self.content)

    async def forward(self, request: Outgoing) -> Forwarded:
        if self._upstream is None:
            raise Refusal(502, "this server never calls out")
        pairs = as_bytes([*request.headers.items()])
        response = self._upstream.send(request.method, request.url, pairs, request.content)
        return forwarded(self.head(response), response)

    def relayed(self, response: Relayed) -> None:
        with closing(response):
            self._connection.send(response.head, response)

    def head(self, response: Any) -> Head:
        return Head(response.status_code, response.reason_phrase, as_text(response.headers.raw))

    def error(self, error: Break) -> BaseException:
        """A client cannot be made to time out without waiting, so it gets what a gateway would say."""
        if error.kind in ("refused", "unanswered"):
            refusal = Refusal(502 if error.kind == "refused" else 504, f"no reply from {address_of(self.url).host}")
            refusal.cause = failures.builtin_error(error)
            return refusal
        return ConnectionAbortedError()

    def replayed(self, replay: HttpReplay) -> None:
        body = replay.body if isinstance(replay.body, bytes) else replay_stream.pieces(replay, self.error)
        self._connection.send(replay.head, body)

    def captured(self, response: Any, capture: Capture) -> None:
        reader = SyncReader(capture, self._upstream, iter(response.stream), response.close)
        if self.is_hidden:
            return
        if isinstance(capture, TappedCapture) and self.cassette:  # such a stream ends only when it is made to
            endings = self.cassette.on_detach
            capture.on_handed_over = lambda: endings.append(lambda _: interrupt(response))
        try:
            self._connection.send(capture.head, _stored_before_its_end(reader))
        finally:  # the openai SDK hangs up at `[DONE]`
            reader.drain_now()

    def serve(self, content: bytes) -> None:
        self.content, self.cassette = content, self._connection.server.cassette
        if self._connection.has_passed_a_patch(self):
            self.answer = Unwatched(is_vetted=True)
            with self.sending():
                response = self.send()
        else:
            response = self.run()
        if response is None:  # it has been replayed or recorded
            return
        try:
            self._pass_on(response)
        except OSError:  # one side has gone, as at the end of a WebSocket, and the other must learn of that
            raise ConnectionAbortedError from None
        finally:
            response.close()

    def _pass_on(self, response: Any) -> None:
        if response.status_code != 101:
            return self._connection.send(self.head(response), response.stream)
        self._connection.socket.sendall(head_bytes(101, "Switching Protocols", self.head(response).headers))
        stream = response.extensions["network_stream"]
        self._connection.socket.sendall(getattr(stream, "_leading_data", b""))
        copy_both_ways(self._connection.socket, stream.get_extra_info("socket"))


def _stored_before_its_end(reader: SyncReader) -> Iterator[bytes]:
    """Once a client has the whole of an answer, it may kill us."""
    for piece in reader:
        if reader.capture.looks_whole():
            reader.drain_now()
        yield piece


def copy_both_ways(a: Any, b: Any) -> None:
    """Between two sockets, until either side ends."""
    while True:
        decrypted = [each for each in (a, b) if getattr(each, "pending", bool)()]
        for source in decrypted or select.select([a, b], [], [])[0]:
            if not (data := source.recv(limits.MIB)):
                raise ConnectionAbortedError
            (b if source is a else a).sendall(data)


class ClientConnection(socketserver.BaseRequestHandler):
    server: Serving  # type: ignore[assignment]
    own_headers = re.compile("|".join(HOP_BY_HOP))

    def url_of(self, request: h11.Request) -> str | None:
        """None if it has dealt with the request itself."""
        raise NotImplementedError

    def missed(self, miss: CassetteMiss) -> str:
        """What the client is told."""
        return str(miss)

    def call_for(self, request: h11.Request, url: str) -> ServedCall:
        return ServedCall(self, request, url)

    def answer(self, call: ServedCall, content: bytes) -> None:
        call.serve(content)

    def has_passed_a_patch(self, call: ServedCall) -> bool:
        """Whether the cassette has had this call already, from a client in this process."""
        return False

    def handle(self) -> None:
        self.socket, self.unread = self.request, b""
        if self.socket.family in (socket.AF_INET, socket.AF_INET6):
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(limits.IDLE_SECONDS)
        try:
            while self._serve_one():
                pass
        except Exception:  # the client has gone, or the response has broken off, which it sees as such
            pass
        finally:
            self.socket.close()

    def _serve_one(self) -> bool:
        """Whether the connection may be used again."""
        self.method, self.url, self.has_replied = "", "", False
        self.added: dict[str, str] = {}  # headers of ours
        self._http = h11.Connection(h11.SERVER, limits.MIB)
        if self.unread:
            self._http.receive_data(self.unread)
        try:
            if not isinstance(request := self._next_event(), h11.Request):
                return False
            self._serve(request)
            return self._http.their_state is not h11.MUST_CLOSE
        except h11.RemoteProtocolError as error:
            refusal = Refusal(error.error_status_hint if error.error_status_hint < 500 else 400, str(error))
        except Refusal as raised:
            refusal = raised
        except CassetteMiss as miss:
            refusal = Refusal(400, self.missed(miss))
        if not self.has_replied:
            self.refuse(refusal)
        return False

    def _next_event(self) -> Any:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            if self._http.they_are_waiting_for_100_continue:
                self.socket.sendall(self._http.send(h11.InformationalResponse(status_code=100, headers=[])))
            self._http.receive_data(self.socket.recv(limits.MIB))
        return event

    def _serve(self, request: h11.Request) -> None:
        if (is_long := len(request.target) > _LONGEST_TARGET) or not request.http_version.startswith(b"1."):
            raise Refusal(414 if is_long else 400, "malformed request line")
        self.method = request.method.decode()
        self.headers = by_name(as_text(request.headers))
        content = bytearray()
        while max(len(content), int(self.headers.get("content-length", 0))) <= limits.SERVED_REQUEST_BYTES:
            if isinstance(event := self._next_event(), h11.EndOfMessage):
                break
            content += event.data
        else:
            raise Refusal(413, f"the request is past the limit of {limits.SERVED_REQUEST_BYTES // limits.MIB} MiB")
        self.unread = self._http.trailing_data[0]
        if (url := self.url_of(request)) is None:
            return
        try:
            address_of(url)
        except ValueError as error:
            raise Refusal(400, f"malformed URL: {error}") from None
        call = self.call_for(request, url)
        self.url = call.url
        try:
            self.answer(call, bytes(content))
        except (Refusal, ConnectionAbortedError):
            raise
        except Exception as error:
            failure = call.failure(error)
            if failure and failure.kind == "reset":
                raise
            status = 504 if failure and failure.is_timeout else 502
            raise Refusal(status, f"no reply from {address_of(url).host}: {type(error).__name__}: {error}") from None

    def send(self, head: Head, body: bytes | Iterable[bytes]) -> None:
        headers = [
            *(each for each in head.headers if not self.own_headers.fullmatch(each[0].lower())),
            *self.added.items(),
        ]
        has_body = self.method != "HEAD" and head.status not in (204, 304)
        if has_body and not isinstance(body, bytes) and all(name.lower() != "content-length" for name, _ in headers):
            headers, body = [*headers, ("transfer-encoding", "chunked")], chunked(body)
        self.has_replied, start = True, head_bytes(head.status, head.reason or "", headers)
        if isinstance(body, bytes):
            return self.socket.sendall(start + body * has_body)  # type: ignore[no-any-return]
        self.socket.sendall(start)
        for piece in body:
            self.socket.sendall(piece * has_body)

    def refuse(self, refusal: Refusal) -> None:
        provider = providers.provider_of(address_of(self.url).endpoint)
        body = json_text.dumps(provider.errors.body(refusal.status, f"llmcassette: {refusal.message}"))
        self.added |= {"content-type": "application/json", "content-length": str(len(body)), "connection": "close"}
        self.added |= refusal.headers | (provider.errors.headers if refusal.status < 500 else {})
        self.send(Head(refusal.status, REASONS[refusal.status], []), body)
        # Closing a socket with unread data resets it, and the client would lose this reply.
        self.socket.shutdown(socket.SHUT_WR)
        self.socket.settimeout(2)
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline and self.socket.recv(limits.MIB):
            pass
