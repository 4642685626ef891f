"""The option `timing`: from the waits of a live call to the delays of its recording, and from those to a pace."""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ..messages import capture
from ..messages.recording import Delay, Headers, Response

_SSE_LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\r|\n)")


@dataclass
class Waits:
    """Seconds in which a client waited for the server. What the caller spent between its reads is not among them."""

    for_head: float = 0.0
    reads: list[tuple[int, float]] = field(default_factory=list)  # each with the size of the body so far
    read_timeout: float | None = None


@dataclass
class Pace:
    """The silences before the headers, and before each piece of the body."""

    silences: list[list[float]]
    positions: tuple[int, ...] = ()  # of the recording in the cassette, unless a retry has another
    read_timeout: float | None = None
    on_timeout: Callable[[], object] | None = None


def pace_of(response: Response, scale: float, positions: tuple[int, ...]) -> Pace:
    delays = (each if isinstance(each, tuple) else (each,) for each in response.delays)
    return Pace([[seconds * scale for seconds in each] for each in delays], positions)


def delays_of(waits: Waits, headers: Headers, content: bytes, response: Response) -> tuple[Delay, ...]:
    """`headers` and `content` are as they were received."""
    reads, ends = waits.reads, [len(content)]
    is_in_pieces = response.is_streaming and ("content-length" not in response.headers or response.error)
    if is_in_pieces:
        if "content-encoding" in headers:
            reads = [(len(capture.plain_body(headers, content[:size], partial=True)[1]), each) for size, each in reads]
            content = capture.plain_body(headers, content, partial=True)[1]
        ends = [*_event_ends(content, response)]
        ends += [len(content)] * (not ends or ends[-1] < len(content))
    groups: list[list[float]] = [[] for _ in ends]
    size_before = 0
    for size, seconds in reads:
        # A read delays the first event that was not whole without it.
        if (at := bisect_left(ends, size_before + 1)) < len(groups):
            groups[at].append(seconds)
        size_before = size
    return tuple(_delay(group, waits.read_timeout) for group in ([waits.for_head], *groups))


def _event_ends(content: bytes, response: Response) -> Iterator[int]:
    if response.framing == "ndjson":
        yield from (match.end() for match in re.finditer(re.escape(response.newline.encode()), content))
    elif response.framing == "eventstream":
        end = 0
        while (length := int.from_bytes(content[end : end + 4])) and (end := end + length) <= len(content):
            yield end
    else:
        has_data = False
        for line in _SSE_LINE.finditer(content, 0, max(content.rfind(b"\n"), content.rfind(b"\r")) + 1):
            if has_data and not line[1]:
                yield line.end()
            has_data = bool(line[1]) and (has_data or line[1].removeprefix(b"\xef\xbb\xbf").startswith(b"data"))


def _delay(waits: list[float], read_timeout: float | None) -> Delay:
    """A read timeout limits one silence, so a delay that a keep-alive comment or a part of the body broke is a list."""
    silences: list[float] = []
    for seconds in waits:
        # The client did not time out, so a longer wait was several: it connected, sent or retried meanwhile.
        parts = math.ceil(seconds / read_timeout) if read_timeout else 1
        silences += [seconds / (parts or 1)] * parts
    longest, merged = max([*silences, 0.001]), [0.0]
    for seconds in silences:
        if merged[-1] + seconds > longest:
            merged.append(0.0)
        merged[-1] += seconds
    rounded = tuple(filter(None, (math.floor(seconds * 1000) / 1000 for seconds in merged)))
    return rounded if len(rounded) > 1 else sum(rounded)
