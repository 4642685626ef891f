"""Server-sent events, as the WHATWG HTML standard defines them."""

import re
from collections.abc import Iterator

from ..recording import Payload, Response
from .payload import decode_line, encode_line, encode_text

_BOM = b"\xef\xbb\xbf"
_CR, _LF = b"\r\n"
_NEWLINE = re.compile(rb"\r\n|\r|\n")
_DONE = Payload(text="[DONE]")


def decode(body: bytes) -> Response | None:
    newline = match.group() if (match := _NEWLINE.search(body)) else b"\n"
    chunks: list[Payload] = []
    before = [_BOM] if body.startswith(_BOM) else []
    block: list[bytes] = []
    lines = _NEWLINE.split(body.removeprefix(_BOM))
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
    newline = response.newline.encode()
    blank = newline * 2
    colon = b": " if response.space else b":"
    start = b"data" + colon
    for chunk in response.payloads:
        data = bytes(chunk.json)
        if not data or _LF in data or _CR in data:  # the test that `encode_line` makes, spared for most chunks
            data = encode_line(chunk).replace(b"\n", newline + start)
        piece = start + data + blank
        if chunk.id is not None:
            piece = b"id" + colon + encode_text(chunk.id) + newline + piece
        if chunk.event is not None:
            piece = b"event" + colon + encode_text(chunk.event) + newline + piece
        yield encode_text(chunk.before) + piece if chunk.before else piece
    if response.done:
        yield start + b"[DONE]" + blank
    if response.tail:
        yield encode_text(response.tail)
