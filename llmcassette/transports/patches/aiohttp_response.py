"""An aiohttp response whose body comes from us."""

import asyncio
import inspect
from collections.abc import AsyncIterator
from functools import cache
from types import SimpleNamespace
from typing import Any

import aiohttp
from multidict import CIMultiDict, CIMultiDictProxy

from ...messages.recording import Break
from ...messages.render import header_bytes
from ...session.answers import Head, Replay
from .. import replay_stream
from ..stream_capture import Capture
from ..stream_reader_async import AsyncReader

_NO_PROTOCOL: Any = SimpleNamespace(
    connected=True, _reading_paused=False, pause_reading=lambda: None, resume_reading=lambda *_, **__: None
)
_LINE_LIMIT = 2**30
_TAKES_STREAM_WRITER = "stream_writer" in inspect.signature(aiohttp.ClientResponse.__init__).parameters


class _Reader(aiohttp.StreamReader):
    """Fetches a piece whenever aiohttp would wait for the socket."""

    def __init__(self, body: bytes | AsyncIterator[bytes]) -> None:
        super().__init__(_NO_PROTOCOL, _LINE_LIMIT, loop=asyncio.get_running_loop())
        self._pieces: Any = body
        if isinstance(body, bytes):
            self.feed_data(body)
            self.feed_eof()

    async def _wait(self, func_name: str) -> None:
        try:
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

        def _release_connection(self) -> None:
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


def _response(request: Any, client: Any, head: Head, body: Any) -> Any:
    status, reason, headers = head
    response = _response_class(request.response_class)(
        request.method,
        request.original_url,
        writer=None,
        continue100=None,
        timer=None,
        request_info=request.request_info,
        traces=[],
        loop=asyncio.get_running_loop(),
        session=client,
        **({"stream_writer": SimpleNamespace(output_size=0)} if _TAKES_STREAM_WRITER else {}),
    )
    response.version, response.status, response.reason = aiohttp.HttpVersion11, status, reason
    response._headers = CIMultiDictProxy(CIMultiDict(headers))
    response._raw_headers = tuple((header_bytes(name), header_bytes(value)) for name, value in headers)
    response._raw_cookie_headers = tuple(response._headers.getall("set-cookie", ())) or None
    response.content = _Reader(body)
    return response


def _error(error: Break) -> BaseException:
    return (aiohttp.SocketTimeoutError if error.kind == "timeout" else aiohttp.ClientPayloadError)(error.message)


def replayed(request: Any, client: Any, replay: Replay) -> Any:
    body = replay.body if isinstance(replay.body, bytes) else replay_stream.async_pieces(replay, _error)
    return _response(request, client, replay.head, body)


def captured(request: Any, client: Any, real: Any, capture: Capture) -> Any:
    async def release() -> None:
        real.release()

    reader = AsyncReader(capture, client, aiter(real.content.iter_any()), release)
    response = _response(request, client, capture.head, aiter(reader))
    response.version, response._raw_headers, response.live_reader = real.version, real.raw_headers, reader
    return response
