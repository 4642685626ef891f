"""The part of the aiohttp patch that needs aiohttp itself."""

import asyncio
import inspect
from collections.abc import AsyncIterator
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import aiohttp
from multidict import CIMultiDict, CIMultiDictProxy

from ...core.exchange import Head
from ...messages.recording import Break
from ...messages.render import header_bytes
from ..http import replay_stream
from ..http.dispatch import Call
from ..http.failures import builtin_error
from ..http.replay_stream import HttpReplay
from ..http.stream_capture import Capture
from ..http.stream_reader_async import AsyncReader
from ..mcp.http_calls import Forwarded, Outgoing, Relayed
from ..mcp.mailbox import TASKS

_NO_PROTOCOL: Any = SimpleNamespace(
    connected=True, _reading_paused=False, pause_reading=lambda: None, resume_reading=lambda *_, **__: None
)
_LINE_LIMIT = 2**30
_UNUSED: dict[str, Any] = dict.fromkeys(("writer", "continue100", "timer"))
if "stream_writer" in inspect.signature(aiohttp.ClientResponse.__init__).parameters:
    _UNUSED["stream_writer"] = SimpleNamespace(output_size=0)


class _Reader(aiohttp.StreamReader):
    """Fetches a piece whenever aiohttp would wait for the socket."""

    deadline: float | None = None  # of the total timeout, which aiohttp ends for a response without a connection

    def __init__(self, body: bytes | AsyncIterator[bytes]) -> None:
        super().__init__(_NO_PROTOCOL, _LINE_LIMIT, loop=asyncio.get_running_loop())
        self._pieces: Any = body
        if isinstance(body, bytes):
            self.feed_data(body)
            self.feed_eof()

    async def _wait(self, func_name: str) -> None:
        try:
            async with asyncio.timeout_at(self.deadline):
                self.feed_data(await anext(self._pieces))
        except StopAsyncIteration:
            self.feed_eof()
        except Exception as error:
            self.set_exception(error)
            raise


@cache
def _response_class(base: type) -> Any:
    class ClientResponse(base):  # type: ignore[misc]
        live_reader: AsyncReader | None = None
        relayed: Relayed | None = None

        def _release_connection(self) -> None:
            if self.relayed:
                self.relayed.close()
            if self.live_reader:
                self.live_reader.wake()

        def close(self) -> None:
            super().close()
            self._release_connection()

        async def wait_for_close(self) -> None:
            await super().wait_for_close()
            if self.live_reader:
                await self.live_reader.drain()

    return ClientResponse


class AiohttpCall(Call):
    library = "aiohttp"
    runner = TASKS

    def __init__(self, client: Any, request: Any, handler: Any, timeout: Any) -> None:
        headers: CIMultiDict[str] = CIMultiDict()  # in aiohttp's own spelling, which a vcrpy suite's hooks expect
        for name in request.headers:
            headers[name] = ", ".join(request.headers.getall(name))
        super().__init__(request.method, str(request.url), headers)
        self._client, self._request, self.send = client, request, partial(handler, request)
        timeout = aiohttp.ClientTimeout(total=timeout) if isinstance(timeout, int | float | None) else timeout
        self._timeout = timeout if isinstance(timeout, aiohttp.ClientTimeout) else client.timeout
        self._started = asyncio.get_running_loop().time()

    def read_timeout(self) -> float | None:
        return self._timeout.sock_read or None

    async def read(self) -> Any:
        body = self._request.body
        return bytes(body) if isinstance(body, bytes | bytearray) else await body.as_bytes()

    async def forward(self, request: Outgoing) -> Forwarded:
        own = self._request
        # aiohttp refuses this header beside the credentials that it has made it from.
        left_out = "authorization" if getattr(self._client, "auth", None) else ""
        real = await self._client.request(
            request.method,
            request.url,
            headers={name: value for name, value in request.headers.items() if name != left_out},
            data=request.content or None,
            ssl=own.ssl,
            proxy=own.proxy,
            timeout=self._timeout,
            middlewares=(),
            allow_redirects=False,
            raise_for_status=False,
            auto_decompress=False,
        )

        async def close() -> None:
            real.release()

        return Forwarded(self.head(real), real.content.readany, close)

    def relayed(self, relayed: Relayed) -> Any:
        response = self._response(relayed.head, relayed)
        response.relayed = relayed
        return response

    def head(self, real: Any) -> Head:
        return Head(real.status, real.reason, list(real.headers.items()))

    def error(self, error: Break) -> BaseException:
        if error.kind == "refused":
            return aiohttp.ClientConnectorError(self._request.connection_key, builtin_error(error))
        if error.kind == "unanswered" and error.type in ("TimeoutError", "ConnectionTimeoutError"):
            return (TimeoutError if error.type == "TimeoutError" else aiohttp.ConnectionTimeoutError)()
        if error.kind == "reset":
            return (
                aiohttp.ClientOSError(104, "reset")
                if error.type == "ClientOSError"
                else aiohttp.ServerDisconnectedError()
            )
        return (aiohttp.SocketTimeoutError if error.is_timeout else aiohttp.ClientPayloadError)(error.message)

    def failure(self, error: BaseException) -> Break | None:
        """Its total timeout cancels us, and only higher up becomes a timeout."""
        return super().failure(TimeoutError() if getattr(self._request._timer, "_cancelled", False) else error)

    def replayed(self, replay: HttpReplay) -> Any:
        is_whole = isinstance(replay.body, bytes)
        body = replay.body if is_whole else replay_stream.async_pieces(replay, self.error)
        response = self._response(replay.head, body)
        if replay.silences and self._timeout.total:
            response.content.deadline = self._started + self._timeout.total
        return response

    def captured(self, real: Any, capture: Capture) -> Any:
        async def release() -> None:
            real.release()

        reader = AsyncReader(capture, self._client, aiter(real.content.iter_any()), release)
        response = self._response(capture.head, aiter(reader))
        response.version, response._raw_headers, response.live_reader = real.version, real.raw_headers, reader
        return response

    def _response(self, head: Head, body: Any) -> Any:
        request, loop = self._request, asyncio.get_running_loop()
        given = {"request_info": request.request_info, "loop": loop, "session": self._client, "traces": [], **_UNUSED}
        response = _response_class(request.response_class)(request.method, request.original_url, **given)
        response.version, response.status, response.reason = aiohttp.HttpVersion11, head.status, head.reason
        response._headers = CIMultiDictProxy(CIMultiDict(head.headers))
        response._raw_headers = tuple((header_bytes(name), header_bytes(value)) for name, value in head.headers)
        response._raw_cookie_headers = tuple(response._headers.getall("set-cookie", ())) or None
        response.content = _Reader(body)
        return response
