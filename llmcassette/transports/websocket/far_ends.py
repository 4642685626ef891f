"""What a client's frames go to: a recording in the session, or a server. The relay does the I/O for both."""

import time
from collections import deque
from collections.abc import Sequence

from msgspec.structs import replace

from ... import limits
from ...core.exchange import Head, Live, Read, Received, Replay, Turn, Waits
from ...core.session import Answering
from ...messages.codecs import frames
from ...messages.recording import Break, Payload, Response
from ...messages.url import Address
from ..clock import clock
from .frame_ids import changed_ids, kind_of, with_ids


class RecordedEnd:
    """Asks the session for each turn, and hands its frames on at their pace."""

    def __init__(self, session: Answering, replay: Replay) -> None:
        assert replay.opening
        self._session, self._number, self._time_scale = session, replay.number, replay.time_scale or 0.0
        self.history: list[Payload] = []  # of both sides, for a server that is to take over
        self._coming: deque[tuple[float, Payload]] = deque()  # each with the time at which it is due
        self._queue(replay.opening)

    def _queue(self, turn: Turn) -> None:
        self._turn = turn
        self.history += turn.frames
        due = self._coming[-1][0] if self._coming else clock()
        for frame, delay in zip(turn.frames, turn.delays, strict=True):
            due += delay * self._time_scale
            self._coming.append((due, frame))

    def for_client(self, *, at_once: bool = False) -> list[Payload]:
        ready = []
        while self._coming and (at_once or self._coming[0][0] <= clock()):
            ready.append(self._coming.popleft()[1])
        return ready

    @property
    def seconds_to_next(self) -> float | None:
        return max(0.0, self._coming[0][0] - clock()) if self._coming else None

    @property
    def has_broken(self) -> bool:
        return self._turn.breaks and not self._coming

    @property
    def patience(self) -> float:
        """For how long the client may wait for a frame."""
        return limits.STALL_SECONDS + self._turn.pause

    def from_client(self, frame: Payload) -> Live | None:
        """Gives the live call with which the conversation goes on, if this frame leaves the recording."""
        if frame.event == "close":
            return None
        self.history.append(frame)
        answer = self._session.converse(self._number, frame)
        if isinstance(answer, Live):
            return answer
        self._queue(answer)
        return None

    def stalled(self) -> None:
        answer = self._session.converse(self._number, None)
        assert isinstance(answer, Turn)
        self._queue(answer)

    def end(self, error: Break | None) -> None:
        self._session.finish(self._number, None)


class LiveEnd:
    """Passes frames on in both directions, and notes them."""

    has_broken = False
    seconds_to_next = None
    patience = limits.CATCH_UP_SECONDS

    def __init__(
        self, session: Answering, live: Live, address: Address, handshake: Received, history: Sequence[Payload] = ()
    ) -> None:
        """`history` is what the client has sent to a recording, and been given by it. The server is to catch up."""
        self._session, self._number, self._handshake = session, live.number, handshake
        socket = address.endpoint.socket if address.endpoint else None
        self._greeting = socket.greeting if socket else ""
        self._noted: list[tuple[Payload, float]] = []  # each frame, with the seconds for which the client awaited it
        self._behind = deque(history)
        self._last_frame = self._last_sent = time.monotonic()
        self._to_client: list[Payload] = []
        self._to_server: list[Payload] = []
        self._live_ids: dict[str, str] = {}  # by those that the client has had from the recording
        self._catch_up()

    def for_client(self, *, at_once: bool = False) -> list[Payload]:
        ready, self._to_client = self._to_client, []
        return ready

    def for_server(self) -> list[Payload]:
        ready, self._to_server = self._to_server, []
        return ready

    def from_client(self, frame: Payload) -> None:
        if frame.event == "close":
            self.stalled()
        self._behind.append(frame)
        self._catch_up()

    def from_server(self, frame: Payload) -> None:
        # A greeting answers nothing, though a quick client sends before it arrives.
        is_greeting = self._greeting and kind_of(frame) == self._greeting
        is_first = is_greeting and all(each.direction == "send" for each, _ in self._noted)
        now = time.monotonic()
        self._noted.insert(0 if is_first else len(self._noted), (frame, now - self._last_frame))
        self._last_frame = now
        if self._behind and kind_of(self._behind[0]) == kind_of(frame):  # the client has had its like
            self._live_ids.update(changed_ids(self._behind.popleft().data, frame.data))
            self._catch_up()
        else:
            self._to_client.append(with_ids(frame, {new: old for old, new in self._live_ids.items()}))

    def stalled(self) -> None:
        """Stops waiting for the server to say again what the recording said."""
        self._behind = deque(frame for frame in self._behind if frame.direction == "send")
        self._catch_up()

    def _catch_up(self) -> None:
        while self._behind and self._behind[0].direction == "send":
            frame = with_ids(self._behind.popleft(), self._live_ids)
            self._to_server.append(frame)
            self._noted.append((self._with_pause(frame), 0.0))
            self._last_frame = self._last_sent = time.monotonic()

    def _with_pause(self, frame: Payload) -> Payload:
        """The time since the client's last frame, since a client may well be on a timer while the server talks."""
        pause = round(time.monotonic() - self._last_sent)
        return replace(frame, pause=max(pause, frame.pause)) if pause > 1 else frame

    def end(self, error: Break | None) -> None:
        if self._noted and not error and self._noted[-1][0].event != "close":
            frame, seconds = self._noted.pop()
            self._noted.append((self._with_pause(frame), seconds))
        status, reason, headers = self._handshake.head
        headers = [(name, value) for name, value in headers if name.lower() != "content-type"]
        head = Head(status, reason, [*headers, ("content-type", frames.MEDIA_TYPE)])
        lines = frames.encode(Response(status, tuple(frame for frame, _ in self._noted)))
        content, waits = bytearray(), self._handshake.waits or Waits()
        for line, (_, seconds) in zip(lines, self._noted, strict=True):
            content += line
            waits.reads.append(Read(len(content), seconds))
        self._session.finish(self._number, Received(head, bytes(content), error, waits))
