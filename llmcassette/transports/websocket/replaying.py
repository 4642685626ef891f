"""The layer that answers a WebSocket from a recording, frame by frame. It runs in the session, and does no I/O."""

from collections.abc import Callable, Sequence
from typing import NoReturn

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
        """`shown` takes out of a request what a message may not hold. `remedy` says how to record what is missing."""
        self.source, self.problems, self.shown, self.remedy = source, problems, shown, remedy
        self.open: list[_Conversation] = []

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        if not exchange.sent.url.startswith(("ws:", "wss:")) or exchange.has_left_recording:
            return following(exchange)
        self.source.check_files()  # a conversation holds on to positions
        form, positions = self._candidates(exchange)
        playlist = self.source.playlist
        with self.source.lock:
            unplayed = [at for at in positions if at not in playlist.played]
            in_line = unplayed[:1] or (positions[-1:] if playlist.rules.repeats else [])
            sockets = [at for at in positions if playlist.recordings[at].response.framing == "websocket"]
            if in_line and in_line[0] in sockets:
                return _Conversation(self, exchange, form, [*dict.fromkeys(in_line + sockets)]).start()
        return following(exchange)

    def _candidates(self, exchange: Exchange) -> tuple[Request, list[int]]:
        """The form of the handshake that has recordings, and those, played or not."""
        playlist, transforms = self.source.playlist, self.source.transforms
        for form in transforms.forms(exchange.request, exchange):
            meant = (at for at in playlist.candidates(form) if transforms.is_meant_for(form, playlist.recordings[at]))
            accepted = (at for at in meant if playlist.accepts(form, at))
            if positions := [at for at in accepted if not transforms.objection(form, playlist.recordings[at].request)]:
                return form, positions
        return exchange.request, []


class _Conversation:
    """Connections to one URL are told apart by what they send, so it follows each recording that still fits.

    The client hears one of them, and is moved to another when it sends what only that one has.
    """

    def __init__(self, layer: ReplayWebSockets, exchange: Exchange, handshake: Request, positions: list[int]) -> None:
        self._layer, self._source, self._exchange = layer, layer.source, exchange
        self._playlist, self._transforms = layer.source.playlist, layer.source.transforms
        self._matcher = FrameMatcher(self._playlist.matcher)
        self._fitting = [Cursor(at, self._playlist.recordings[at], handshake, self._matcher) for at in positions]
        self._cursor = self._fitting[0]
        # The position that this connection has used up, if it was free. Open connections may swap theirs.
        self._claim: int | None = None if positions[0] in self._playlist.played else positions[0]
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
                ahead = [cursor for cursor in self._fitting if len(cursor.released) > self._given]
                if not self._moves_to(ahead):
                    self._fail(miss_message.stalled(self._cursor.recording, self._expected()))
                return self._turn()
            self._history.append(frame)
            fitting = self._cursors_taking(frame)
            if self._cursor in fitting or self._moves_to(fitting):
                self._fitting = fitting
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
                self._moves_to([cursor for cursor in self._fitting if not cursor.owes_a_message])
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

    def _cursors_taking(self, frame: Payload) -> list[Cursor]:
        fitting: list[Cursor] = []
        for form in self._transforms.forms(as_request(frame, self._exchange.request.url), self._exchange):
            message = self._matcher.message(form)
            meant = (cursor for cursor in self._fitting if self._transforms.is_meant_for(form, cursor.recording))
            others = [cursor for cursor in meant if cursor not in fitting]
            fitting += [cursor for cursor in others if cursor.take(message, self._transforms.objection)]
            if self._cursor in fitting:
                break
        return fitting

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
        return message._replace(view=self._layer.shown(request).body)

    def _fail(self, why: str) -> NoReturn:
        is_too_late = self._source.may_record or self._has_spoken()
        remedy = "A WebSocket cannot go on live from here. To record it again, use the record mode 'all'."
        self._layer.problems.fail(f"{why}\n{remedy if is_too_late else self._layer.remedy}")
