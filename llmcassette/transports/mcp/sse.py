"""The SSE wire: a GET stays open, names the URL to post to, and then carries all that the server says."""

from functools import partial
from urllib.parse import urljoin, urlsplit

from ...core.exchange import Head, Received
from ...errors import CassetteMiss
from ...messages import mcp
from ...messages.mcp import Message
from ...messages.recording import Break
from . import events, http_calls, sessions, stored_form
from .call import Call, greeting, new_id, on_the_wire
from .events import Event, EventReader
from .http_calls import HttpCall, Outgoing, Pump, Relayed, Tap
from .http_session import HttpSession
from .mailbox import Mailbox


def session_at(url: str) -> "Sse | None":
    """A client that has its URL from elsewhere gets the latest session with that path."""
    alike = (
        each for known, each in reversed([*sessions.by_url.items()]) if known.partition("?")[0] == url.partition("?")[0]
    )
    return sessions.by_url.get(url) or next(alike, None)


def in_replay(http: HttpCall, path: str) -> Relayed:
    return Sse(http, f"{path.partition('?')[0]}?session_id={new_id()}").replayed_stream()


def tap(http: HttpCall, head: Head, first: Event, reader: EventReader) -> Tap | None:
    """Only its first event shows that a live GET is MCP."""
    endpoint = first.data.decode(errors="replace")
    if first.name != "endpoint" or any(sign in endpoint for sign in ' "{'):
        return None
    return Sse(http, endpoint).live_stream(head, reader)


class Sse(HttpSession):
    def __init__(self, stream: HttpCall, endpoint: str) -> None:
        super().__init__()
        self._stream, self._endpoint = stream, urljoin(stream.url, endpoint)
        self._live_endpoint: str | None = None
        self._pump: Pump | None = None
        self._own_answers = Mailbox()  # the endpoint, and then the answers to our greetings
        self._greeting_id: str | None = None
        self._is_vetted = False  # as the latest live call was
        self._is_tapped = False  # the client reads the server's own stream, to which we can add nothing
        self.link.note_connection(urlsplit(self._endpoint).path)
        sessions.by_url[self._endpoint] = self

    def replayed_stream(self) -> Relayed:
        response = Relayed(self._stream, http_calls.STREAM, self.link.unasked, self._close)
        endpoint = urlsplit(self._endpoint)
        response.opening = events.encoded(f"{endpoint.path}?{endpoint.query}".encode(), "endpoint")
        return response

    def live_stream(self, head: Head, reader: EventReader) -> Tap:
        self._live_endpoint, self._is_tapped = self._endpoint, True
        marked = head._replace(headers=[(stored_form.OPENS_SSE, urlsplit(self._endpoint).path)])

        def feed(piece: bytes) -> None:
            for message in filter(None, (mcp.message_in(event.data) for event in reader.feed(piece))):
                self.link.hear(message)

        def end(is_servers_doing: bool) -> None:
            if is_servers_doing:
                self._lose_server(None)
            self._close()

        return Tap(Received(marked, b""), feed, end)

    def server_url(self, http: HttpCall) -> str:
        return self._stream.url

    def outbox(self) -> Mailbox:
        return self.link.unasked

    async def post(self, http: HttpCall, message: Message) -> Relayed | None:
        __tracebackhide__ = True
        try:
            return await super().post(http, message)
        except CassetteMiss:
            self.link.unasked.put(None)  # a client in another process only logs a refused POST, and waits on
            raise

    def replayed(self, http: HttpCall, call: Call) -> Relayed:
        __tracebackhide__ = True
        if self._is_tapped and call.answer and (cassette := call.asker.cassette):
            try:
                cassette.session.fail(
                    "this MCP request is recorded, but cannot be replayed: its SSE connection was made live, within "
                    "another cassette. Connect within this cassette, or use streamable HTTP."
                )
            except CassetteMiss as miss:
                self.link.miss(call, miss)
        return http_calls.accepted(http)

    async def send_call(self, http: HttpCall, call: Call) -> Relayed:
        self._is_vetted = call.is_vetted
        with await self.turn(http):
            refusal = await self._connect(http) or await self._greet(http)
        received = refusal or await self._post(http, on_the_wire(call.message))
        if received.head.status >= 300:
            self.link.fail(call, received)
        return Relayed.of(http, received)

    async def send_other(self, http: HttpCall) -> Relayed:
        if self._live_endpoint is None:
            return http_calls.accepted(http)
        return Relayed.of(http, await self._post(http, http.content))

    async def _post(self, http: HttpCall, content: bytes) -> Received:
        assert self._live_endpoint
        request = Outgoing("POST", self._live_endpoint, http_calls.headers_for_another(http), content)
        return await (await http.send_aside(request, is_vetted=self._is_vetted)).whole()

    async def _connect(self, http: HttpCall) -> Received | None:
        """Gives the response with which the server has refused, if it has."""
        if self._live_endpoint:
            return None
        assert http.runner
        request = Outgoing("GET", self._stream.url, http_calls.headers_for_stream(http))
        response = await self._stream.send_aside(request, is_vetted=self._is_vetted)
        if response.head.status != 200:
            return await response.whole()
        pump = self._pump = Pump(http.runner)
        pump.start(partial(pump.read, response, partial(self._hear, http), self._keep_alive), self._lose_server)
        endpoint = urljoin(self._stream.url, (await self._own_answer(http)).decode(errors="replace"))
        if urlsplit(endpoint)[:2] != urlsplit(self._stream.url)[:2]:  # it would get the client's credentials
            raise ConnectionError("the MCP server has named an endpoint of another origin")
        self._live_endpoint = endpoint
        return None

    async def _greet(self, http: HttpCall) -> Received | None:
        while self.link.greetings:
            message, self._greeting_id = self.link.greetings[0], new_id()
            received = await self._post(http, greeting(message, self._greeting_id))
            if received.head.status >= 300:
                return received
            if "id" in message:
                await self._own_answer(http)
            self.link.greetings.pop(0)
        return None

    async def _own_answer(self, http: HttpCall) -> bytes:
        assert http.runner
        if (answer := await self._own_answers.get(http.runner)) is None:
            raise ConnectionResetError("the MCP server has ended its stream")
        return answer

    async def _hear(self, http: HttpCall, event: Event) -> None:
        message = mcp.message_in(event.data)
        if event.name == "endpoint" or (message and mcp.is_outcome(message) and message.get("id") == self._greeting_id):
            self._own_answers.put(event.data)
        elif message and (reply := self.link.hear(message)):
            await self._post(http, reply)
        elif event.name == "message":
            self.link.unasked.put(event.data)

    def _keep_alive(self) -> None:
        self.link.unasked.put(b"")

    def _lose_server(self, error: BaseException | None) -> None:
        self.link.lose_server(Break("reset", "end of the stream"))
        self._own_answers.put(None)
        self.link.unasked.put(error)

    def _close(self) -> None:
        if sessions.by_url.get(self._endpoint) is self:
            del sessions.by_url[self._endpoint]
        self.link.close()
        if self._pump:
            self._pump.stop()
