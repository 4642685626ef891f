"""`timing` and `chunk_delay`: the delays that a recording holds, and the pace of a replay."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator

from msgspec.structs import replace

from .. import lazy_re
from ..core.exchange import Answer, Exchange, Read, Received, Replay, Waits
from ..core.interfaces import Following, Layer, Transform
from ..messages import capture
from ..messages.codecs.compression import decompressed_sizes
from ..messages.recording import Delay, Recording, Response

_SSE_LINE = lazy_re.compile(rb"([^\r\n]*)(?:\r\n|\r|\n)")


class Pace(Layer):
    """It only says how fast. The transports do the waiting."""

    def __init__(self, time_scale: float | None, chunk_delay: float) -> None:
        self._time_scale, self._chunk_delay = time_scale, chunk_delay

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        answer = following(exchange)
        if later := exchange.after_hidden_call:
            exchange.after_hidden_call = lambda: self._paced(later())
        return self._paced(answer) if isinstance(answer, Replay) else answer

    def _paced(self, replay: Replay) -> Replay:
        if self._time_scale is not None and replay.response.delays:
            replay.time_scale = self._time_scale
        else:
            replay.chunk_delay = self._chunk_delay
        return replay


class StoreDelays(Transform):
    def stored(self, recording: Recording, exchange: Exchange) -> Recording:
        received = exchange.received
        if received is None or received.waits is None:
            return recording
        delays = _delays_of(received, received.waits, recording.response)
        return replace(recording, response=replace(recording.response, delays=delays))


def _delays_of(received: Received, waits: Waits, response: Response) -> tuple[Delay, ...]:
    reads, ends = waits.reads, [len(received.content)]
    if response.is_streaming and ("content-length" not in response.headers or response.error):
        _, content = received.decompressed()
        if content != received.content:
            encoding = ",".join(capture.grouped(received.head.headers)["content-encoding"])
            sizes = decompressed_sizes(received.content, encoding, [read.size for read in reads])
            reads = [Read(size, read.seconds) for size, read in zip(sizes, reads, strict=True)]
        ends = [*_event_ends(content, response)]
        if not ends or ends[-1] < len(content):
            ends.append(len(content))
    groups: list[list[float]] = [[] for _ in ends]
    size_before = 0
    for read in reads:
        delayed = bisect_left(ends, size_before + 1)  # the first event that was not whole without this read
        if delayed < len(groups):
            groups[delayed].append(read.seconds)
        size_before = read.size
    return tuple(_delay(group, waits.read_timeout) for group in ([waits.for_head], *groups))


def _event_ends(content: bytes, response: Response) -> Iterator[int]:
    if response.framing in ("ndjson", "websocket"):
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
