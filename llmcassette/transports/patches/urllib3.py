"""urllib3, and with it requests and boto3, above the point where a connection is made.

niquests brings a fork, urllib3-future, which it installs both under its own name and in the place of urllib3.
"""

import http.client
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar

from ...core.exchange import CallerInput, Head, Live
from ...messages.recording import Break
from ...messages.render import header_text
from ..http import replay_stream
from ..http.dispatch import Call
from ..http.failures import builtin_error
from ..http.header_lines import by_name
from ..http.replay_stream import HttpReplay
from ..http.stream_capture import Capture
from ..http.stream_readers import SyncReader
from ..patching import Function, Target
from . import stdlib_response
from .stdlib_response import PIECE

_DECODING = ("preload_content", "decode_content", "enforce_content_length")
_POSITIONAL = ("retries", "redirect", "assert_same_host", "timeout", "pool_timeout", "release_conn", "chunked")
_PACKAGES = ("urllib3", "urllib3_future")


def _package_of(pool: object) -> ModuleType:
    """botocore and others subclass the pool."""
    names = (base.__module__.partition(".")[0] for base in type(pool).__mro__)
    return sys.modules[next(name for name in names if name in _PACKAGES)]


class _Call(Call):
    library = "urllib3"
    raw_options: ClassVar[dict[str, bool]] = {
        "preload_content": False,
        "decode_content": False,
        "release_conn": False,
        "enforce_content_length": True,
    }

    def __init__(self, below: Function, pool: Any, method: str, target: str, options: dict[str, Any]) -> None:
        given = pool.headers if options.get("headers") is None else options["headers"]
        headers = by_name(given.items())
        super().__init__(method, stdlib_response.full_url(pool.scheme, pool.host, pool.port, target), headers)
        self.caller_input = CallerInput([*map(header_text, given)])
        self._below, self._pool, self._target, self._options = below, pool, target, options
        self._urllib3 = _package_of(pool)

    def read(self) -> bytes:
        content = stdlib_response.request_content(body := self._options.get("body"))
        self._options |= {"body": None if body is None else content, "body_pos": None}
        return content

    def decide(self, content: bytes) -> None:
        """urllib3's retries happen below us, so only their result is recorded. vcrpy's cassettes hold each try."""
        retries: Any = self._options.get("retries")
        super().decide(content)
        while isinstance(self.answer, HttpReplay) and self.answer.has_next and getattr(retries, "total", None):
            response = self.answer.response
            if not retries.is_retry(self.method, response.status, "retry-after" in response.headers):
                break
            retries = retries.new(total=retries.total - 1)
            super().decide(content)

    def send(self) -> Any:
        options = self._options | (self.raw_options if isinstance(self.answer, Live) else {})
        return self._below(self._pool, self.method, self._target, **options)

    def read_timeout(self) -> float | None:
        timeout = self._pool._get_timeout(self._options.get("timeout", self._pool.timeout))
        timeout.start_connect()  # what is left of a total counts from here
        return stdlib_response.seconds_of(timeout.read_timeout)

    def head(self, response: Any) -> Head:
        pairs = getattr(response.headers, "iteritems", response.headers.items)()
        return Head(response.status, response.reason, list(pairs))

    def captured(self, response: Any, capture: Capture) -> Any:
        def release() -> None:
            if not response.isclosed():
                response.close()
            response.release_conn()

        if hasattr(response, "read1") and not getattr(response, "chunked", True):
            pieces = iter(lambda: response.read1(PIECE, decode_content=False), b"")
        else:
            pieces = response.stream(PIECE, decode_content=False)
        inner = stdlib_response.captured(self.method, SyncReader(capture, self._pool, pieces, release))
        return self._response(
            self._urllib3.HTTPResponse, inner, self._head_of(inner), getattr(response, "retries", None)
        )

    def error(self, error: Break) -> BaseException:
        """As it would come out of the caller's retries, without their waits."""
        urllib3, cause = self._urllib3, builtin_error(error)
        if error.kind == "refused":
            raised: Exception = urllib3.exceptions.NewConnectionError(self._pool, str(cause))
        elif "Connect" in error.type and error.is_timeout:
            raised = urllib3.exceptions.ConnectTimeoutError(self._pool, str(cause))
        elif error.is_timeout:
            raised = urllib3.exceptions.ReadTimeoutError(self._pool, self._target, "Read timed out.")
        else:
            raised = urllib3.exceptions.ProtocolError("Connection aborted.", cause)
        retries = urllib3.Retry.from_int(self._options.get("retries"), default=self._pool.retries)
        try:
            for _ in range(1000):
                retries = retries.increment(self.method, self._target, error=raised, _pool=self._pool)
        except Exception as last:
            raised = last
        return raised

    def replayed(self, replay: HttpReplay) -> Any:
        inner = stdlib_response.replayed(self.method, replay)
        return self._response(self._urllib3.HTTPResponse, inner, self._head_of(inner))

    def _head_of(self, inner: http.client.HTTPResponse) -> Head:
        return Head(inner.status, inner.reason, inner.getheaders())

    def _response(self, kind: type, source: object, head: Head, retries: object = None) -> Any:
        given = {name: self._options[name] for name in _DECODING if name in self._options}
        given |= {"request_method": self.method, "request_url": self._target, "original_response": source}
        headers = self._urllib3.response.HTTPHeaderDict(head.headers)
        return kind(source, headers, head.status, 11, reason=head.reason, retries=retries, **given)


_Read = tuple[list[bytes] | bytes, bool, None]  # a part of a body, whether it is the last, and the trailers


class _FutureCall(_Call):
    """The fork is not built on `http.client`, and lends a connection to one thread at a time."""

    # With `release_conn`, each read borrows the connection, so that another thread can read the rest.
    raw_options = _Call.raw_options | {"release_conn": True, "multiplexed": False}

    def decide(self, content: bytes) -> None:
        assert self.cassette
        if self._options.get("extension") and not self.cassette.terms.leaves_alone(self.url):
            self.cassette.session.fail("the ws:// and sse:// URLs of niquests and urllib3-future cannot be recorded.")
        super().decide(content)

    def captured(self, response: Any, capture: Capture) -> Any:
        reader = SyncReader(capture, self._pool, response.stream(-1, decode_content=False), response.close)
        if response.length_remaining == 0:  # nobody will read it
            reader.drain_now()
        return self._over(capture.head, iter(reader), reader.drain_now, response.retries)

    def replayed(self, replay: HttpReplay) -> Any:
        return self._over(replay.head, replay_stream.pieces(replay, self._error_in_body))

    def _error_in_body(self, error: Break) -> BaseException:
        broken: BaseException = self._urllib3.exceptions.ProtocolError(f"Connection broken: {error.message}")
        return TimeoutError(error.message) if error.is_timeout else broken

    def _over(
        self, head: Head, pieces: Iterator[bytes], on_close: Callable[[], None] | None = None, retries: object = None
    ) -> Any:
        def read(size: int | None, _stream: object) -> _Read:
            if size is None:
                return self._part(b"".join(pieces), is_last=True)
            piece = next(filter(None, pieces), b"")
            return self._part(piece, is_last=not piece)

        source = self._source(self._urllib3.backend.LowLevelResponse, head, read, on_close)
        return self._response(self._urllib3.HTTPResponse, source, head, retries)

    def _part(self, data: bytes, *, is_last: bool) -> _Read:
        takes_lists = hasattr(self._urllib3.response.BytesQueueBuffer, "put_many")  # earlier releases take bytes
        return [data] if takes_lists else data, is_last, None

    def _source(self, kind: type, head: Head, read: Callable[..., object], on_close: Callable[[], None] | None) -> Any:
        """What a response reads its body from."""
        source = kind(self.method, head.status, 11, head.reason, self._urllib3.HTTPHeaderDict(head.headers), read)
        if on_close:
            close = source.close

            def close_after_ours() -> None:
                on_close()
                close()

            source.close = close_after_ours
        return source


class _AsyncFutureCall(_FutureCall):
    async def read(self) -> bytes:  # type: ignore[override]
        body = self._options.get("body")
        if inspect.iscoroutinefunction(getattr(body, "read", None)):
            self._options["body"] = await self._options["body"].read()
        elif hasattr(body, "__aiter__"):
            self._options["body"] = b"".join(
                [stdlib_response.request_content(piece) async for piece in self._options["body"]]
            )
        return super().read()

    async def run_async(self) -> Any:
        __tracebackhide__ = True
        response = await super().run_async()
        if isinstance(self.answer, Live | HttpReplay) and self._options.get("preload_content", True):
            await response.data
        return response

    def captured(self, response: Any, capture: Capture) -> Any:
        from ..http.stream_reader_async import AsyncReader

        reader = AsyncReader(capture, self._pool, response.stream(-1, decode_content=False), response.close)
        if response.length_remaining == 0:  # nobody will read it
            capture.add(None)
            capture.store()
            reader.wake()
        return self._over_async(capture.head, aiter(reader), reader.wake, response.retries)

    def replayed(self, replay: HttpReplay) -> Any:
        return self._over_async(replay.head, replay_stream.async_pieces(replay, self._error_in_body))

    def _over_async(
        self,
        head: Head,
        pieces: AsyncIterator[bytes],
        on_close: Callable[[], None] | None = None,
        retries: object = None,
    ) -> Any:
        async def read(size: int | None, _stream: object) -> _Read:
            if size is None:
                return self._part(b"".join([piece async for piece in pieces]), is_last=True)
            while (piece := await anext(pieces, None)) == b"":
                pass
            return self._part(piece or b"", is_last=not piece)

        kind = import_module(f"{self._urllib3.__name__}.backend._async").AsyncLowLevelResponse
        return self._response(self._urllib3.AsyncHTTPResponse, self._source(kind, head, read, on_close), head, retries)


def _options(args: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    return named | dict(zip(("body", "headers", *_POSITIONAL, "body_pos", *_DECODING), args, strict=False))


def _urlopen(below: Function) -> Function:
    def urlopen(pool: Any, method: str, url: str, *args: Any, **named: Any) -> Any:
        is_fork = hasattr(_package_of(pool), "AsyncHTTPResponse")
        return (_FutureCall if is_fork else _Call)(below, pool, method, url, _options(args, named)).run()

    return urlopen


def _urlopen_async(below: Function) -> Function:
    async def urlopen(pool: Any, method: str, url: str, *args: Any, **named: Any) -> Any:
        return await _AsyncFutureCall(below, pool, method, url, _options(args, named)).run_async()

    return urlopen


TARGETS = [
    target
    for package in _PACKAGES
    for target in (
        Target(
            f"{package}.connectionpool",
            "HTTPConnectionPool",
            "urlopen",
            _urlopen,
            needs=(f"{package}.connectionpool:HTTPConnectionPool._get_timeout",),
        ),
        Target(f"{package}._async.connectionpool", "AsyncHTTPConnectionPool", "urlopen", _urlopen_async),
    )
]
