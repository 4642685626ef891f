"""Shared by the clients that are built on `http.client`.

They get a real `HTTPResponse` over the pieces of a body, so that it behaves as it does on a socket.
"""

import http.client
import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...messages.recording import Break
from ...messages.render import head_bytes
from ...session.answers import Head, Replay
from .. import replay_stream
from ..stream_readers import SyncReader

PIECE = 64 * 1024


def request_content(body: Any) -> bytes:
    if hasattr(body, "read"):
        body = body.read()
    if body is None or isinstance(body, str):
        return (body or "").encode()
    try:
        return bytes(memoryview(body))
    except TypeError:
        return b"".join(map(request_content, body))


def full_url(scheme: str, host: str, port: int | None, target: str) -> str:
    if not target.startswith("/"):  # a request to a proxy names it whole
        return target
    host = f"[{host}]" if ":" in host and "[" not in host else host
    is_usual = port in (None, {"http": 80, "https": 443}.get(scheme))
    return f"{scheme}://{host}{target}" if is_usual else f"{scheme}://{host}:{port}{target}"


class _Dropped(Exception):
    """The connection ends here."""


class _Socket(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes], on_close: Callable[[], None] | None) -> None:
        self._pieces = pieces
        self._on_close = on_close
        self._rest = memoryview(b"")

    def makefile(self, *_: Any) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self._rest = self._rest or memoryview(next(self._pieces, b""))
        except _Dropped:
            return 0
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count

    def close(self) -> None:
        super().close()
        if self._on_close:
            self._on_close()


def _message(head: Head, body: Iterable[bytes]) -> Iterator[bytes]:
    status, reason, headers = head
    has_body = status not in (204, 304)
    was_chunked = any(name.lower() == "transfer-encoding" for name, _ in headers)
    chunked = has_body and (was_chunked or all(name.lower() != "content-length" for name, _ in headers))
    yield head_bytes(
        status, reason or "", [*headers, ("transfer-encoding", "chunked")] if chunked and not was_chunked else headers
    )
    for piece in filter(None, body):
        yield b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece
    if chunked:
        yield b"0\r\n\r\n"


def _response(
    method: str, message: Iterator[bytes], on_close: Callable[[], None] | None = None
) -> http.client.HTTPResponse:
    socket: Any = _Socket(message, on_close)
    response = http.client.HTTPResponse(socket, method=method)
    response.begin()
    return response


def _error(error: Break) -> BaseException:
    return TimeoutError(error.message) if error.kind == "timeout" else _Dropped()


def replayed(method: str, replay: Replay) -> http.client.HTTPResponse:
    body = [replay.body] if isinstance(replay.body, bytes) else replay_stream.pieces(replay, _error)
    return _response(method, _message(replay.head, body))


def captured(method: str, reader: SyncReader) -> http.client.HTTPResponse:
    response = _response(method, _message(reader.capture.head, reader), reader.drain_now)
    if response.length == 0:  # nobody will read it
        reader.drain_now()
    return response
