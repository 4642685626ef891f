"""The layer that answers a WebSocket from a recording, frame by frame. It runs in the session, and does no I/O."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, filterfalse
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from ... import json_text
from ...core.cassette_source import CassetteSource
from ...core.exchange import Answer, Exchange, Replay, Turn
from ...core.interfaces import Following, Layer
from ...core.problems import Problems
from ...matching.sent_frames import FrameMatcher, Message, as_request, socket_of
from ...messages import model_output
from ...messages.recording import Payload, Request, Response, seconds_in
from . import miss_message
from .cursor import Cursor
from .frame_ids import kind_of, with_ids


class ReplayWebSockets(Layer):
    """A handshake that is live, or that the server refused, is left to the source, as any other request is."""

    def __init__(
        self, source: CassetteSource, problems: Problems, shown: Callable[[Request], Request], remedy: str
    ) -> None:
        self.source, self.problems, self.shown, self.remedy = source, problems, shown, remedy
        self.open: list[_Conversation] = []

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        if exchange.has_left_recording:
            return following(exchange)
        self.source.check_files()  # a conversation holds on to positions
        for form in self.source.transforms.forms(exchange.request, exchange):
            positions = self.source.playlist.accepted_candidates(form)
            if any(self._answering(form, positions)):
                return self._conversation(exchange, form, positions) or following(exchange)
        return following(exchange)

    def _conversation(self, exchange: Exchange, handshake: Request, positions: list[int]) -> Replay | None:
        playlist = self.source.playlist
        with self.source.lock:
            unplayed = filterfalse(playlist.played.__contains__, positions)
            repeats = reversed(positions if playlist.rules.repeats else ())
            first = next(self._answering(handshake, chain(unplayed, repeats)), None)
            if first is None or not first.is_socket:
                return None
            others = self._answering(handshake, (at for at in positions if at != first.position))
            return _Conversation(self, exchange, first, (each for each in others if each.is_socket)).start()

    def _answering(self, handshake: Request, positions: Iterable[int]) -> Iterator[Cursor]:
        """At the start of each of these recordings that may answer the handshake, played or not."""
        playlist, transforms = self.source.playlist, self.source.transforms
        matcher = FrameMatcher(playlist.matcher)
        return (
            Cursor(at, recording, handshake, matcher)
            for at in positions
            if transforms.is_meant_for(handshake, recording := playlist.recordings[at])
            and not transforms.objection(handshake, recording.request)
        )


class _Form(NamedTuple):
    """One of the ways in which a recording may hold a frame that the client has sent."""

    request: Request
    message: Message


class _Conversation:
    """Connections to one URL are told apart by what they send, so any recording that still fits may be the right one.

    The client hears one of them, and is moved to another when it sends what only that one has. The others are not
    looked at until then.
    """

    def __init__(self, layer: ReplayWebSockets, exchange: Exchange, cursor: Cursor, others: Iterable[Cursor]) -> None:
        self._layer, self._source, self._exchange = layer, layer.source, exchange
        self._playlist, self._transforms = layer.source.playlist, layer.source.transforms
        self._matcher = FrameMatcher(self._playlist.matcher)
        self._cursor, self._others = cursor, others
        self._news_for_others: list[list[_Form]] = []  # the frames that only the cursor has taken so far
        # The position that this connection has used up, if it was free. Open connections may swap theirs.
        self._claim: int | None = None if cursor.position in self._playlist.played else cursor.position
        self._for_client: dict[int, Payload] = {}  # the cursor's frames with this run's values, as far as is known
        self._translated = 0  # of the cursor's matches
        self._given = 0  # of its released frames
        self._history: list[Payload] = []

    def start(self) -> Replay:
        self._exchange.conversation = self
        self._playlist.played.add(self._cursor.position)
        self._source.replayed[self._exchange.number] = self._cursor.recording
        self._layer.open.append(self)
        handshake = replace(self._cursor.recording.response, payloads=(), error=None)
        return Replay(self._exchange.number, handshake, opening=self._turn())

    @property
    def response(self) -> Response:
        return replace(self._cursor.recording.response, payloads=tuple(self._history))

    def hear(self, frame: Payload | None) -> Turn | None:
        with self._source.lock:
            if frame is None:
                ahead = [cursor for cursor in self._fitting_others() if len(cursor.released) > self._given]
                if not self._moves_to(ahead):
                    self._fail(miss_message.stalled(self._cursor.recording, self._expected()))
                return self._turn()
            self._history.append(frame)
            forms = []
            for request in self._transforms.forms(as_request(frame, self._exchange.request.url), self._exchange):
                forms.append(_Form(request, self._matcher.message(request)))
                if self._takes(self._cursor, forms[-1]):
                    self._news_for_others.append(forms)
                    return self._turn()
            fitting = self._those_taking(self._fitting_others(), forms)
            if self._moves_to(fitting):
                self._others = [cursor for cursor in fitting if cursor is not self._cursor]
                return self._turn()
            if not self._source.may_record or self._has_spoken():
                self._fail(self._difference(frame, is_used_up=bool(fitting)))
            self._leave()
            return None

    def end(self) -> None:
        with self._source.lock:
            if self not in self._layer.open:
                return
            if self._cursor.owes_a_message:  # then it may be a shorter conversation that has been played
                self._moves_to([cursor for cursor in self._fitting_others() if not cursor.owes_a_message])
            self._layer.open.remove(self)
            position = self._cursor.position
            if not self._cursor.owes_a_message:
                self._source.partly_played.discard(position)
            elif position not in self._source.used:
                self._source.partly_played.add(position)
            self._source.used.add(position)

    def _leave(self) -> None:
        """The model has said nothing yet, so a server can take over, and the recording stays unplayed."""
        self._layer.open.remove(self)
        self._playlist.played -= {self._claim}
        self._source.replayed.pop(self._exchange.number, None)

    def _takes(self, cursor: Cursor, form: _Form) -> bool:
        is_meant = self._transforms.is_meant_for(form.request, cursor.recording)
        return is_meant and cursor.take(form.message, self._transforms.objection)

    def _those_taking(self, cursors: Sequence[Cursor], forms: Sequence[_Form]) -> list[Cursor]:
        """Those that have the likeliest form come first."""
        taking: dict[Cursor, None] = {}
        for form in forms:
            taking |= dict.fromkeys(each for each in cursors if each not in taking and self._takes(each, form))
        return [*taking]

    def _fitting_others(self) -> list[Cursor]:
        others = [*self._others]
        for forms in self._news_for_others:
            others = self._those_taking(others, forms)
        self._others, self._news_for_others = others, []
        return others

    def _turn(self) -> Turn:
        cursor, recorded = self._cursor, self._cursor.recording.response
        for match in cursor.matches[self._translated :]:
            positions = cursor.answer_to(match)
            part = replace(recorded, payloads=tuple(cursor.frames[at] for at in positions))
            answer = replace(cursor.recording, request=match.recorded, response=part)
            translated = self._transforms.replayed(answer, match.form, self._exchange).response.payloads
            self._for_client.update(zip(positions, translated, strict=True))
        due = cursor.released[self._given :]
        self._translated, self._given = len(cursor.matches), len(cursor.released)
        frames = tuple(self._with_event_ids(self._for_client[at]) for at in due)
        self._history += frames
        delays = tuple(seconds_in(recorded.delays[at + 1 : at + 2]) for at in due)  # the first is the handshake's
        return Turn(frames, delays, cursor.pause(), breaks=recorded.error is not None and cursor.is_at_end)

    def _with_event_ids(self, frame: Payload) -> Payload:
        may_quote = any(sign in bytes(frame.json) for sign in (b'"error"', b'_event_id"'))
        return with_ids(frame, self._cursor.event_ids) if may_quote else frame

    # Moving to another recording.

    def _moves_to(self, others: Sequence[Cursor]) -> bool:
        """To the first that is free, and starts with what the client has been given."""
        given = self._cursor.said()[: self._given]
        for cursor in others:
            start = [frame for frame in cursor.frames if frame.direction != "send"][: len(given)]
            is_same = [*map(kind_of, start)] == [*map(kind_of, given)] and self._gist(start) == self._gist(given)
            is_ruled_out = any(self._transforms.objection(match.form, match.recorded) for match in cursor.matches)
            if is_same and not is_ruled_out and self._claims(cursor.position):
                self._others = [each for each in (self._cursor, *self._others) if each is not cursor]
                self._cursor, self._for_client, self._translated = cursor, {}, 0
                self._source.replayed[self._exchange.number] = cursor.recording
                return True
        return False

    def _claims(self, position: int) -> bool:
        """Takes this recording in exchange for ours, unless a connection that has ended has used it up."""
        played = self._playlist.played
        holders = (each for each in self._layer.open if each._playlist.played is played and each._claim == position)
        if holder := next(holders, None):
            holder._claim = self._claim
        elif position in played:
            return self._playlist.rules.repeats
        elif self._claim is not None:
            played.discard(self._claim)
        played.add(position)
        self._claim = position
        return True

    def _gist(self, frames: Sequence[Payload]) -> object:
        """What these tell the client, past the ids and settings that every connection starts with."""
        request = self._cursor.recording.request
        socket, endpoint = socket_of(request), request.address.endpoint
        if socket is None or endpoint is None:
            return [frame.data for frame in frames]
        documents = [frame.data for frame in frames if frame.json]
        sounds = [parent[key] for document in documents for parent, key in socket.audio(document)]
        return model_output.preview(endpoint, documents) + "".join(sounds)

    def _has_spoken(self) -> bool:
        return bool(self._gist(self._cursor.said()))

    # Misses.

    def _difference(self, frame: Payload, *, is_used_up: bool) -> str:
        number = sum(each.is_sent_message for each in self._history)
        if self._cursor.objection:
            return miss_message.ruled_out(self._cursor.recording, number, self._cursor.objection)
        sent = self._matcher.message(self._layer.shown(as_request(frame, self._exchange.request.url)))
        return miss_message.changed(self._cursor.recording, number, self._expected(), sent, is_used_up=is_used_up)

    def _expected(self) -> Message | None:
        """As a miss may show it."""
        message = self._cursor.expected()
        if message is None:
            return None
        request = as_request(Payload(json=json_text.raw(message.view)), self._exchange.request.url)
        return replace(message, view=self._layer.shown(request).body)

    def _fail(self, why: str) -> NoReturn:
        is_too_late = self._source.may_record or self._has_spoken()
        remedy = "A WebSocket cannot go on live from here. To record it again, use the record mode 'all'."
        self._layer.problems.fail(f"{why}\n{remedy if is_too_late else self._layer.remedy}")
