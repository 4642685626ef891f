"""A WebSocket's messages against a cassette, with no I/O: played back, or passed on and recorded."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from msgspec import Raw
from msgspec.structs import replace

from ... import json_paths, json_text, limits
from ...core.exchange import Head, LiveCall, Sent
from ...core.playlist import Playlist
from ...core.session import Session
from ...matching.sent_frames import FrameMatcher, Message, as_request, continues, is_alike, socket_of
from ...messages import model_output
from ...messages.call_kinds import kind_of
from ...messages.codecs import frames
from ...messages.recording import Break, Payload, Recording, Request, Response
from ...providers.base import CallKind
from . import miss_message

_open: WeakKeyDictionary[Session, list["Playback"]] = WeakKeyDictionary()
_lock = threading.RLock()


def is_recorded(session: Session, url: str, agent: str = "") -> bool:
    """Whether the cassette takes the WebSocket at this URL. `agent` names its client."""
    if session.mode == "off" or not session.takes_websockets or session.options.ignores_url(url):
        return False
    handshake = Request("GET", url, headers={"user-agent": agent})
    return session.options.record_websockets or kind_of(handshake) is CallKind.MODEL_SOCKET


class Diverged(Exception):
    """The client has left the recording, early enough to go on with the server."""


class _Cursor:
    """A place in one recording."""

    def __init__(self, position: int, recording: Recording, matcher: FrameMatcher) -> None:
        self.position, self.recording, self._matcher = position, recording, matcher
        self.frames = recording.response.payloads
        self.at = 0  # the frames before it are done
        self.released: list[Payload] = []
        self._heard = 0  # bytes of the audio of the frame at `at`
        self._message = lru_cache(2)(self._parsed)
        self._last: Message | None = None
        self._event_ids: dict[str, str] = {}  # the client's of this run, by those recorded
        self._release()

    def _parsed(self, at: int) -> Message:
        return self._matcher.message(as_request(self.frames[at], self.recording.request.url))

    def _next_sends(self) -> Iterator[int]:
        return (at for at in range(self.at, len(self.frames)) if self.frames[at].is_sent_message)

    def expected(self) -> Message | None:
        at = next(self._next_sends(), None)
        message = None if at is None else self._message(at)
        return message._replace(audio=message.audio[self._heard :]) if message and message.audio else message

    def pause(self) -> float:
        """For how long the client was silent here."""
        return self.frames[min(self.at, len(self.frames) - 1)].pause if self.frames else 0

    def _release(self) -> None:
        """The server's frames, up to the next that the client owes."""
        while self.at < len(self.frames):
            frame = self.frames[self.at]
            if frame.direction != "send":
                self.released.append(self._with_event_ids(frame))
            elif not (frame.is_sent_message and self._is_idle(self._message(self.at))):
                return
            self.at += 1

    def _is_idle(self, message: Message) -> bool:
        """Audio that is empty or ignored adds nothing to the audio before it."""
        return message.audio == b"" and self._last is not None and continues(self._last, message)

    def _with_event_ids(self, frame: Payload) -> Payload:
        may_quote = self._event_ids and any(sign in bytes(frame.json) for sign in (b'"error"', b'_event_id"'))
        return _renamed(frame, self._event_ids) if may_quote else frame

    def take(self, sent: Message) -> bool:
        """Moves past this message, if it is what comes next."""
        if self._is_idle(sent):
            return True
        rest, heard = sent.audio or b"", self._heard
        for at in self._next_sends():
            owed = self._message(at)
            sound = (owed.audio or b"")[heard:]
            if not is_alike(owed, sent) or sound[: len(rest)] != rest[: len(sound)]:
                return False
            if len(rest) <= len(sound):
                break
            rest, heard = rest[len(sound) :], 0
        else:
            return False
        if isinstance(owed.event_id, str) and isinstance(sent.event_id, str):
            self._event_ids[owed.event_id] = sent.event_id
        self.released += [self._with_event_ids(each) for each in self.frames[self.at : at] if each.direction != "send"]
        self.at, self._heard = (at + 1, 0) if len(rest) == len(sound) else (at, heard + len(rest))
        self._last = sent
        self._release()
        return True


class Playback:
    """Connections to one URL are told apart by what they send, so it follows each recording that still fits."""

    def __init__(self, session: Session, sent: Sent, playlist: Playlist, positions: Sequence[int]) -> None:
        self._session, self._sent, self._playlist = session, sent, playlist
        self._matcher = FrameMatcher(playlist.matcher)
        self._cursors = [_Cursor(at, playlist.recordings[at], self._matcher) for at in positions]
        self._cursor = self._cursors[0]
        self._claim: int | None = None if positions[0] in playlist.played else positions[0]
        self._given = 0  # of the released frames
        self.history: list[Payload] = []
        self.to_client: deque[Payload] = deque()
        self.to_server: deque[Payload] = deque()
        playlist.played.add(positions[0])
        session.replayed.append(self._cursor.recording)
        session.note_call(sent, self)
        _open.setdefault(session, []).append(self)
        if session.verification and self._cursor.recording.llm_endpoint:
            session.verification.note(self._cursor.recording, "unchecked", "a WebSocket is not verified")
        self._give()

    @classmethod
    def of(cls, session: Session, sent: Sent) -> "Playback | None":
        """None unless a recorded connection is next in line for this handshake."""
        with _lock:
            playlist, positions = session.candidates(sent)
            unplayed = [at for at in positions if at not in playlist.played]
            first = unplayed[:1] or (positions[-1:] if session.repeats else [])
            sockets = [at for at in positions if playlist.recordings[at].response.framing == "websocket"]
            if not first or first[0] not in sockets:
                return None
            return cls(session, sent, playlist, [*dict.fromkeys(first + sockets)])

    @property
    def response(self) -> Response:
        """With the frames so far."""
        return replace(self._cursor.recording.response, payloads=tuple(self.history))

    @property
    def subprotocol(self) -> str:
        return "".join(self._cursor.recording.response.headers.get("sec-websocket-protocol", ())[:1])

    @property
    def has_broken(self) -> bool:
        error = self._cursor.recording.response.error
        return error is not None and self._cursor.at == len(self._cursor.frames)

    @property
    def patience(self) -> float:
        return limits.STALL_SECONDS + self._cursor.pause()

    def _give(self) -> None:
        new = self._cursor.released[self._given :]
        self._given += len(new)
        self.to_client += new
        self.history += new

    def from_client(self, frame: Payload) -> None:
        if frame.event == "close":
            return
        self.history.append(frame)
        request = as_request(frame, self._sent.url)
        message = self._matcher.message(request)
        fitting = [cursor for cursor in self._cursors if cursor.take(message)]
        if self._cursor not in fitting:
            for form, _ in self._session.recorder.secrets.stored_forms(request, self._sent.url, self._sent.headers):
                message = self._matcher.message(form)
                fitting += [cursor for cursor in self._cursors if cursor not in fitting and cursor.take(message)]
                if fitting:
                    break
        if self._cursor not in fitting and not self._changes_to(fitting):
            self._miss(frame, fitting)
        self._cursors = fitting
        self._give()

    def _changes_to(self, others: Sequence[_Cursor]) -> bool:
        """To the first that is free, and starts with what the client has been given."""
        given = [each for each in self.history if each.direction != "send"]
        for cursor in others:
            start = [each for each in cursor.frames if each.direction != "send"][: len(given)]
            is_same = [*map(_kind, start)] == [*map(_kind, given)] and self._said(start) == self._said(given)
            if is_same and self._claims(cursor):
                self._count(cursor)
                return True
        return False

    def _said(self, given: Sequence[Payload]) -> Any:
        """What the client has been told, past the ids and settings that every connection starts with."""
        if (endpoint := self._cursor.recording.request.address.endpoint) and (socket := endpoint.socket):
            documents = [each.data for each in given if each.json]
            sounds = [parent[key] for each in documents for parent, key in socket.audio(each)]
            return model_output.preview(endpoint, documents) + "".join(sounds)
        return [each.data for each in given]

    def _claims(self, cursor: _Cursor) -> bool:
        """Takes this recording in exchange for ours, unless a connection that has ended has used it up."""
        with _lock:
            played, wanted = self._playlist.played, cursor.position
            holders = (each for each in _open[self._session] if each._playlist is self._playlist)
            if holder := next((each for each in holders if each._claim == wanted), None):
                holder._claim = self._claim
            elif wanted in played:
                return self._session.repeats
            elif self._claim is not None:
                played.discard(self._claim)
            played.add(wanted)
            self._claim = wanted
            return True

    def _count(self, cursor: _Cursor | None) -> None:
        """As the one that is replayed, in place of the present one."""
        replayed = self._session.replayed
        with _lock:
            for at in [at for at, each in enumerate(replayed) if each is self._cursor.recording][-1:]:
                replayed[at : at + 1] = [cursor.recording] if cursor else []
        self._cursor = cursor or self._cursor

    def _miss(self, frame: Payload, fitting: Sequence[_Cursor]) -> NoReturn:
        session, cursor = self._session, self._cursor
        if session.may_record and not self._said(cursor.released):
            with _lock:
                _open[session].remove(self)
                self._playlist.played -= {self._claim}
                self._count(None)
            raise Diverged
        secrets, url = session.recorder.secrets, self._sent.url
        request = secrets.request(as_request(frame, url), secrets.credentials(url, self._sent.headers))
        sent = self._matcher.message(secrets.shown(request))
        number = sum(each.is_sent_message for each in self.history)
        self._fail(miss_message.changed(cursor.recording, number, self._expected(), sent, is_used_up=bool(fitting)))

    def _expected(self) -> Message | None:
        """As a message may show it."""
        if (message := self._cursor.expected()) is None:
            return None
        request = as_request(Payload(json=json_text.raw(message.view)), self._sent.url)
        return message._replace(view=self._session.recorder.secrets.shown(request).body)

    def stalled(self) -> None:
        if not self._changes_to([cursor for cursor in self._cursors if len(cursor.released) > self._given]):
            self._fail(miss_message.stalled(self._cursor.recording, self._expected()))
        self._give()

    def _fail(self, why: str) -> NoReturn:
        remedy = "A WebSocket cannot go on live from here. To record it again, use the record mode 'all'."
        is_too_late = self._said(self._cursor.released) and not self._session.advice
        self._session.fail(f"{why}\n{remedy if is_too_late or self._session.may_record else self._session.remedy()}")

    def end(self, error: Break | None) -> None:
        with _lock:
            if self in _open[self._session]:
                _open[self._session].remove(self)
                self._session.recorder.played.add(self._cursor.position)


def _kind(frame: Payload) -> Any:
    data = frame.data
    return (json_paths.first(data, "type") or sorted(data)) if isinstance(data, dict) else None


def _changed_ids(old: Any, new: Any) -> Iterator[tuple[str, str]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() & new.keys():
            if key.lower().endswith("id") and isinstance(old[key], str) and isinstance(new[key], str):
                yield from [(old[key], new[key])] if old[key] != new[key] else []
            yield from _changed_ids(old[key], new[key])
    elif isinstance(old, list) and isinstance(new, list):
        for pair in zip(old, new, strict=False):
            yield from _changed_ids(*pair)


def _renamed(frame: Payload, ids: dict[str, str]) -> Payload:
    if not ids or not frame.json:
        return frame
    text = bytes(frame.json)
    for old, new in ids.items():
        text = text.replace(json_text.dumps(old), json_text.dumps(new))
    return replace(frame, json=Raw(text))


class Take:
    """A live connection. `history` is what the client has sent and been given before it was made."""

    has_broken = False
    patience = limits.CATCH_UP_SECONDS

    def __init__(self, session: Session, call: LiveCall, head: Head, history: Sequence[Payload] = ()) -> None:
        self._session, self._call, self._head = session, call, head
        self._frames: list[Payload] = []
        self._behind, self._latest = deque(history), time.monotonic()
        self.to_client: deque[Payload] = deque()
        self.to_server: deque[Payload] = deque()
        self._live_ids: dict[str, str] = {}  # by those that the client has had from the recording
        self._catch_up()

    def _catch_up(self) -> None:
        while self._behind and self._behind[0].direction == "send":
            frame, now = _renamed(self._behind.popleft(), self._live_ids), time.monotonic()
            self.to_server.append(frame)
            pause = round(now - self._latest)
            self._frames.append(replace(frame, pause=pause) if pause > 1 else frame)
            self._latest = now

    def from_client(self, frame: Payload) -> None:
        if frame.event == "close":
            self.stalled()
        self._behind.append(frame)
        self._catch_up()

    def from_server(self, frame: Payload) -> None:
        # A greeting answers nothing, though a quick client sends before it arrives.
        socket = socket_of(self._call.request)
        is_greeting = socket and socket.greeting and _kind(frame) == socket.greeting
        is_first = is_greeting and all(each.direction == "send" for each in self._frames)
        self._frames.insert(0 if is_first else len(self._frames), frame)
        self._latest = time.monotonic()
        if self._behind and _kind(self._behind[0]) == _kind(frame):
            self._live_ids.update(_changed_ids(self._behind.popleft().data, frame.data))  # the client has had its like
            self._catch_up()
        else:
            self.to_client.append(_renamed(frame, {new: old for old, new in self._live_ids.items()}))

    def stalled(self) -> None:
        """Stops waiting for the server to say again what the recording said."""
        self._behind = deque(each for each in self._behind if each.direction == "send")
        self._catch_up()

    def end(self, error: Break | None) -> None:
        if self._frames and not error and (pause := round(time.monotonic() - self._latest)) > 1:
            last = self._frames[-1]
            self._frames[-1] = last if last.event == "close" else replace(last, pause=max(pause, last.pause))
        headers = [each for each in self._head.headers if each[0].lower() != "content-type"]
        head = self._head._replace(headers=[*headers, ("content-type", frames.MEDIA_TYPE)])
        self._session.finish(self._call, head, b"".join(frames.encode(Response(101, tuple(self._frames)))), error)
