"""One request and what becomes of it, in any protocol."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import NamedTuple, Protocol

from msgspec import Struct, field
from msgspec.structs import replace

from ..errors import CassetteError
from ..messages import capture
from ..messages.recording import NO_REPLY, Break, Headers, Payload, Recording, Request, Response
from ..messages.render import HeaderList
from ..messages.shared_json import SharedJson


class CallerInput(Struct, frozen=True):
    """How the caller put a request to its library, before the library encoded it."""

    header_names: Collection[str] = ()  # in the caller's own case
    is_structured: bool = False  # the body was a value, which the library has encoded as JSON or as a form
    library: str = ""  # where vcrpy's stubs have habits for it: "httpx" or "aiohttp"
    takes_mcp: bool = False  # a GET whose stream of events, if it is MCP, can be answered one request at a time
    traits: frozenset[str] = frozenset()  # digests of the objects that a function was called on
    caller: str = ""  # with those: equal for calls that are sure to keep their order


class EarlierCall(NamedTuple):
    """What the same server has told the same client before, which a client that starts afresh would ask again."""

    method: str
    content: bytes
    received: Received


class Sent(Struct, frozen=True):
    """A request as the client sent it."""

    method: str
    url: str
    headers: Mapping[str, str]  # it answers to lower-case names
    content: bytes
    caller_input: CallerInput = CallerInput()
    is_nested: bool = False  # within a call that is being recorded, whose replay will not make this one
    earlier: tuple[EarlierCall, ...] = ()

    def parsed(self) -> Request:
        return capture.capture_request(self.method, self.url, self.headers, self.content)


class Head(NamedTuple):
    status: int
    reason: str | None
    headers: HeaderList


class Read(Struct, frozen=True):
    size: int  # of the body so far
    seconds: float


class Waits(Struct):
    """How long a client waited for the server. What the caller spent between its reads is not among this."""

    for_head: float = 0.0
    reads: list[Read] = field(default_factory=list)
    read_timeout: float | None = None


class Received(Struct, frozen=True):
    """A response as the server sent it."""

    head: Head
    content: bytes
    error: Break | None = None
    waits: Waits | None = None
    may_grow: bool = False  # `Session.finish` is then called again: with a longer one in its place, or with None

    @classmethod
    def nothing(cls, error: Break) -> Received:
        """For a call that the network has ended before any response."""
        return cls(Head(NO_REPLY, None, []), b"", error)

    def decompressed(self) -> tuple[Headers, bytes]:
        """The headers and the body. A body that we cannot decompress keeps its `content-encoding`."""
        headers = capture.grouped(self.head.headers)
        with suppress(CassetteError):
            return capture.plain_body(headers, self.content, partial=self.error is not None)
        return headers, self.content

    def parsed(self, request: Request) -> Response:
        return capture.capture_response(request, self.head.status, self.head.reason, *self.decompressed(), self.error)


class Turn(Struct, frozen=True):
    """What a recorded server says before it is the client's turn again."""

    frames: tuple[Payload, ...]
    delays: tuple[float, ...]  # the recorded seconds before each frame
    pause: float  # for how long the recorded client then kept silent
    breaks: bool  # the recorded connection broke after these frames


class Conversation(Protocol):
    """A replay in which the client goes on speaking after its request."""

    @property
    def response(self) -> Response:
        """With the frames of both sides so far."""

    def hear(self, frame: Payload | None) -> Turn | None:
        """Takes the client's next frame, or None if it has waited in vain. Gives None to go on with the server."""

    def end(self) -> None: ...


# The three answers are plain data, so that they can be sent to another process.


class Replay(Struct):
    """Give the client this response, and send nothing."""

    number: int  # of the exchange
    response: Response
    has_next: bool = False  # whether a retry would get another answer
    positions: tuple[int, ...] = ()  # of the recordings that it has used up, for `Session.put_back`
    time_scale: float | None = None  # for the response's delays; with None, they are not waited for
    chunk_delay: float = 0.0  # between the chunks of a response whose delays are not waited for
    verbatim: Received | None = None  # the very headers and bytes to give, where a source has them
    opening: Turn | None = None  # of a conversation, which goes on through `Session.converse`


class Live(Struct, frozen=True):
    """Send the request, and tell `Session.finish` what comes back."""

    number: int  # of the exchange
    is_hidden: bool = False  # read it to its end unseen; the client gets what `Session.after_hidden` then gives


class Unwatched(Struct, frozen=True):
    """Send the request. The session wants to know no more of it."""

    is_vetted: bool = False  # so its connection needs no further check
    is_ignored: bool = False  # the user has told the cassette to leave it alone, so it counts for nothing


Answer = Replay | Live | Unwatched


class Exchange(Struct, eq=False):
    """What the stages of a session know of one request. Each fills in its part as the request passes."""

    _sent: Sent
    number: int = field(default_factory=itertools.count(1).__next__)
    _request: Request | None = None
    _large_body: SharedJson | None = None  # as it was sent

    # What layers ask of the source.
    keeps_answer: bool = False  # use nothing up: the same answer is to be there for a retry
    has_left_recording: bool = False  # a conversation that began as a replay, and is to go on live

    # If it is replayed.
    replay: Replay | None = None  # what the client was given in the end
    conversation: Conversation | None = None

    # If it goes live.
    is_recorded: bool = False  # the cassette is to hold it
    after_hidden_call: Callable[[], Replay] | None = None  # gives what the client gets in place of the live response
    received: Received | None = None  # None until it has ended, and if it was given up
    recording: Recording | None = None  # that response as a file would hold it
    why_no_recording: str = ""
    must_be_stored: bool = False  # even if it has failed
    # Modes `all` and `changed` keep an old recording with the same answer in its place, if it passes all of these.
    checks_of_old: list[Callable[[Recording], bool]] = field(default_factory=list)

    @property
    def sent(self) -> Sent:
        """Once it has been answered, a large JSON body may have lost its white space."""
        if self._large_body and not self._sent.content:
            return replace(self._sent, content=bytes(self._large_body))
        return self._sent

    def share_body(self) -> None:
        """For one that has been answered. Or else a log of a conversation's calls would hold each turn many times."""
        if self._large_body:
            self._sent = replace(self._sent, content=b"")

    @property
    def request(self) -> Request:
        """Parsed when first needed. A layer may put another in its place, for those after it."""
        if self._request is None:
            self._request = self.sent.parsed()
            if isinstance(self._request.json, SharedJson) and "content-encoding" not in self._sent.headers:
                self._large_body = self._request.json
        return self._request

    @request.setter
    def request(self, request: Request) -> None:
        self._request = request

    def live(self) -> Live:
        return Live(self.number, is_hidden=self.after_hidden_call is not None)
