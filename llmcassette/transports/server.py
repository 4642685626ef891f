"""Replays cassettes over HTTP. It never calls out or writes."""

import re
import socket
import socketserver
import threading
import time
from collections.abc import Sequence
from http.server import BaseHTTPRequestHandler
from typing import Any

from .. import limits
from ..display.miss_message import explanation
from ..matching.replay_queue import Playlist
from ..matching.request_key import Matcher
from ..messages import capture, json_text
from ..messages.recording import Recording, Request, Response
from ..messages.url import address_of, is_loopback
from ..scrub.scrubber import Scrubber, credentials_in

# Every client names us as its host, so hosts cannot count.
_MATCHER = Matcher(("method", "path", "query", "body"))


class _Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 256

    def __init__(self, name: str, recordings: Sequence[Recording], host: str, port: int, chunk_delay: float) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.chunk_delay = chunk_delay
        self._name = name
        self._playlist = Playlist(recordings, _MATCHER, repeats=True, is_folder=True)
        self._lock = threading.Lock()
        super().__init__((host, port), _Handler)
        bound, port = self.socket.getsockname()[:2]
        self.is_private = bound not in ("0.0.0.0", "::") and is_loopback(bound)
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def answer(self, request: Request, headers: dict[str, str]) -> Response:
        with self._lock:
            if played := self._playlist.play(request):
                return played[0].response
            scrubbed = Scrubber(credentials_in(request.url, headers.items())).request(request)
            if played := self._playlist.play(scrubbed):
                return played[0].response
            remedy = "The server only replays: record this call with llmcassette.use, and start the server again."
            raise _Refused(400, explanation(self._name, scrubbed, self._playlist, remedy))


def _is_local(url: str) -> bool:
    try:
        return is_loopback(address_of(url).host)
    except ValueError:
        return False


def _error_body(provider: str | None, status: int, message: str) -> dict[str, Any]:
    kind = "invalid_request_error"
    shapes: dict[str | None, dict[str, Any]] = {
        "anthropic": {"type": "error", "error": {"type": kind, "message": message}},
        "gemini": {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}},
        "ollama": {"error": message},
        "bedrock": {"message": message},
    }
    return shapes.get(provider, {"error": {"message": message, "type": kind, "param": None, "code": "llmcassette"}})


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
        except OSError:  # the client has gone
            return

    def log_message(self, format: str, *args: Any) -> None:
        """Silent: a parent process that does not read our output must not block us."""

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        self.request_version = self.protocol_version
        self._refuse(_Refused(code if code < 500 else 400, message or "malformed request"), None, [])

    def _serve(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        provider, shared = None, []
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
            provider = getattr(address_of(url).endpoint, "provider", None)
            content = self._content(headers)
            if shared and self.command == "OPTIONS" and (method := headers.get("access-control-request-method")):
                names = headers.get("access-control-request-headers", "")
                self._head(
                    204,
                    "No Content",
                    [*shared, ("access-control-allow-methods", method), ("access-control-allow-headers", names)],
                )
                return
            response = self.server.answer(capture.capture_request(self.command, url, headers, content), headers)
        except _Refused as refusal:
            self._refuse(refusal, provider, shared)
        else:
            self._replay(response, shared)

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

    def _head(self, status: int, reason: str, headers: capture.HeaderList) -> None:
        self.wfile.write(capture.head_bytes(status, reason, headers))

    def _refuse(self, refusal: _Refused, provider: str | None, headers: capture.HeaderList) -> None:
        body = json_text.dumps(_error_body(provider, refusal.status, f"llmcassette: {refusal.message}"))
        headers = [
            *headers,
            ("content-type", "application/json"),
            ("content-length", str(len(body))),
            ("connection", "close"),
        ]
        if provider == "bedrock":
            headers.append(("x-amzn-errortype", "ValidationException"))
        self.close_connection = True
        self._head(refusal.status, self.responses[refusal.status][0], headers)
        self.wfile.write(b"" if self.command == "HEAD" else body)
        # Closing a socket with unread data resets it, and the client would lose this reply.
        self.connection.shutdown(socket.SHUT_WR)
        self.connection.settimeout(2)
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline and self.connection.recv(limits.MIB):
            pass

    def _replay(self, response: Response, shared: capture.HeaderList) -> None:
        headers, body = capture.render_response(response)
        own = re.compile("access-control-.*|connection|keep-alive|transfer-encoding")
        headers = [header for header in headers if not own.fullmatch(header[0])] + shared
        if not isinstance(body, bytes):
            headers.append(("transfer-encoding", "chunked"))
        self._head(response.status, capture.reason_of(response), headers)
        if self.command == "HEAD":
            return
        if isinstance(body, bytes):
            self.wfile.write(body)
            return
        for position, piece in enumerate(filter(None, body)):
            if position and self.server.chunk_delay:
                time.sleep(self.server.chunk_delay)
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        if response.error:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")
