"""A place in one recorded conversation, which moves on as the client sends what was recorded. No I/O."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from ...matching.sent_frames import FrameMatcher, Message, as_request, continues, is_alike
from ...messages.recording import Payload, Recording, Request

Objection = Callable[[Request, Request], str | None]  # as in `Transform`


class Match(NamedTuple):
    """Something that the client has sent, and whose values may be other than the recorded ones."""

    form: Request
    recorded: Request
    start: int  # the first frame that comes after it


class Cursor:
    def __init__(self, position: int, recording: Recording, handshake: Request, matcher: FrameMatcher) -> None:
        """`position` is that of the recording in the playlist."""
        self.position, self.recording, self._matcher = position, recording, matcher
        self.frames = recording.response.payloads
        self.released: list[int] = []  # the server's frames that the client may have by now
        self.matches = [Match(handshake, recording.request, 0)]
        self.event_ids: dict[str, str] = {}  # the client's of this run, by those recorded
        self.objection: str | None = None  # why the last message, though equal, could not be taken
        self._at = 0  # the frames before it are done
        self._heard = 0  # bytes of the audio of the frame at `_at`
        self._last: Message | None = None
        frames, url = self.frames, recording.request.url
        self._message = lru_cache(2)(lambda at: matcher.message(as_request(frames[at], url)))
        self._release()

    @property
    def is_socket(self) -> bool:
        """False if the server refused the handshake."""
        return self.recording.response.framing == "websocket"

    @property
    def is_at_end(self) -> bool:
        return self._at == len(self.frames)

    @property
    def owes_a_message(self) -> bool:
        return any(self._message(at).audio != b"" for at in self._sent_from(self._at))

    def said(self) -> list[Payload]:
        return [self.frames[at] for at in self.released]

    def expected(self) -> Message | None:
        at = next(self._sent_from(self._at), None)
        if at is None:
            return None
        message = self._message(at)
        return replace(message, audio=message.audio[self._heard :]) if message.audio else message

    def pause(self) -> float:
        """For how long the client was silent here."""
        return self.frames[min(self._at, len(self.frames) - 1)].pause if self.frames else 0

    def answer_to(self, match: Match) -> list[int]:
        """The server's frames from there up to the next message that brings values of its own."""
        with_values = (at for at in self._sent_from(match.start) if self._matcher.has_values(self._message(at)))
        end = next(with_values, len(self.frames)) if self._matcher.masks_values else len(self.frames)
        return [at for at in range(match.start, end) if self.frames[at].direction != "send"]

    def take(self, sent: Message, objection: Objection) -> bool:
        """Moves past this message, if it is what comes next. Audio counts by its bytes, however it is cut up."""
        if self._is_idle(sent):
            return True
        rest, heard = sent.audio or b"", self._heard
        for at in self._sent_from(self._at):
            owed = self._message(at)
            sound = (owed.audio or b"")[heard:]
            if not is_alike(owed, sent) or sound[: len(rest)] != rest[: len(sound)]:
                return False
            if len(rest) <= len(sound):
                break
            rest, heard = rest[len(sound) :], 0
        else:
            return False
        if self._matcher.has_values(owed):
            self.objection = objection(sent.request, owed.request)
            if self.objection:
                return False
            self.matches.append(Match(sent.request, owed.request, at + 1))
        if isinstance(owed.event_id, str) and isinstance(sent.event_id, str):
            self.event_ids[owed.event_id] = sent.event_id
        self.released += [each for each in range(self._at, at) if self.frames[each].direction != "send"]
        self._at, self._heard = (at + 1, 0) if len(rest) == len(sound) else (at, heard + len(rest))
        self._last = sent
        self._release()
        return True

    def _sent_from(self, start: int) -> Iterator[int]:
        return (at for at in range(start, len(self.frames)) if self.frames[at].is_sent_message)

    def _release(self) -> None:
        """The server's frames, up to the next that the client owes."""
        while not self.is_at_end:
            frame = self.frames[self._at]
            if frame.direction != "send":
                self.released.append(self._at)
            elif not (frame.is_sent_message and self._is_idle(self._message(self._at))):
                return
            self._at += 1

    def _is_idle(self, message: Message) -> bool:
        """Audio that is empty or ignored adds nothing to the audio before it."""
        return message.audio == b"" and self._last is not None and continues(self._last, message)
