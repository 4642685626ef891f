"""The one way from any HTTP client to a session, and from its answer back to the client."""

import http.client
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from ...core.exchange import Answer, CallerInput, Head, Live, Received, Replay, Sent, Unwatched, Waits
from ...errors import CassetteMiss
from ...messages.call_kinds import kind_of
from ...messages.recording import Break, Request
from ...messages.url import address_of
from ...providers import is_model_host
from ...stages import placeholder_keys
from .. import open_cassettes, outside
from ..cassette_view import OpenCassette
from ..clock import clock
from ..mcp import over_http
from ..mcp.events import Event
from ..mcp.http_calls import FirstEvent, Forwarded, Outgoing, Relayed
from ..mcp.mailbox import Runner, run_now
from ..misses import deliver
from ..nesting import is_nested
from ..watch import Destination
from . import failures, replay_stream, stream_readers
from .replay_stream import HttpReplay
from .stream_capture import Capture
from .tapped_capture import TappedCapture

# The call that this context is sending. A task that is started meanwhile inherits it, and may outlive it.
_sending: ContextVar["Call | None"] = ContextVar("llmcassette_sending", default=None)
being_sent: set["Call"] = set()


class Call:
    """One request in a client library's terms. A patch fills in the methods that translate, and runs it."""

    read: Callable[..., Any]  # the request's body; for an async library, an awaitable
    send: Callable[..., Any]  # likewise, the library's own response from the server
    head: Callable[..., Head]  # of such a response
    captured: Callable[..., Any]  # from such a response and a `Capture`, a like one whose body passes through it
    replayed: Callable[..., Any]  # the library's response for an `HttpReplay`
    error: Callable[..., BaseException]  # its exception for a `Break`

    # A library that has these three carries MCP, which for any other stays plain HTTP.
    runner: Runner | None = None
    forward: Callable[[Outgoing], Awaitable[Forwarded]]  # sends another request by the same transport
    relayed: Callable[[Relayed], Any]  # the library's response for one of ours

    library = ""  # its name in messages; empty if it makes no connection, as a mock transport does
    runs_in_its_caller = True  # or else in a thread of ours, which hands a miss on to the caller
    is_served = False  # its client is in another process
    cassette: OpenCassette | None = None
    answer: HttpReplay | Live | Unwatched = Unwatched()
    content = b""
    caller_input = CallerInput()
    _waited = 0.0  # seconds, for the headers of the live response
    _on_first_event: FirstEvent | None = None

    def __init__(self, method: str, url: str, headers: Mapping[str, str]) -> None:
        """`headers` answers to lower-case names."""
        self.method, self.url, self.headers = method, url, headers

    def read_timeout(self) -> float | None:
        """The longest silence that the client puts up with."""
        return None

    def run(self) -> Any:
        __tracebackhide__ = True
        if self.find_cassette() or self._goes_on_with_mcp():
            self.content = self.read()
            if handler := over_http.handler_for(self):
                if relayed := run_now(handler()):
                    return self.relayed(relayed)
            elif self.cassette:
                self.decide(self.content)
        if self.is_hidden:
            self.send_hidden()
        if isinstance(self.answer, HttpReplay):
            replay_stream.wait_for_head(self.answer, self.error)
            return self.replayed(self.answer)
        with self.sending():
            response = self.send()
        return self.received(response)

    async def run_async(self) -> Any:
        __tracebackhide__ = True
        if self.find_cassette() or self._goes_on_with_mcp():
            self.content = await self.read()
            if handler := over_http.handler_for(self):
                if relayed := await handler():
                    return self.relayed(relayed)
            elif self.cassette:
                self.decide(self.content)
        if self.is_hidden:
            await self._send_hidden_async()
        if isinstance(self.answer, HttpReplay):
            await replay_stream.wait_for_head_async(self.answer, self.error)
            return self.replayed(self.answer)
        with self.sending():
            response = await self.send()
        return self.received(response)

    def _goes_on_with_mcp(self) -> bool:
        return over_http.is_of_known_session(self) and not call_being_sent()

    # What the wires of MCP need.

    async def send_aside(self, request: Outgoing, *, is_vetted: bool) -> Forwarded:
        aside = Call(request.method, request.url, request.headers)
        aside.content, aside.answer = request.content, Unwatched(is_vetted)
        with aside.sending():
            return await self.forward(request)

    def timeout_error(self) -> BaseException:
        return self.error(Break("timeout", "ReadTimeout", "timed out"))

    def first_replayed_event(self) -> Event | None:
        chunks = self.answer.response.payloads if isinstance(self.answer, HttpReplay) else ()
        return Event(chunks[0].event or "", (chunks[0].text or "").encode()) if chunks else None

    def watch_first_event(self, watcher: FirstEvent) -> None:
        self._on_first_event = watcher

    # The steps of `run`, which a library that sends in one method and receives in another takes one by one.

    def find_cassette(self) -> OpenCassette | None:
        """None outside a cassette, and in the libraries beneath the one that has handed the call to us."""
        __tracebackhide__ = True
        if call_being_sent():
            return None
        self.cassette = self.cassette or open_cassettes.current()
        if self.cassette is None and "cassette" not in vars(http.client.HTTPConnection):  # nor within one of vcrpy's
            self._check_outside()
        return self.cassette

    def _check_outside(self) -> None:
        __tracebackhide__ = True
        # A client that was built within a cassette may still hold a placeholder key or a scrubbed token.
        if refusal := placeholder_keys.refusal_of(Sent(self.method, self.url, self.headers, b"")):
            raise CassetteMiss(refusal)
        closed, watch = open_cassettes.outlived(), outside.watch()
        destination = self._model_destination() if closed or watch else None
        if destination and closed:
            closed.watch.vet(destination)
        if destination and watch:
            watch.vet(destination)
            self.answer = Unwatched(is_vetted=True)

    def _model_destination(self) -> Destination | None:
        address = address_of(self.url)
        kind = kind_of(Request(self.method.upper(), self.url), has_body=False)
        if self.library and (kind.asks_model or is_model_host(address.host)):
            return Destination(address.host, address.port, self.library, is_model_call=True)
        return None

    def decide(self, content: bytes) -> None:
        """Asks the session, and keeps its answer."""
        __tracebackhide__ = True
        assert self.cassette
        self.content = content
        try:
            sent = Sent(self.method, self.url, self.headers, content, self.caller_input, is_nested(self.cassette))
            self.take(self.cassette.session.answer(sent))
            # It may go over a connection that is open already, of which the guard would see nothing.
            if not self.may_connect and (destination := self._model_destination()):
                self.cassette.watch.vet(destination)
        except CassetteMiss as miss:
            if self.runs_in_its_caller:
                deliver(miss, self.cassette)
            raise

    def take(self, answer: Answer) -> None:
        assert self.cassette
        if isinstance(answer, Replay):
            self.answer = HttpReplay(answer, self.url, self.cassette.session, self.read_timeout)
        else:
            self.answer = answer

    @property
    def is_hidden(self) -> bool:
        """Whether the live response is for the session alone, as is any failure. The client then gets a replay."""
        return isinstance(self.answer, Live) and self.answer.is_hidden

    def send_hidden(self) -> None:
        __tracebackhide__ = True
        with suppress(Exception):
            with self.sending():
                response = self.send()
            response = self.received(response)  # kept, or it would be closed
            for _ in stream_readers.of(self._capture):
                pass
        self._resume()

    async def _send_hidden_async(self) -> None:
        __tracebackhide__ = True
        with suppress(Exception):
            with self.sending():
                response = await self.send()
            response = self.received(response)  # kept, or it would be closed
            async for _ in stream_readers.of(self._capture):
                pass
        self._resume()

    def _resume(self) -> None:
        __tracebackhide__ = True
        assert self.cassette and isinstance(self.answer, Live)
        self.take(self.cassette.session.after_hidden(self.answer.number))

    @property
    def may_connect(self) -> bool:
        return not isinstance(self.answer, Unwatched) or self.answer.is_vetted

    @contextmanager
    def sending(self) -> Iterator[None]:
        __tracebackhide__ = True
        outer = call_being_sent()
        token = _sending.set(outer or self)
        being_sent.add(self)
        started = clock()
        try:
            yield
        except BaseException as error:
            if self.cassette and isinstance(self.answer, Live):
                failure = self.failure(error)
                self.cassette.session.finish(self.answer.number, Received.nothing(failure) if failure else None)
            raise
        finally:
            self._waited += clock() - started
            being_sent.discard(self)
            _sending.reset(token)

    def failure(self, error: BaseException) -> Break | None:
        return failures.before_headers(error)

    def waits(self) -> Waits:
        return Waits(for_head=self._waited, read_timeout=self.read_timeout())

    def received(self, response: Any) -> Any:
        if not (self.cassette and isinstance(self.answer, Live)):
            return response
        session, head = self.cassette.session, self.head(response)
        if head.status != 101:
            self._capture = Capture(session, self.answer.number, head, self.waits())
            if self._on_first_event:
                self._capture = TappedCapture(session, self.answer.number, head, self.waits(), self._on_first_event)
            return self.captured(response, self._capture)
        session.finish(self.answer.number, None)
        session.warn(f"the WebSocket at {address_of(self.url).path} is live and not recorded")
        return response


def call_being_sent() -> Call | None:
    """The one that a library higher up has handed to us, if we are beneath it."""
    call = _sending.get()
    return call if call in being_sent else None
