"""Shared by the clients that are built on `http.client`.

They get a real `HTTPResponse` over the pieces of a body, so that it behaves as it does on a socket.
"""

import http.client
import io
import socket
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...core.exchange import Head
from ...messages.recording import Break
from ...messages.render import chunked, head_bytes
from ..http import replay_stream
from ..http.replay_stream import HttpReplay
from ..http.stream_readers import SyncReader

PIECE = 64 * 1024


def request_content(body: Any) -> bytes:
    if hasattr(body, "read"):  # as the libraries read it: a read may need a size, and may give less
        return b"".join(map(request_content, iter(lambda: body.read(PIECE) or None, None)))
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


def seconds_of(timeout: object) -> float | None:
    """Both libraries have a marker that stands for the default of sockets."""
    return timeout if timeout is None or isinstance(timeout, int | float) else socket.getdefaulttimeout()


class _Dropped(Exception):
    """The connection ends here."""


class _Socket(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes], on_close: Callable[[], None] | None) -> None:
        self._pieces, self._on_close, self._rest = pieces, on_close, memoryview(b"")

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
    names = {name.lower() for name, _ in head.headers}
    is_chunked = head.status not in (204, 304) and ("transfer-encoding" in names or "content-length" not in names)
    added = [("transfer-encoding", "chunked")] if is_chunked and "transfer-encoding" not in names else []
    yield head_bytes(head.status, head.reason or "", head.headers + added)
    yield from chunked(body) if is_chunked else filter(None, body)


def _response(method: str, source: Any) -> http.client.HTTPResponse:
    response = http.client.HTTPResponse(source, method=method)
    response.begin()
    return response


def _error(error: Break) -> BaseException:
    return TimeoutError(error.message) if error.kind == "timeout" else _Dropped()


def replayed(method: str, replay: HttpReplay) -> http.client.HTTPResponse:
    return _response(method, _Socket(_message(replay.head, replay_stream.pieces(replay, _error)), None))


def captured(method: str, reader: SyncReader) -> http.client.HTTPResponse:
    response = _response(method, _Socket(_message(reader.capture.head, reader), reader.drain_now))
    if response.length == 0:  # nobody will read it
        reader.drain_now()
    return response
