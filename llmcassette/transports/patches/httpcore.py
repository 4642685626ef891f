"""httpcore, for the httpx transports that people build on it, and for what respx passes through."""

import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any

from ...core.exchange import Head
from ...messages.recording import Break
from ...messages.render import header_bytes, header_text
from ..http import header_lines, replay_stream
from ..http.dispatch import Call, call_being_sent
from ..http.replay_stream import HttpReplay
from ..http.stream_capture import Capture
from ..http.stream_readers import Reader, SyncReader, draining_first, draining_first_async
from ..patching import Function, Target
from .stdlib_response import full_url

_ERRORS = {
    "refused": ("ConnectError",),
    "unanswered": ("ReadTimeout", "ConnectTimeout", "WriteTimeout", "PoolTimeout"),
    "timeout": ("ReadTimeout",),
}
_BROKEN = ("RemoteProtocolError", "ReadError", "WriteError", "LocalProtocolError", "CloseError")


def error_of(library: Any, error: Break) -> BaseException:
    """httpx and httpcore name their exceptions alike."""
    names = _ERRORS.get(error.kind, _BROKEN)
    kind: type[BaseException] = getattr(library, error.type if error.type in names else names[0], library.ReadError)
    return kind(error.message or error.kind)


def read_timeout_of(request: Any) -> float | None:
    timeouts: dict[str, float | None] = request.extensions.get("timeout") or {}
    return timeouts.get("read")


class _Body:
    def __init__(self, pieces: Any) -> None:
        self._pieces = pieces

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._pieces)  # type: ignore[no-any-return]

    def close(self) -> None:
        if isinstance(self._pieces, Reader):
            self._pieces.drain_now()


class _AsyncBody:
    def __init__(self, pieces: Any) -> None:
        self._pieces, self.aclose = pieces, pieces.aclose

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._pieces)  # type: ignore[no-any-return]


class _Call(Call):
    def __init__(self, below: Function, owner: Any, request: Any) -> None:
        url, self.library = request.url, type(request).__module__.partition(".")[0]
        target = full_url(url.scheme.decode(), url.host.decode(), url.port, header_text(url.target))
        super().__init__(request.method.decode(), target, header_lines.by_name(request.headers))
        self._below, self._owner, self._request, self._httpcore = below, owner, request, sys.modules[self.library]

    def _keeping(self, content: bytes) -> bytes:
        self._request.stream = self._httpcore.Request("GET", "/", content=content).stream
        return content

    def read(self) -> Any:
        return self._keeping(b"".join(self._request.stream))

    def send(self) -> Any:
        return self._below(self._owner, self._request)

    def head(self, response: Any) -> Head:
        reason = header_text(response.extensions.get("reason_phrase", b""))
        return Head(response.status, reason, header_lines.as_text(response.headers))

    def error(self, error: Break) -> BaseException:
        return error_of(self._httpcore, error)

    def read_timeout(self) -> float | None:
        return read_timeout_of(self._request)

    def captured(self, response: Any, capture: Capture) -> Any:
        response.stream = _Body(SyncReader(capture, self._owner, iter(response.stream), response.stream.close))
        return response

    def body(self, replay: HttpReplay) -> Any:
        return _Body(replay_stream.pieces(replay, self.error))

    def replayed(self, replay: HttpReplay) -> Any:
        headers = header_lines.as_bytes(replay.head.headers)
        extensions = {"http_version": b"HTTP/1.1", "reason_phrase": header_bytes(replay.head.reason or "")}
        content = replay.body if isinstance(replay.body, bytes) else self.body(replay)
        return self._httpcore.Response(replay.head.status, headers=headers, content=content, extensions=extensions)


class _AsyncCall(_Call):
    async def read(self) -> Any:
        return self._keeping(b"".join([piece async for piece in self._request.stream]))

    def captured(self, response: Any, capture: Capture) -> Any:
        from ..http.stream_reader_async import AsyncReader

        response.stream = _AsyncBody(AsyncReader(capture, self._owner, aiter(response.stream), response.stream.aclose))
        return response

    def body(self, replay: HttpReplay) -> Any:
        return _AsyncBody(replay_stream.async_pieces(replay, self.error))


def _handle_request(below: Function) -> Function:
    return lambda self, request: below(self, request) if call_being_sent() else _Call(below, self, request).run()


def _handle_async_request(below: Function) -> Function:
    async def handle_async_request(self: Any, request: Any) -> Any:
        return await (below(self, request) if call_being_sent() else _AsyncCall(below, self, request).run_async())

    return handle_async_request


TARGETS = [
    target
    for module in ("httpcore", "httpcore2")
    for owner in ("ConnectionPool", "HTTPConnection")
    for target in (
        Target(module, owner, "handle_request", _handle_request),
        Target(module, f"Async{owner}", "handle_async_request", _handle_async_request),
        Target(module, owner, "close", draining_first),
        Target(module, f"Async{owner}", "aclose", draining_first_async),
    )
]
