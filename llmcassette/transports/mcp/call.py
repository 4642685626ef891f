"""One request of a client's, and its replay."""

import itertools
import re
from collections.abc import Callable, Mapping

from ... import json_text, limits
from ...core.exchange import Answer, Live, Replay, Turn, Unwatched
from ...errors import CassetteMiss
from ...messages import mcp
from ...messages.mcp import Message
from ...messages.recording import Payload, seconds_in
from . import stored_form
from .askers import Asker
from .mailbox import Mailbox
from .stored_form import SUBSCRIPTION
from .transcript import Transcript

_next_number = itertools.count(1).__next__


def new_id() -> str:
    """One that neither the client nor the server has used."""
    return f"llmcassette-{_next_number()}"


def on_the_wire(message: Message) -> bytes:
    return bytes(json_text.raw({"jsonrpc": "2.0"} | message))


def greeting(message: Message, own_id: str) -> bytes:
    """A client's message as we send it again. The client may have used its id anew since."""
    return on_the_wire(message | {"id": own_id} if "id" in message else message)


class Call:
    def __init__(self, message: Message, outbox: Mailbox, asker: Asker) -> None:
        """`outbox` takes what the client is to get for it."""
        self.message, self.outbox, self.asker = message, outbox, asker
        self.id, self.method = message["id"], message["method"]
        self.progress_token = mcp.meta_of(message.get("params")).get("progressToken")
        self.http_headers: Mapping[str, str] = {}
        self.answer: Answer | None = None  # None for a miss
        self.transcript: Transcript | None = None  # if it is live
        self.replaying: Replaying | None = None
        # What the client has replied in a replay that then had to go live. It is not asked the same again.
        self.replies: list[tuple[Message, Message]] = []

    @property
    def is_live(self) -> bool:
        return isinstance(self.answer, Live | Unwatched)

    @property
    def is_recorded(self) -> bool:
        return isinstance(self.answer, Live)

    @property
    def is_vetted(self) -> bool:
        return not isinstance(self.answer, Unwatched) or self.answer.is_vetted

    def known_reply(self, question: Message) -> Message | None:
        for position, (asked, reply) in enumerate(self.replies):
            if (asked["method"], mcp.stored_params(asked)) == (question["method"], mcp.stored_params(question)):
                del self.replies[position]
                return reply | {"id": question["id"]}
        return None


class Replaying:
    """Gives a client the recorded messages, with this run's ids."""

    def __init__(self, call: Call, replay: Replay, unasked: Mailbox, subscription: Callable[[], Call | None]) -> None:
        """`unasked` takes what is said outside any call. `subscription` gives the one that is to get events."""
        assert call.asker.cassette
        self._call, self._replay, self._unasked, self._subscription = call, replay, unasked, subscription
        self._session = call.asker.cassette.session
        self.has_own_stream = stored_form.is_event_stream(stored_form.head_of(replay.response))
        self.questions: dict[object, Message] = {}  # those that await a reply, by the ids that we gave them
        self._ids: dict[int, str] = {}  # for their stored numbers
        self._has_outcome = self._is_closed = False
        self.on_stall: Callable[[CassetteMiss], object] = lambda _: None

    @property
    def is_over(self) -> bool:
        return self._has_outcome and not self.questions

    def start(self) -> None:
        response = self._replay.response
        delays = [seconds_in([delay]) for delay in response.delays[1:]]
        self._play(self._replay.opening or Turn(response.payloads, tuple(delays), pause=0, breaks=True))

    def hear(self, reply: Message) -> Live | None:
        """Gives the session's answer if the call has to go live, since the recording holds another reply."""
        __tracebackhide__ = True
        question = self.questions.pop(reply["id"])
        self._call.replies.append((question, reply))
        if self._replay.opening is None:  # the recorded client never replied
            return None
        stored = {"id": question["id"]} | stored_form.without_envelope(reply)
        turn = self._session.converse(self._replay.number, Payload(json=json_text.raw(stored), direction="send"))
        if isinstance(turn, Live):
            return turn
        self._play(turn)
        return None

    def close(self) -> None:
        self._is_closed = True
        if self._replay.opening:
            self._session.finish(self._replay.number, None)

    def _play(self, turn: Turn) -> None:
        due = 0.0
        for frame, seconds in itertools.zip_longest(turn.frames, turn.delays[: len(turn.frames)], fillvalue=None):
            assert frame
            due += (seconds or 0) * (self._replay.time_scale or 0)
            self._say(frame.data, due)
        error = self._replay.response.error
        if error is None or not turn.breaks or self._has_outcome:
            return
        if error.kind == "cancelled":
            patience = next(map(int, re.findall(r"\d+", error.message)), limits.DRAIN_SECONDS)
            self._call.outbox.put(self._stall, due + patience + limits.STALL_SECONDS)
        else:
            self._call.outbox.put(None, due)

    def _say(self, message: Message, due: float) -> None:
        call = self._call
        outbox = call.outbox if self.has_own_stream and not self._has_outcome else self._unasked
        if message == stored_form.CLOSED:
            self._unasked.put(None, due)
        elif stored_form.is_end(message):
            self._has_outcome = True
            if SUBSCRIPTION in mcp.meta_of(message.get("result")):
                message["result"]["_meta"][SUBSCRIPTION] = call.id
            call.outbox.put(on_the_wire({"id": call.id} | message), due)
            if call.outbox is not self._unasked:
                call.outbox.put(None, due)
        elif mcp.is_request(message):
            own_id = self._ids[message["id"]] = new_id()
            self.questions[own_id] = message
            outbox.put(on_the_wire(message | {"id": own_id}), due)
        elif isinstance(message, dict) and "method" in message:
            self._notify(message, outbox, due)

    def _notify(self, message: Message, outbox: Mailbox, due: float) -> None:
        call, params = self._call, mcp.params_of(message)
        if message["method"] == "notifications/progress":
            if call.progress_token is None:
                return
            params["progressToken"] = call.progress_token
        elif message["method"] == "notifications/cancelled":
            params["requestId"] = self._ids.get(params.get("requestId", 0), call.id)
            self.questions.pop(params["requestId"], None)
        if SUBSCRIPTION in mcp.meta_of(params):
            listener = call if call.method == "subscriptions/listen" else self._subscription()
            if listener is None:
                return
            params["_meta"][SUBSCRIPTION], outbox = listener.id, listener.outbox
        outbox.put(on_the_wire(message), due)

    def _stall(self) -> None:
        __tracebackhide__ = True
        if self._is_closed:
            return
        try:
            self._session.fail(
                f"the MCP request {self._call.method} was given up while it was recorded, and so has no answer, but "
                "this time its client goes on waiting. To record it again, use the record mode 'all'."
            )
        except CassetteMiss as miss:
            self.on_stall(miss)
