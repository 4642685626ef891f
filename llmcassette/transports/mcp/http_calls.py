"""What the two HTTP wires need of a client's library, and what they give it.

They stand between the client and the server: the client gets a `Relayed` response of ours, and what goes live is sent
through the client's own transport, with its trust and proxies.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import suppress
from typing import Any, Protocol

from msgspec import Struct

from ...core.exchange import Answer, CallerInput, Head, Received
from ...errors import CassetteMiss
from ...messages.recording import Break
from ..cassette_view import OpenCassette
from . import events
from .mailbox import Action, Mailbox, Runner, Silence, run_now
from .stored_form import EVENT_STREAM

_OF_ONE_REQUEST = ("content-length", "transfer-encoding", "last-event-id", "mcp-method", "mcp-name", "mcp-param-")
_OF_ONE_RESPONSE = ("content-length", "content-encoding", "transfer-encoding")
_KEEP_ALIVE_SECONDS = 15.0
STREAM = Head(200, "OK", [("content-type", EVENT_STREAM)])


class Outgoing(Struct, frozen=True):
    method: str
    url: str
    headers: Mapping[str, str]
    content: bytes = b""


class Forwarded(Struct, frozen=True):
    """A live response."""

    head: Head
    read: Callable[[], Awaitable[bytes]]  # the next piece; none at the end
    close: Callable[[], Awaitable[None]]
    interrupt: Action = lambda: None  # ends a `read` in another thread

    async def whole(self) -> Received:
        pieces = []
        try:
            while piece := await self.read():
                pieces.append(piece)
        finally:
            await self.close()
        return Received(self.head, b"".join(pieces))


class HttpCall(Protocol):
    method: str
    url: str
    headers: Mapping[str, str]
    content: bytes
    cassette: OpenCassette | None
    caller_input: CallerInput
    runner: Runner | None  # None if its library has no `forward`, so that MCP stays plain HTTP
    is_served: bool

    def read_timeout(self) -> float | None: ...
    def failure(self, error: BaseException) -> Break | None: ...
    def decide(self, content: bytes) -> None: ...
    def take(self, answer: Answer) -> None: ...
    def timeout_error(self) -> BaseException: ...
    def first_replayed_event(self) -> events.Event | None: ...
    def watch_first_event(self, watcher: "FirstEvent") -> None: ...
    async def send_aside(self, request: Outgoing, *, is_vetted: bool) -> Forwarded: ...


class Tap(Struct, frozen=True):
    """Takes over a live response that a cassette was about to record as plain HTTP."""

    stored: Received  # in place of that
    feed: Callable[[bytes], object]  # gets each further piece
    end: Callable[[bool], object]  # is told whether the server has ended it


FirstEvent = Callable[[Head, events.Event, events.EventReader], Tap | None]

Handler = Callable[[], Coroutine[Any, Any, "Relayed | None"]]  # it gives None if the call has taken a plain answer


class Relayed:
    """A response whose body comes from a mailbox: each message as an event, or else as it is."""

    def __init__(self, http: HttpCall, head: Head, source: Mailbox, on_close: Action = lambda: None) -> None:
        assert http.runner
        self.head = head._replace(headers=[each for each in head.headers if each[0].lower() not in _OF_ONE_RESPONSE])
        self.opening = b""
        self._http, self._runner, self._source, self._on_close = http, http.runner, source, on_close
        self._is_stream = head.status == 200 and any(EVENT_STREAM in value for _, value in head.headers)
        # The proxy would wait for this response at the end of its block.
        self._endings = http.cassette.on_detach if http.is_served and http.cassette else []
        self._endings.append(self._end)

    def _end(self, _error: BaseException | None) -> None:
        self._source.put(None)

    @classmethod
    def whole(cls, http: HttpCall, head: Head, content: bytes = b"") -> "Relayed":
        relayed = cls(http, head, ended := Mailbox())
        relayed.opening = content
        ended.put(None)
        return relayed

    @classmethod
    def of(cls, http: HttpCall, received: Received) -> "Relayed":
        return cls.whole(http, received.head, received.decompressed()[1])

    async def _read(self) -> bytes | None:
        __tracebackhide__ = True
        if opening := self.opening:
            self.opening = b""
            return opening
        # Only a write shows that a client in another process has gone.
        keeps_alive = self._http.is_served and self._is_stream
        patience = _KEEP_ALIVE_SECONDS if keeps_alive else self._http.read_timeout()
        try:
            data = await self._source.get(self._runner, patience)
        except Silence:
            if keeps_alive:
                return b":\n\n"
            raise self._http.timeout_error() from None
        if data is None:
            self.close()
            return None
        return (events.encoded(data) if data else b":\n\n") if self._is_stream else data

    def __iter__(self) -> Iterator[bytes]:
        __tracebackhide__ = True
        while (piece := run_now(self._read())) is not None:
            yield piece

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        __tracebackhide__ = True
        if (piece := await self._read()) is None:
            raise StopAsyncIteration
        return piece

    def close(self) -> None:
        on_close, self._on_close = self._on_close, lambda: None
        with suppress(ValueError):
            self._endings.remove(self._end)
        on_close()

    async def aclose(self) -> None:
        self.close()


def accepted(http: HttpCall) -> Relayed:
    return Relayed.whole(http, Head(202, "Accepted", []))


def headers_of(http: HttpCall) -> dict[str, str]:
    return {name.lower(): value for name, value in http.headers.items()} | {"accept-encoding": "identity"}


def headers_for_another(http: HttpCall) -> dict[str, str]:
    """For a request of our own to the same server, with the client's credentials."""
    return {name: value for name, value in headers_of(http).items() if not name.startswith(_OF_ONE_REQUEST)}


def headers_for_stream(http: HttpCall) -> dict[str, str]:
    headers = headers_for_another(http) | {"accept": EVENT_STREAM}
    headers.pop("content-type", None)
    return headers


class Pump:
    """Reads a live stream in the background, until it ends or is stopped."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self.reader = runner, events.EventReader()
        self._response: Forwarded | None = None
        self._cancel: Action = lambda: None
        self.is_stopped = False

    def start(self, work: Callable[[], Awaitable[None]], on_end: Callable[[BaseException | None], object]) -> None:
        """`on_end` is not called if it was stopped."""

        async def run() -> None:
            failure: BaseException | None = None
            try:
                await work()
            except (Exception, CassetteMiss) as error:
                failure = error
            if not self.is_stopped:
                on_end(failure)

        self._cancel = self._runner.spawn(run)

    async def read(
        self, response: Forwarded, hear: Callable[[events.Event], Awaitable[None]], on_piece: Action = lambda: None
    ) -> None:
        self._response = response
        try:
            while not self.is_stopped and (piece := await response.read()):
                found = self.reader.feed(piece)
                for event in found:
                    await hear(event)
                if not found:
                    on_piece()
        finally:
            self._response = None
            with suppress(Exception):
                await response.close()

    def stop(self) -> None:
        self.is_stopped = True
        self._cancel()
        if response := self._response:
            response.interrupt()
