"""The one way from any client to a session, and from its answer back to the client."""

import http.client
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from ...core.exchange import Answer, Given, LiveCall, Replay, Sent, Unrecorded
from ...core.session import Session
from ...errors import CassetteMiss
from ...messages.call_kinds import kind_of
from ...messages.recording import Break, Request
from ...messages.url import address_of
from ...providers import is_model_host
from ...stages import placeholder_keys
from ...stages.timing import Waits
from .. import open_cassettes, outside
from ..misses import deliver
from ..watch import Connection
from . import failures, replay_stream, stream_readers
from .stream_capture import Capture, clock

# The call that this context is sending. A task that is started meanwhile inherits it, and may outlive it.
_sending: ContextVar["Call | None"] = ContextVar("llmcassette_sending", default=None)
being_sent: set["Call"] = set()


class Call:
    """One request on its way. A patch fills in the methods that translate, and runs it."""

    read: Callable[..., Any]  # the request's body; for an async library, an awaitable
    send: Callable[..., Any]  # likewise, the library's own response from the server
    head: Callable[..., Any]  # the `Head` of such a response
    captured: Callable[..., Any]  # from such a response and a `Capture`, a like one whose body passes through it
    replayed: Callable[..., Any]  # the library's response for a `Replay`
    error: Callable[..., BaseException]  # its exception for a `Break`

    library = ""  # its name in messages; empty if it makes no connection, as a mock transport does
    session: Session | None = None
    answer: Answer = Unrecorded()
    content = b""
    given = Given()
    _waited = 0.0  # seconds, for the headers of the live response

    def __init__(self, method: str, url: str, headers: Mapping[str, str]) -> None:
        """`headers` answers to lower-case names."""
        self.method, self.url, self.headers = method, url, headers

    def read_timeout(self) -> float | None:
        """The longest silence that the client puts up with."""
        return None

    def run(self) -> Any:
        __tracebackhide__ = True
        if self.find_session() and (replay := self.decide(self.read())):
            if replay.to_verify:
                self.verify(replay.to_verify)
            if replay.pace or replay.response.error:
                replay_stream.wait_for_head(replay, self.error)
            return self.replayed(replay)
        with self.sending():
            response = self.send()
        return self.received(response)

    async def run_async(self) -> Any:
        __tracebackhide__ = True
        if self.find_session() and (replay := self.decide(await self.read())):
            if replay.to_verify:
                self.answer = replay.to_verify
                with suppress(Exception):
                    with self.sending():
                        response = await self.send()
                    response = self.received(response)  # kept, or it would be closed
                    async for _ in stream_readers.of(self._capture):
                        pass
            if replay.pace or replay.response.error:
                await replay_stream.wait_for_head_async(replay, self.error)
            return self.replayed(replay)
        with self.sending():
            response = await self.send()
        return self.received(response)

    # The steps of `run`, for a library that sends in one method and receives in another.

    def verify(self, call: LiveCall) -> None:
        """Sends the call and reads its answer, which only the session gets to see, as it does any failure."""
        self.answer = call
        with suppress(Exception):
            with self.sending():
                response = self.send()
            response = self.received(response)  # kept, or it would be closed
            for _ in stream_readers.of(self._capture):
                pass

    def find_session(self) -> Session | None:
        """None outside a cassette, and in the libraries beneath the one that has handed the call to us."""
        __tracebackhide__ = True
        if call_being_sent():
            return None
        self.session = self.session or open_cassettes.current()
        if self.session is None and "cassette" not in vars(http.client.HTTPConnection):  # nor within one of vcrpy's
            self._check_outside()
        return self.session

    def _check_outside(self) -> None:
        __tracebackhide__ = True
        # A client that was built within a cassette may still hold a placeholder key or a scrubbed token.
        if refusal := placeholder_keys.refusal([self.url, *self.headers.values()]):
            raise CassetteMiss(refusal)
        closed, watch = open_cassettes.outlived(), outside.watch()
        if self.library and (closed or watch) and (connection := self._model_connection()):
            if closed:
                closed.vet_late_call(connection)
            if watch:
                watch.vet(connection)
                self.answer = Unrecorded(is_vetted=True)

    def _model_connection(self) -> Connection | None:
        address = address_of(self.url)
        kind = kind_of(Request(self.method.upper(), self.url), has_body=False)
        is_model = kind.asks_model or is_model_host(address.host)
        return Connection(address.host, address.port, self.library, True) if is_model else None

    def decide(self, content: bytes) -> Replay | None:
        __tracebackhide__ = True
        assert self.session
        try:
            self.content = content
            self.answer = self.session.handle(Sent(self.method, self.url, self.headers, content, self.given))
            if isinstance(self.answer, Replay):
                if pace := self.answer.pace:
                    pace.read_timeout = self.read_timeout()
                    pace.on_timeout = partial(self.session.put_back, pace.positions)
                return self.answer
            # It may go over a connection that is open already, of which the guard would see nothing.
            if self.library and not self.may_connect and (connection := self._model_connection()):
                self.session.vet(connection)
        except CassetteMiss as miss:
            deliver(miss, self.session)
            raise
        return None

    @property
    def may_connect(self) -> bool:
        return not isinstance(self.answer, Unrecorded) or self.answer.is_vetted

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
            if self.session and isinstance(self.answer, LiveCall):
                self.session.finish_unanswered(self.answer, self.failure(error))
            raise
        finally:
            self._waited += clock() - started
            being_sent.discard(self)
            _sending.reset(token)

    def failure(self, error: BaseException) -> Break | None:
        return failures.before_headers(error)

    def received(self, response: Any) -> Any:
        if not (self.session and isinstance(self.answer, LiveCall)):
            return response
        head = self.head(response)
        if head.status != 101:
            self.answer.waits = Waits(self._waited, [], self.read_timeout())
            self._capture = Capture(self.session, self.answer, head)
            return self.captured(response, self._capture)
        self.session.abandon(self.answer)
        self.session.warn(f"the WebSocket at {address_of(self.url).path} is live and not recorded")
        return response


def call_being_sent() -> Call | None:
    """The one that a library higher up has handed to us, if we are beneath it."""
    return call if (call := _sending.get()) in being_sent else None
