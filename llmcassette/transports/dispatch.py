"""The one way from any client to a session, and from its answer back to the client."""

import http.client
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ..errors import CassetteMiss
from ..session import placeholder_keys
from ..session.answers import Answer, Head, LiveCall, Replay, Sent, Unrecorded
from ..session.handler import Session
from . import open_cassettes
from .stream_capture import Capture

# The call that this context is sending. A task that is started meanwhile inherits it, and may outlive it.
_sending: ContextVar["Call | None"] = ContextVar("llmcassette_sending", default=None)


class Call:
    """One request on its way. A patch fills in the methods that translate, and runs it."""

    read: Callable[..., Any]  # the request's body; for an async library, an awaitable
    send: Callable[..., Any]  # likewise, the library's own response from the server
    head: Callable[..., Head]  # of such a response
    captured: Callable[..., Any]  # from such a response and a `Capture`, a like one whose body passes through it
    replayed: Callable[..., Any]  # the library's response for a `Replay`

    session: Session | None = None
    answer: Answer = Unrecorded()
    is_sending = False

    def __init__(self, method: str, url: str, headers: Mapping[str, str]) -> None:
        """`headers` answers to lower-case names."""
        self.method, self.url, self.headers = method, url, headers

    def run(self) -> Any:
        if self.find_session() and (replay := self.decide(self.read())):
            return self.replayed(replay)
        with self.sending():
            response = self.send()
        return self.received(response)

    async def run_async(self) -> Any:
        if self.find_session() and (replay := self.decide(await self.read())):
            return self.replayed(replay)
        with self.sending():
            response = await self.send()
        return self.received(response)

    # The steps of `run`, for a library that sends in one method and receives in another.

    def find_session(self) -> Session | None:
        """None outside a cassette, and in the libraries beneath the one that has handed the call to us."""
        if is_beneath_a_call():
            return None
        self.session = self.session or open_cassettes.current()
        # A client that was built within a cassette may still hold a placeholder key or a scrubbed token.
        is_outside = self.session is None and not hasattr(http.client.HTTPConnection, "cassette")  # of vcrpy's too
        if is_outside and (refusal := placeholder_keys.refusal([self.url, *self.headers.values()])):
            raise CassetteMiss(refusal)
        return self.session

    def decide(self, content: bytes) -> Replay | None:
        assert self.session
        self.answer = self.session.handle(Sent(self.method, self.url, self.headers, content))
        return self.answer if isinstance(self.answer, Replay) else None

    @contextmanager
    def sending(self) -> Iterator[None]:
        token, self.is_sending = _sending.set(self), True
        try:
            yield
        except BaseException:
            if self.session and isinstance(self.answer, LiveCall):
                self.session.abandon(self.answer)
            raise
        finally:
            self.is_sending = False
            _sending.reset(token)

    def received(self, response: Any) -> Any:
        if not (self.session and isinstance(self.answer, LiveCall)):
            return response
        head = self.head(response)
        if head.status != 101:
            return self.captured(response, Capture(self.session, self.answer, head))
        self.session.abandon(self.answer)
        self.session.warn(f"the WebSocket at {self.answer.request.endpoint} is live and not recorded")
        return response


def is_beneath_a_call() -> bool:
    return (call := _sending.get()) is not None and call.is_sending
