"""Newline-delimited JSON."""

from collections.abc import Iterator

from ..recording import Response
from .payload import decode_line, encode_line, encode_text


def decode(body: bytes) -> Response | None:
    newline = b"\r\n" if 0 < body.count(b"\n") == body.count(b"\r\n") else b"\n"
    *lines, rest = body.split(newline)
    chunks = [decode_line(line) for line in lines]
    if rest and (last := decode_line(rest, end="")).json:
        chunks.append(last)
        rest = b""
    if not any(chunk.json for chunk in chunks):
        return None
    tail = rest.decode("utf-8", "surrogateescape")
    return Response(payloads=tuple(chunks), framing="ndjson", newline=newline.decode(), tail=tail)


def encode(response: Response) -> Iterator[bytes]:
    for chunk in response.payloads:
        yield encode_line(chunk) + encode_text(response.newline if chunk.end is None else chunk.end)
    if response.tail:
        yield encode_text(response.tail)
