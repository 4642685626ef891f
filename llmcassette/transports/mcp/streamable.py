"""The streamable HTTP wire: a request is answered in the response to its POST, and a GET listens for the rest."""

from contextlib import suppress
from functools import partial

from ... import json_paths
from ...core.exchange import Head, Received, Replay
from ...messages import mcp
from ...messages.mcp import Message
from ...messages.recording import Break
from . import http_calls, sessions, stored_form
from .call import Call, greeting, new_id, on_the_wire
from .events import Event, EventReader
from .http_calls import Forwarded, HttpCall, Outgoing, Pump, Relayed
from .http_session import HttpSession
from .mailbox import Mailbox, Silence
from .stored_form import SESSION

_VERSION = "mcp-protocol-version"


class Streamable(HttpSession):
    def __init__(self, live_id: str | None = None) -> None:
        """`live_id` is that of a session which the client has begun without us."""
        super().__init__()
        self._live_id, self._live_version = live_id, ""  # the server's, where the client knows those of a replay
        self.has_id = live_id is not None
        self._has_begun_live = False
        self._is_vetted = False  # as the latest live call was
        self._listener: HttpCall | None = None  # the client's GET
        self._listening: Pump | None = None

    def server_url(self, http: HttpCall) -> str:
        return http.url

    def outbox(self) -> Mailbox:
        return Mailbox()

    def replayed(self, http: HttpCall, call: Call) -> Relayed:
        head = stored_form.head_of(call.answer.response) if isinstance(call.answer, Replay) else http_calls.STREAM
        headers = {"content-type": "application/json"} | dict(head.headers)
        if SESSION in headers and call.method == "initialize":
            headers[SESSION] = new_id()
            self.has_id, sessions.by_id[headers[SESSION]] = True, self
        elif SESSION in headers:
            headers[SESSION] = http.headers.get(SESSION) or headers[SESSION]
        return Relayed(http, head._replace(headers=[*headers.items()]), call.outbox, partial(self.link.cancel, call))

    # Going live.

    async def send_call(self, http: HttpCall, call: Call) -> Relayed:
        if call.is_recorded and call.asker.is_known and _is_of_sse_transport(http):
            self._refuse_unseen_stream(call)  # now, since the answer may reach the client before the 202 reaches us
        self._is_vetted = call.is_vetted
        with await self.turn(http):
            refusal = await self._greet(http)
        if refusal:  # such as a 401, upon which the client logs in and asks again
            self.link.fail(call, refusal)
            call.outbox.put(None)
            return Relayed.of(http, refusal)
        self._listen_in_background()
        headers = {name: value for name, value in call.http_headers.items() if name != "content-length"}
        is_own_post = mcp.message_in(http.content) == call.message
        response = await self._send(http, "POST", headers, http.content if is_own_post else on_the_wire(call.message))
        assert call.transcript
        call.transcript.head = response.head
        head = self._for_client(http, response.head)
        if call.method == "initialize" and (live_id := _header(response.head, SESSION)):
            self._live_id, self._has_begun_live = live_id, True
            self.has_id, sessions.by_id[live_id] = True, self
        if response.head.status != 200 or not stored_form.is_event_stream(response.head):
            self._take_whole(call, await response.whole())
            return Relayed(http, head, call.outbox)
        assert http.runner
        pump = Pump(http.runner)
        pump.start(partial(self._follow, http, call, pump, response), partial(self._end_stream, http, call))

        def leave() -> None:
            pump.stop()
            self.link.cancel(call)

        return Relayed(http, head, call.outbox, leave)

    async def _send(self, http: HttpCall, method: str, headers: dict[str, str], content: bytes = b"") -> Forwarded:
        if SESSION in headers:
            del headers[SESSION]
            headers |= {SESSION: self._live_id} if self._live_id else {}
        if self._live_version and _VERSION in headers:
            headers[_VERSION] = self._live_version
        return await http.send_aside(Outgoing(method, http.url, headers, content), is_vetted=self._is_vetted)

    def _for_client(self, http: HttpCall, head: Head) -> Head:
        known = http.headers.get(SESSION)
        headers = [(name, known if known and name.lower() == SESSION else value) for name, value in head.headers]
        return head._replace(headers=headers)

    async def _greet(self, http: HttpCall) -> Received | None:
        """Gives the response with which the server has refused, if it has."""
        greetings = self.link.greetings
        while greetings and SESSION in http.headers:  # without a session, the server would remember nothing
            message, headers = greetings[0], http_calls.headers_for_another(http)
            if is_handshake := message["method"] == "initialize":
                headers = {name: value for name, value in headers.items() if name not in (SESSION, _VERSION)}
            content = greeting(message, new_id())
            response = await self._send(http, "POST", headers, content)
            if response.head.status >= 300:
                return await response.whole()
            outcome = await _outcome_of(response)
            if is_handshake:
                self._live_id, self._has_begun_live = _header(response.head, SESSION), True
                self._live_version = next(json_paths.strings(outcome, "result.protocolVersion"), "")
            greetings.pop(0)
        greetings.clear()
        return None

    def _take_whole(self, call: Call, received: Received) -> None:
        _, content = received.decompressed()
        message = mcp.message_in(content)
        if message and mcp.is_outcome(message):
            self.link.hear(message, call)
        elif received.head.status == 202:
            self._refuse_unseen_stream(call)
        else:
            self.link.fail(call, received)
        call.outbox.put(content)
        call.outbox.put(None)

    def _refuse_unseen_stream(self, call: Call) -> None:
        self.link.fail(call, None)
        if (cassette := call.asker.cassette) and call.is_recorded:
            cassette.session.fail(
                "this MCP server answers on an SSE stream that the cassette does not see, so the request cannot be "
                'recorded. Connect within the cassette, and without live=["other"]; or pass live=["mcp"].'
            )

    async def _follow(self, http: HttpCall, call: Call, pump: Pump, response: Forwarded) -> None:
        """The client gets no event ids from us, so it is we who come back if the server closes a stream early."""
        assert http.runner
        resumed_from = None
        while True:
            await pump.read(response, partial(self._hear, http, call, pump), partial(call.outbox.put, b""))
            if pump.is_stopped or pump.reader.last_id in (None, resumed_from):
                return
            resumed_from = pump.reader.last_id
            with suppress(Silence):
                await Mailbox().get(http.runner, pump.reader.retry_seconds)
            headers = http_calls.headers_for_stream(http) | {SESSION: "", "last-event-id": str(resumed_from)}
            response = await self._send(http, "GET", headers)

    async def _hear(self, http: HttpCall, call: Call | None, pump: Pump, event: Event) -> None:
        message = mcp.message_in(event.data) if event.name == "message" else None
        if message and (reply := self.link.hear(message, call)):
            headers = http_calls.headers_for_another(http) | {"content-type": "application/json"}
            headers["accept"] = f"application/json, {stored_form.EVENT_STREAM}"
            await (await self._send(http, "POST", headers, reply)).whole()
        elif event.name == "message":
            (call.outbox if call else self.link.unasked).put(event.data)
        if call and message and mcp.is_outcome(message):
            call.outbox.put(None)
            pump.is_stopped = True

    def _end_stream(self, http: HttpCall, call: Call, error: BaseException | None) -> None:
        self.fail(call, (error and http.failure(error)) or Break("reset", "end of the stream"))
        call.outbox.put(error)

    async def send_other(self, http: HttpCall) -> Relayed:
        response = await self._send(http, http.method, http_calls.headers_of(http), http.content)
        return Relayed.of(http, await response.whole())

    # The client's GET and DELETE.

    async def listen(self, http: HttpCall) -> Relayed:
        """In a replay, it stays open and silent, but for what the server once said between calls."""
        self._listener = http
        if self.link.is_live:
            response = await self._send(http, "GET", http_calls.headers_for_stream(http))
            if response.head.status != 200:
                self._listener = None
                return Relayed.of(http, await response.whole())
            self._listen_in_background(response)
        return Relayed(http, http_calls.STREAM, self.link.unasked, self._stop_listening)

    def _listen_in_background(self, response: Forwarded | None = None) -> None:
        http = self._listener
        if http is None or (self._listening and response is None):
            return
        assert http.runner
        pump = self._listening = Pump(http.runner)

        async def listen() -> None:
            stream = response or await self._send(http, "GET", http_calls.headers_for_stream(http))
            await pump.read(stream, partial(self._hear, http, None, pump), partial(self.link.unasked.put, b""))

        pump.start(listen, self.link.unasked.put)

    def _stop_listening(self) -> None:
        listening, self._listening, self._listener = self._listening, None, None
        if listening:
            listening.stop()

    async def delete(self, http: HttpCall) -> Relayed:
        self.link.close()
        try:
            if self._live_id and (self._has_begun_live or self.link.is_live or http.cassette is None):
                return await self.send_other(http)
            return Relayed.whole(http, Head(200, "OK", []))
        finally:
            sessions.by_id.pop(http.headers.get(SESSION, ""), None)
            self.link.unasked.put(None)


def _is_of_sse_transport(http: HttpCall) -> bool:
    """There, the URL names the session, and the client expects no answer to its POST."""
    return "session" in http.url.partition("?")[2].lower() and "application/json" not in http.headers.get("accept", "")


def _header(head: Head, wanted: str) -> str | None:
    return next((value for name, value in head.headers if name.lower() == wanted), None)


async def _outcome_of(response: Forwarded) -> Message | None:
    """A server need not end a stream once it has answered."""
    if not stored_form.is_event_stream(response.head):
        return mcp.message_in((await response.whole()).decompressed()[1])
    reader = EventReader()
    try:
        while piece := await response.read():
            for event in reader.feed(piece):
                if mcp.is_outcome(message := mcp.message_in(event.data)):
                    return message
        return None
    finally:
        await response.close()
