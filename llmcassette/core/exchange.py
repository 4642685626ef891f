"""A request as a client sent it, and the answers that a session gives."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from ..matching.request_key import Key
from ..messages.recording import Break, Recording, Request, Response
from ..messages.render import HeaderList
from ..stages.timing import Pace, Waits


class Given(NamedTuple):
    """How the caller put a request to its library, which is what the hooks of a vcrpy suite expect."""

    header_names: Collection[str] = ()  # in the caller's own case
    is_structured: bool = False  # the body was a value, which the library has encoded as JSON or as a form


class Sent(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str]  # it answers to lower-case names
    content: bytes
    given: Given = Given()

    @property
    def parts(self) -> tuple[str, str, Mapping[str, str], bytes]:
        return self[:4]


class Head(NamedTuple):
    status: int
    reason: str | None
    headers: HeaderList


@dataclass(slots=True)
class Replay:
    response: Response
    head: Head
    body: bytes | Iterator[bytes]
    chunk_delay: float
    has_next: bool  # whether a retry would get another answer
    fail: Callable[[str], NoReturn]  # raises a miss
    to_verify: "LiveCall | None" = None  # to be sent all the same, and read to its end
    pace: Pace | None = None


@dataclass(eq=False)
class LiveCall:
    """Send it, and record its response."""

    request: Request  # filtered, but not scrubbed
    credentials: set[str]
    caller: object = None
    verifies: Recording | None = None  # the recording to compare its answer with, in place of storing it
    recording: Recording | None = None  # scrubbed, once the response has ended
    key: Key = ()
    stored: dict[bool, Recording] = field(default_factory=dict)  # normalized, by whether it is marked unfinished
    received: tuple[Head, bytes, Break | None] | None = None
    on_end: Callable[[], None] | None = None
    waits: Waits | None = None
    sent: Sent | None = None  # without its body, for vcrpy's filters

    @property
    def is_hidden(self) -> bool:
        """Whether its response is for the session alone, while the client gets a `Replay`."""
        return bool(self.verifies or self.on_end)


class Unrecorded(NamedTuple):
    """Send it, and store nothing."""

    is_vetted: bool = False  # so that the guard lets its connection through


Answer = Replay | LiveCall | Unrecorded
