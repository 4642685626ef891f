"""Server-sent events, as the WHATWG HTML standard defines them."""

import re
from collections.abc import Iterator

from msgspec import Raw

from ... import json_text, lazy_re
from ..recording import Payload, Response
from .payload import decode_line, encode_line, encode_text

_BOM = b"\xef\xbb\xbf"
_NEWLINE = lazy_re.compile(rb"\r\n|\r|\n")
_DONE = Payload(text="[DONE]")
_DONE_EVENT = b"data: [DONE]\n\n"


def decode(body: bytes) -> Response | None:
    return _decode_plain(body) or _decode(body)


def _decode_plain(body: bytes) -> Response | None:
    """For the usual stream, in which each event is a line of JSON and no more."""
    events = body.removesuffix(_DONE_EVENT)
    if not (events.startswith(b"data: {") and events.endswith(b"}\n\n")) or b"\r" in events:
        return None
    documents = events[len(b"data: ") : -2].split(b"\n\ndata: ")
    are_lines = events.count(b"\n") == 2 * len(documents)
    are_unpadded = events.count(b"}\n\ndata: {") == len(documents) - 1
    if not (are_lines and are_unpadded and json_text.are_documents(documents)):
        return None
    chunks = tuple(Payload(json=Raw(each)) for each in documents)
    return Response(payloads=chunks, framing="sse", done=len(events) < len(body))


def _decode(body: bytes) -> Response | None:
    newline = match.group() if (match := _NEWLINE.search(body)) else b"\n"
    chunks: list[Payload] = []
    before = [_BOM] if body.startswith(_BOM) else []
    block: list[bytes] = []
    lines = body.removeprefix(_BOM).replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
    for line in lines[:-1]:
        if line:
            block.append(line)
            continue
        try:
            chunk = _event(block, before, newline)
        except UnicodeDecodeError:
            return None
        if chunk is None:
            before += [line + newline for line in (*block, b"")]
        else:
            chunks.append(chunk)
            before = []
        block = []
    # The standard drops an event that no blank line ends, but clients that read lines see it.
    tail = b"".join(before) + newline.join([*block, lines[-1]])
    if not chunks and not re.match(rb"(?:\xef\xbb\xbf)?\s*(?::|data|event|id|retry)", tail):
        return None
    done = bool(chunks) and chunks[-1] == _DONE
    return Response(
        payloads=tuple(chunks[:-1] if done else chunks),
        framing="sse",
        newline=newline.decode(),
        space=not chunks or any(line.startswith((b"data: ", b"event: ", b"id: ")) for line in lines),
        done=done,
        tail=tail.decode("utf-8", "surrogateescape"),
    )


def _event(block: list[bytes], before: list[bytes], newline: bytes) -> Payload | None:
    data, other = [], []
    event = last_id = None
    for line in block:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            data.append(value)
        elif name == b"event":
            event = value.decode()
        elif name == b"id" and b"\0" not in value:
            last_id = value.decode()
        else:
            other.append(line + newline)
    if not data:
        return None
    return decode_line(b"\n".join(data), event=event, id=last_id, before=b"".join(before + other).decode())


def encode(response: Response) -> Iterator[bytes]:
    """One piece for each event."""
    newline = response.newline.encode()
    colon = b": " if response.space else b":"
    start, blank = b"data" + colon, newline * 2
    next_line = newline + start
    for chunk in response.payloads:
        piece = start + encode_line(chunk).replace(b"\n", next_line) + blank
        if chunk.id is not None:
            piece = b"id" + colon + encode_text(chunk.id) + newline + piece
        if chunk.event is not None:
            piece = b"event" + colon + encode_text(chunk.event) + newline + piece
        yield encode_text(chunk.before) + piece if chunk.before else piece
    if response.done:
        yield start + b"[DONE]" + blank
    if response.tail:
        yield encode_text(response.tail)
