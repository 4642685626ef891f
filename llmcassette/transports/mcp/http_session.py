"""What streamable HTTP and SSE have in common: each of the client's messages is a POST."""

from contextlib import ExitStack

from ...core.exchange import Replay
from ...errors import CassetteMiss
from ...messages import mcp
from ...messages.mcp import Message
from ...messages.recording import Break
from . import http_calls
from .askers import Asker, asker_of
from .call import Call
from .http_calls import HttpCall, Relayed
from .link import Link, Server
from .mailbox import Mailbox


class HttpSession:
    def __init__(self) -> None:
        self.link = Link()
        self._turn = Mailbox()  # it holds one token
        self._turn.put(b"")

    def server_url(self, http: HttpCall) -> str:
        raise NotImplementedError

    def outbox(self) -> Mailbox:
        raise NotImplementedError

    def replayed(self, http: HttpCall, call: Call) -> Relayed:
        """Also for a miss that its asker has been told of."""
        raise NotImplementedError

    async def send_call(self, http: HttpCall, call: Call) -> Relayed:
        raise NotImplementedError

    async def send_other(self, http: HttpCall) -> Relayed:
        raise NotImplementedError

    async def post(self, http: HttpCall, message: Message) -> Relayed | None:
        """None if `http` has taken a plain replay."""
        __tracebackhide__ = True
        if not mcp.is_request(message):
            return await self._tell(http, message)
        asker = Asker(http.cassette) if http.is_served else asker_of(message, lambda: http.cassette)
        server = Server(self.server_url(http), http_calls.headers_of(http))
        call = self.link.ask(message, self.outbox(), asker, lambda _: server)
        call.http_headers = server.headers
        if call.is_live:
            return await self._live(http, call)
        if isinstance(call.answer, Replay) and call.replaying is None:
            http.cassette = asker.cassette
            http.take(call.answer)
            return None
        return self.replayed(http, call)

    async def _tell(self, http: HttpCall, message: Message) -> Relayed:
        __tracebackhide__ = True
        outgoing = self.link.tell(message)
        if isinstance(outgoing, Call):
            await self._live(http, outgoing)  # the client still reads the response that it was given for that call
        elif outgoing and (self.link.is_live or http.cassette is None):
            return await self.send_other(http)
        return http_calls.accepted(http)

    async def _live(self, http: HttpCall, call: Call) -> Relayed:
        __tracebackhide__ = True
        try:
            return await self.send_call(http, call)
        except BaseException as error:
            if (miss := _miss_in(error)) is None:
                self.fail(call, http.failure(error))
                raise
        self.link.miss(call, miss)
        return self.replayed(http, call)

    def fail(self, call: Call, failure: Break | None) -> None:
        if failure and failure.kind == "cancelled":
            self.link.cancel(call)
        else:
            self.link.fail(call, failure)

    async def turn(self, http: HttpCall) -> ExitStack:
        """So that of several calls that go live at once, only the first greets the server."""
        assert http.runner
        await self._turn.get(http.runner)
        turn = ExitStack()
        turn.callback(self._turn.put, b"")
        return turn


def _miss_in(error: BaseException) -> CassetteMiss | None:
    """anyio connects within a task group, so a refused connection comes in an exception group."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_miss_in, error.exceptions)), None)
    return error if isinstance(error, CassetteMiss) else None
