"""DSPy's cache, and lm15: the engine that DSPy brings along, which speaks HTTP over sockets of its own."""

import copy
import sys
from collections.abc import AsyncIterator
from typing import Any
from weakref import WeakKeyDictionary

from ...core.exchange import Head
from ...messages.recording import Break
from .. import open_cassettes
from ..cassette_view import OpenCassette
from ..http import replay_stream
from ..http.dispatch import Call
from ..http.header_lines import by_name
from ..http.replay_stream import HttpReplay
from ..http.stream_capture import Capture
from ..http.stream_readers import SyncReader, draining_first, draining_first_async
from ..patching import Function, Target

_ERRORS = {"refused": "ConnectError", "unanswered": "ReadTimeout", "timeout": "ReadTimeout"}
_caches: WeakKeyDictionary[OpenCassette, dict[Any, Any]] = WeakKeyDictionary()  # what stands in for each of DSPy's


class _Call(Call):
    library = "dspy"

    def __init__(self, below: Function, transport: Any, request: Any) -> None:
        super().__init__(request.method, request.url, by_name(request.headers))
        self._below, self._transport, self._request = below, transport, request
        self._lm15 = sys.modules[type(request).__module__.rpartition(".")[0]]

    def read(self) -> Any:
        return self._request.body

    def send(self) -> Any:
        return self._below(self._transport, self._request)

    def read_timeout(self) -> float | None:
        return getattr(self._request, "read_timeout", None) or getattr(self._transport, "_read_timeout", None)

    def head(self, response: Any) -> Head:
        return Head(response.status, response.reason, response.headers)

    def error(self, error: Break) -> Any:
        name = "ConnectTimeout" if error.type == "ConnectTimeout" else _ERRORS.get(error.kind, "ReadError")
        return getattr(self._lm15, name)(error.message or error.kind)

    def _response(self, kind: str, head: Head, chunks: Any, release: Function) -> Any:
        given = head._asdict() | {"http_version": "HTTP/1.1", "chunks": chunks, "release": release}
        return getattr(self._lm15, kind)(**given)

    def captured(self, response: Any, capture: Capture) -> Any:
        reader = SyncReader(capture, self._transport, iter(response), response.close)
        return self._response("TransportResponse", capture.head, iter(reader), lambda _: reader.drain_now())

    def replayed(self, replay: HttpReplay) -> Any:
        return self._response("TransportResponse", replay.head, replay_stream.pieces(replay, self.error), bool)


class _AsyncCall(_Call):
    async def read(self) -> Any:
        return self._request.body

    def captured(self, response: Any, capture: Capture) -> Any:
        from ..http.stream_reader_async import AsyncReader

        reader = AsyncReader(capture, self._transport, aiter(response), response.aclose)
        return self._response("AsyncTransportResponse", capture.head, aiter(reader), lambda _: reader.drain())

    def replayed(self, replay: HttpReplay) -> Any:
        pieces: AsyncIterator[bytes] = replay_stream.async_pieces(replay, self.error)
        return self._response("AsyncTransportResponse", replay.head, pieces, lambda _: pieces.aclose())  # type: ignore[attr-defined]


def _stream(below: Function) -> Function:
    return lambda transport, request: _Call(below, transport, request).run()


def _stream_async(below: Function) -> Function:
    return lambda transport, request: _AsyncCall(below, transport, request).run_async()


def _in_the_blocks_cache(below: Function) -> Function:
    """Each block gets an empty cache in memory, so it makes the same calls on any machine and after any other test."""

    def use(cache: Any, *args: Any, **kwargs: Any) -> Any:
        cassette = next(iter(open_cassettes.candidates()), None)
        if cassette and not cassette.terms.is_off:
            stand_ins = _caches.setdefault(cassette, {})
            cache = stand_ins[cache] if cache in stand_ins else stand_ins.setdefault(cache, _emptied(cache))
        return below(cache, *args, **kwargs)

    return use


def _emptied(cache: Any) -> Any:
    empty = copy.copy(cache)
    empty.enable_memory_cache = cache.enable_memory_cache or cache.enable_disk_cache
    empty.enable_disk_cache, empty.memory_cache = False, {}
    return empty


TARGETS = [
    target
    for package in ("dspy._vendor.lm15", "lm15")
    for target in (
        Target(f"{package}.transports._sync", "StdlibTransport", "stream", _stream),
        Target(f"{package}.transports._sync", "StdlibTransport", "close", draining_first),
        Target(f"{package}.transports._async", "StdlibAsyncTransport", "_do_stream", _stream_async),
        Target(f"{package}.transports._async", "StdlibAsyncTransport", "aclose", draining_first_async),
    )
]
TARGETS += [Target("dspy.clients.cache", "Cache", name, _in_the_blocks_cache) for name in ("get", "put")]
