"""Our subclasses of httpx's types, or of httpx2's. They are made once a request shows which of the two it is."""

import sys
from collections.abc import AsyncIterator, Iterator
from functools import cache
from typing import Any

from msgspec import Struct

from ..http.stream_readers import Reader
from ..mcp.http_calls import Relayed


class Types(Struct, frozen=True):
    module: Any
    stream: type
    plain_response: type


@cache
def types_for(request_class: type) -> Types:
    names = (base.__module__.partition(".")[0] for base in request_class.__mro__)
    httpx = sys.modules[next(name for name in names if name in ("httpx", "httpx2"))]
    return Types(httpx, _stream_class(httpx), _plain_response_class(httpx))


def _stream_class(httpx: Any) -> type:
    class Stream(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, pieces: Any) -> None:
            self._pieces: Any = pieces

        def __iter__(self) -> Iterator[bytes]:
            return iter(self._pieces)  # type: ignore[no-any-return]

        def __aiter__(self) -> AsyncIterator[bytes]:
            return aiter(self._pieces)  # type: ignore[no-any-return]

        def close(self) -> None:
            if isinstance(self._pieces, Reader):
                self._pieces.drain_now()
            elif isinstance(self._pieces, Relayed):
                self._pieces.close()

        async def aclose(self) -> None:
            await self._pieces.aclose()

    return Stream


def _plain_response_class(httpx: Any) -> type:
    class Response(httpx.Response):  # type: ignore[misc]
        """For a replay that cannot fail.

        httpx would pass each event through a decoder and two chunkers, which adds 5% to an SDK's time for a stream.
        """

        __module__, __qualname__ = httpx.Response.__module__, "Response"

        def iter_bytes(self, chunk_size: int | None = None) -> Iterator[bytes]:
            is_unread = not (self.is_stream_consumed or self.is_closed)
            is_as_it_comes = chunk_size is None and "content-encoding" not in self.headers
            if not (is_unread and is_as_it_comes and isinstance(self.stream, httpx.SyncByteStream)):
                yield from super().iter_bytes(chunk_size)
                return
            self.is_stream_consumed: bool = True
            try:
                for piece in filter(None, self.stream):
                    self._num_bytes_downloaded += len(piece)
                    yield piece
            finally:
                self.close()

        def __reduce__(self) -> tuple[object, ...]:
            return object.__new__, (httpx.Response,), self.__getstate__()

    return Response
