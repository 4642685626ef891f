"""One client's connection to one server, as messages. It does no I/O: a wire brings them, and takes them away.

Each request belongs to the cassette that is open when it is made, so a link may outlast many.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ... import json_paths, json_text
from ...core.exchange import EarlierCall, Live, Received, Replay, Sent, Unwatched
from ...errors import CassetteMiss
from ...messages import mcp
from ...messages.mcp import Message
from ...messages.recording import Break
from ..cassette_view import OpenCassette
from . import stored_form
from .askers import Asker
from .call import Call, Replaying, on_the_wire
from .mailbox import Mailbox
from .transcript import Transcript

NAMES = "mcp-server-names"  # a header of ours, with the other names by which `live` may know the server
PLACE = "server-place"  # another, which stands for the paths that a command has lost
_LISTEN = "subscriptions/listen"
_SERVER_INFO = "io.modelcontextprotocol/serverInfo"
_SETTINGS = ("logging/setLevel", "resources/subscribe", "resources/unsubscribe")
NO_SUCH_METHOD = {"error": {"code": -32601, "message": "Method not found"}}


class Server(NamedTuple):
    url: str
    headers: Mapping[str, str]  # with lower-case names
    names: tuple[str, ...] = ()


class Link:
    def __init__(self) -> None:
        self.unasked = Mailbox()  # what the client is to get outside any call
        self.greetings: list[Message] = []  # a handshake and its settings, which the server has not had
        self.is_live = False  # whether the latest cassette has let a request through, since the latest handshake
        self._calls: dict[Call, None] = {}  # those that are under way, the oldest first
        self._latest: Transcript | None = None  # it takes what the server says between calls
        self._routine: dict[tuple[str, bytes], Received] = {}  # the answers that the client may have cached
        self._own_names: set[str] = set()  # the server's, from its handshake
        self._cassettes: set[OpenCassette] = set()

    # From the client.

    def ask(self, message: Message, outbox: Mailbox, asker: Asker, server: Callable[[OpenCassette], Server]) -> Call:
        """If the call `is_live`, the wire is to send the `greetings`, and then the message."""
        __tracebackhide__ = True
        call = Call(message, outbox, asker)
        if call.method in mcp.HANDSHAKES:
            self._start_afresh()
        try:
            call.answer = Unwatched()
            if cassette := asker.cassette:
                call.answer = cassette.session.answer(self._sent(call, cassette, server(cassette)))
        except CassetteMiss as miss:
            self.miss(call, miss)
            return call
        self._calls[call] = None
        asker.on_leaving = partial(self.cancel, call)
        if isinstance(call.answer, Replay):
            self._replay(call, call.answer)
        else:
            self._go_live(call)
        return call

    def _start_afresh(self) -> None:
        for probe in [call for call in self._calls if call.method == "server/discover"]:
            self.cancel(probe)
        self.greetings, self.is_live = [], False
        self._routine = {asked: answer for asked, answer in self._routine.items() if asked[0] == mcp.CONNECT}

    def note_connection(self, endpoint: str) -> None:
        """For the SSE transport, whose client was given this path to post to."""
        outcome = {"result": {"endpoint": endpoint}}
        self._routine[mcp.CONNECT, b"{}"] = stored_form.received_of(stored_form.PLAIN, [outcome])

    def _sent(self, call: Call, cassette: OpenCassette, server: Server) -> Sent:
        if cassette not in self._cassettes:
            self._cassettes.add(cassette)
            self.is_live = False
            cassette.on_detach.append(lambda _: self._leave(cassette))
        headers = {name: value for name, value in server.headers.items() if name not in ("accept", "content-length")}
        headers |= {"content-type": "application/json", NAMES: "\t".join([*server.names, *self._own_names])}
        url, params = mcp.url_for(server.url, call.method), json_text.dumps(mcp.stored_params(call.message))
        known = {} if call.method in mcp.ROUTINE else self._routine.copy()
        earlier = tuple(EarlierCall(method, content, received) for (method, content), received in known.items())
        return Sent("POST", url, headers, params, is_nested=call.asker.is_nested, earlier=earlier)

    def _replay(self, call: Call, replay: Replay) -> None:
        response = replay.response
        if not stored_form.holds_messages(response):  # the wire gives it to the client as it is
            return self._forget(call)
        if call.method in (*mcp.HANDSHAKES, *_SETTINGS):
            self.greetings.append(call.message)
        messages = [payload.data for payload in response.payloads]
        self._remember(call, messages, lambda: stored_form.received_of(stored_form.head_of(response), messages))
        call.replaying = Replaying(call, replay, self.unasked, self._subscription)
        call.replaying.on_stall = partial(self.miss, call)
        call.replaying.start()
        if call.replaying.is_over:
            self._forget(call)

    def _go_live(self, call: Call) -> None:
        cassette, self.is_live = call.asker.cassette, True
        if cassette and isinstance(call.answer, Live):
            call.transcript = Transcript(partial(cassette.session.finish, call.answer.number))
        else:
            call.transcript = Transcript()

    def tell(self, message: Message) -> Call | Message | None:
        """Takes a notification or a reply. Gives it back if the server is to get it, or a call that must go live."""
        __tracebackhide__ = True
        if mcp.is_outcome(message):
            return self._reply(message)
        if message.get("method") == "notifications/cancelled":
            for call in self._with_id(mcp.params_of(message).get("requestId")):
                self.cancel(call)
                return message if call.is_live else None
        elif message.get("method") == "notifications/initialized" and self.greetings:
            self.greetings.append(message)
        return None if self.greetings else message

    def _reply(self, reply: Message) -> Call | Message | None:
        __tracebackhide__ = True
        for call in list(self._calls):
            if call.replaying and reply.get("id") in call.replaying.questions:
                return self._reply_in_replay(call, call.replaying, reply)
        for transcript in [*(call.transcript for call in list(self._calls)), self._latest]:
            if transcript and reply.get("id") in transcript.open_questions:
                transcript.add_reply(reply)
                if transcript is self._latest:
                    transcript.store()
                return reply
        return None if str(reply.get("id")).startswith("llmcassette-") else reply

    def _reply_in_replay(self, call: Call, replaying: Replaying, reply: Message) -> Call | None:
        __tracebackhide__ = True
        try:
            live = replaying.hear(reply)
        except CassetteMiss as miss:
            self.miss(call, miss)
            return None
        if live:
            call.answer, call.replaying = live, None
            self._go_live(call)
            return call
        if replaying.is_over:
            self._forget(call)
        return None

    def cancel(self, call: Call) -> None:
        """The client waits no longer."""
        if call not in self._calls:
            return
        transcript = call.transcript
        if transcript and call.method == "server/discover":  # a client takes silence for an older server
            transcript.add_from_server(NO_SUCH_METHOD)
            self._end(call, transcript)
        elif transcript is None or (call.method == _LISTEN and transcript.messages):  # that is stored already
            self._forget(call)
        else:
            self.fail(call, transcript.cancelled())
        if transcript is None:
            self._end_response(call)

    # From the server.

    def hear(self, message: Message, call: Call | None = None) -> bytes | None:
        """`call` is the one on whose own stream it has come. If it gives a reply, the client is not to hear this."""
        if mcp.is_outcome(message):
            for ended in [call] if call else self._with_id(message.get("id")):
                if ended in self._calls and ended.transcript:
                    ended.transcript.add_from_server(message)
                    self._end(ended, ended.transcript)
            return None
        if "method" not in message or message["method"] == "ping":
            return None
        call = self._concerned(message, call)
        transcript = call.transcript if call else self._latest
        if transcript is None:
            return None
        transcript.add_from_server(message)
        if call is None:
            transcript.store()
        elif call.method == _LISTEN:  # it may never end
            self._keep(transcript)
        elif mcp.is_request(message) and (reply := call.known_reply(message)):
            transcript.add_reply(reply)
            return on_the_wire(reply)
        return None

    def _concerned(self, message: Message, stream: Call | None) -> Call | None:
        """The live call in whose recording a message belongs. A subscription's event goes with what has caused it."""
        live = [call for call in list(self._calls) if call.transcript]
        params = mcp.params_of(message)
        if message["method"] == "notifications/subscriptions/acknowledged":
            subscription = mcp.meta_of(params).get(stored_form.SUBSCRIPTION)
            return next((call for call in live if call.id == subscription), None)
        if stream in live and stream and stream.method != _LISTEN:
            return stream
        if message["method"] == "notifications/progress":
            return next((call for call in live if call.progress_token == params.get("progressToken")), None)
        # The wire does not say. A call that has an open question is waiting, and so is less likely to speak.
        waiting = {call: len(call.transcript.open_questions) for call in live if call.transcript}
        return min((call for call in live if call.method != _LISTEN), key=waiting.__getitem__, default=None)

    def fail(self, call: Call, why: Break | Received | None) -> None:
        """Ends a live call that has no outcome: with what has broken it, or with what has come in its place."""
        if call in self._calls and call.transcript:
            self._forget(call)
            is_stored = call.method == _LISTEN and call.transcript.messages
            received = call.transcript.broken(why) if isinstance(why, Break) else why
            call.transcript.close(None if is_stored else received)

    def lose_server(self, failure: Break) -> None:
        """The connection that all calls share has ended, and not by the client's doing."""
        live = [call for call in list(self._calls) if call.transcript]
        for call in live:
            self.fail(call, failure)
        if self._latest and all(call.method == _LISTEN for call in live):
            self._latest.add_from_server(stored_form.CLOSED)
            self._latest.store()

    # Ends.

    def miss(self, call: Call, miss: CassetteMiss) -> None:
        __tracebackhide__ = True
        self.fail(call, None)
        self._forget(call)
        call.answer = None
        self._end_response(call)
        call.asker.tell(miss)

    def _end_response(self, call: Call) -> None:
        """Not a JSON body that the mcp package is reading, which would report it as broken. It closes that itself."""
        is_body = call.replaying is not None and not call.replaying.has_own_stream
        if call.outbox is not self.unasked and not (is_body and call.asker.is_known):
            call.outbox.put(None)

    def close(self) -> None:
        for call in list(self._calls):
            self.cancel(call)
        self._set_latest(None)

    def _leave(self, cassette: OpenCassette) -> None:
        self._cassettes.discard(cassette)
        self.is_live = False
        for call in [call for call in list(self._calls) if call.asker.cassette is cassette]:
            with suppress(CassetteMiss):  # a pool's worker leaves a cassette only when that has long ended
                self.cancel(call)
        with suppress(CassetteMiss):
            self._set_latest(None)

    def _end(self, call: Call, transcript: Transcript) -> None:
        self._forget(call)
        self._remember(call, transcript.messages, transcript.received)
        self._keep(transcript)

    def _keep(self, transcript: Transcript) -> None:
        self._set_latest(transcript)
        transcript.store()

    def _set_latest(self, transcript: Transcript | None) -> None:
        before, self._latest = self._latest, transcript
        if before and before is not transcript:
            before.close()

    def _forget(self, call: Call) -> None:
        if self._calls.pop(call, call) is None and call.replaying:
            call.replaying.close()

    def _remember(self, call: Call, messages: list[Message], received: Callable[[], Received]) -> None:
        if call.method in mcp.ROUTINE and any(map(stored_form.is_end, messages)):
            self._routine[call.method, json_text.dumps(mcp.stored_params(call.message))] = received()
        for result in json_paths.values(messages, "*.result") if call.method in mcp.HANDSHAKES else ():
            info = json_paths.first(result, "serverInfo") or mcp.meta_of(result).get(_SERVER_INFO)
            self._own_names.update(json_paths.strings(info, "name"))

    def _with_id(self, request_id: object) -> list[Call]:
        return [call for call in list(self._calls) if call.id == request_id][:1]

    def _subscription(self) -> Call | None:
        return next((call for call in reversed(list(self._calls)) if call.method == _LISTEN), None)
