"""httpx and httpx2, at their transports. ASGI and WSGI transports run the code under test, so they are left alone."""

from functools import lru_cache
from itertools import repeat
from types import FunctionType
from typing import Any

from ...core.exchange import CallerInput, Head
from ...messages.recording import Break
from ...messages.render import header_bytes
from ..http import header_lines, replay_stream
from ..http.dispatch import Call
from ..http.forwarding import forwarded, forwarded_async
from ..http.replay_stream import HttpReplay
from ..http.stream_capture import Capture
from ..http.stream_readers import Reader, SyncReader, draining_first, draining_first_async
from ..mcp.http_calls import Forwarded, Outgoing, Relayed
from ..mcp.mailbox import TASKS, THREADS
from ..patching import Function, Target
from .httpcore import error_of, read_timeout_of
from .httpx_types import types_for


def _headers_of(request: Any) -> dict[str, str]:
    """A copy, since an auth flow changes the headers before it sends the request again."""
    lines = request.headers.raw
    headers = dict(map(_decoded, lines, repeat(request.headers.encoding)))
    return headers if len(headers) == len(lines) else dict(request.headers.items())  # which joins those of one name


@lru_cache(maxsize=256)  # nearly all are those of the call before, and the log of calls then holds each once
def _decoded(line: tuple[bytes, bytes], encoding: str) -> tuple[str, str]:
    name, value = line
    return name.lower().decode(encoding), value.decode(encoding)


class _Call(Call):
    pieces: Any = staticmethod(replay_stream.pieces)
    runner = THREADS
    caller_input = CallerInput(library="httpx")

    def __init__(self, below: Function, transport: Any, request: Any) -> None:
        super().__init__(request.method, str(request.url), _headers_of(request))
        self._below, self._transport, self._request = below, transport, request
        self._types = types_for(request.__class__)
        self.library = "" if hasattr(transport, "handler") else type(transport).__module__.partition(".")[0]

    def read(self) -> Any:
        return self._request.read()

    def send(self) -> Any:
        return self._below(self._transport, self._request)

    def send_another(self, request: Outgoing) -> Any:
        httpx, headers = self._types.module, header_lines.as_bytes([*request.headers.items()])
        given = {"headers": headers, "content": request.content, "extensions": self._request.extensions}
        return self._below(self._transport, httpx.Request(request.method, request.url, **given))

    async def forward(self, request: Outgoing) -> Forwarded:
        response = self.send_another(request)
        return forwarded(self.head(response), response)

    def relayed(self, response: Relayed) -> Any:
        headers = header_lines.as_bytes(response.head.headers)
        return self._types.module.Response(response.head.status, headers=headers, stream=self._types.stream(response))

    def head(self, response: Any) -> Head:
        return Head(response.status_code, response.reason_phrase, header_lines.as_text(response.headers.raw))

    def error(self, error: Break) -> BaseException:
        return error_of(self._types.module, error)

    def read_timeout(self) -> float | None:
        return read_timeout_of(self._request)

    def reader(self, stream: Any, capture: Capture) -> Reader:
        return SyncReader(capture, self._transport, iter(stream), stream.close)

    def captured(self, response: Any, capture: Capture) -> Any:
        httpx = self._types.module
        stream, extra = self._types.stream(self.reader(response.stream, capture)), response.extensions
        return httpx.Response(capture.head.status, headers=response.headers, stream=stream, extensions=extra)

    def replayed(self, replay: HttpReplay) -> Any:
        httpx = self._types.module
        if isinstance(replay.body, bytes):
            stream = httpx.ByteStream(replay.body)
        else:
            stream = self._types.stream(self.pieces(replay, self.error))
        response_class = self._types.plain_response if replay.is_plain else httpx.Response
        headers = header_lines.as_bytes(replay.head.headers)
        extensions = {"http_version": b"HTTP/1.1", "reason_phrase": header_bytes(replay.head.reason or "")}
        return response_class(replay.response.status, headers=headers, stream=stream, extensions=extensions)


class _AsyncCall(_Call):
    pieces = staticmethod(replay_stream.async_pieces)
    runner = TASKS

    async def forward(self, request: Outgoing) -> Forwarded:
        response = await self.send_another(request)
        return forwarded_async(self.head(response), response)

    def read(self) -> Any:
        return self._request.aread()

    def reader(self, stream: Any, capture: Capture) -> Reader:
        from ..http.stream_reader_async import AsyncReader

        return AsyncReader(capture, self._transport, aiter(stream), stream.aclose)


def _is_mocked_below(transport: Any, method: str) -> bool:
    """respx answers beneath the transport. What it passes on reaches our patch on httpcore, or the real transport."""
    if (pool := getattr(transport, "_pool", None)) is None:
        return getattr(getattr(transport, "handler", None), "__module__", "").startswith("respx")
    # httpcore's own function is no mock, with or without our patch. A copy that was imported anew may lack that.
    function = getattr(type(pool), method, None)
    is_own = type(function) is FunctionType and function.__globals__.get("__name__", "").startswith("httpcore")
    return type(pool).__module__.startswith("httpcore") and not is_own


def _handle_request(below: Function) -> Function:
    def handle_request(self: Any, request: Any) -> Any:
        __tracebackhide__ = True
        return below(self, request) if _is_mocked_below(self, "handle_request") else _Call(below, self, request).run()

    return handle_request


def _handle_async_request(below: Function) -> Function:
    async def handle_async_request(self: Any, request: Any) -> Any:
        __tracebackhide__ = True
        if _is_mocked_below(self, "handle_async_request"):
            return await below(self, request)
        return await _AsyncCall(below, self, request).run_async()

    return handle_async_request


def _targets(module: str, sync_transport: str, async_transport: str) -> list[Target]:
    return [
        Target(module, sync_transport, "handle_request", _handle_request),
        Target(module, async_transport, "handle_async_request", _handle_async_request),
        *(Target(module, sync_transport, name, draining_first) for name in ("close", "__exit__")),
        *(Target(module, async_transport, name, draining_first_async) for name in ("aclose", "__aexit__")),
    ]


TARGETS = [
    # vcrpy 7 puts its stubs here, and we get past only those that stand on a function of ours.
    *(
        Target("httpx", client, "_send_single_request", lambda below: below, is_optional=True)
        for client in ("Client", "AsyncClient")
    ),
    *_targets("httpx", "HTTPTransport", "AsyncHTTPTransport"),
    *_targets("httpx2", "HTTPTransport", "AsyncHTTPTransport"),
    *_targets("httpx", "MockTransport", "MockTransport")[:2],
    *_targets("httpx2", "MockTransport", "MockTransport")[:2],
    *_targets("httpx_curl_cffi", "CurlTransport", "AsyncCurlTransport"),
    *_targets("pyreqwest.compatibility.httpx", "SyncHttpxTransport", "HttpxTransport"),
]
