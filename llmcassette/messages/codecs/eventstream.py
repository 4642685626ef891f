"""Amazon's binary event stream: length-prefixed messages with headers and two CRC-32 checksums."""

import base64
import struct
from collections.abc import Iterator
from zlib import crc32

from msgspec.structs import replace

from ... import json_text
from ..recording import Payload, Response
from .payload import decode_line, encode_line, encode_text

_PRELUDE = struct.Struct(">III")  # total length, length of the headers, checksum of these two
_STRING = 7


def decode(body: bytes) -> Response | None:
    chunks = []
    start = 0
    while len(body) - start >= _PRELUDE.size:
        length, headers_length, checksum = _PRELUDE.unpack_from(body, start)
        if checksum != crc32(body[start : start + 8]) or length < headers_length + 16:
            return None
        message = body[start : start + length]
        if len(message) < length:
            break
        try:
            chunk = _chunk(_headers(message[12 : 12 + headers_length]), message[12 + headers_length : -4])
        except (ValueError, IndexError):
            return None
        if _message(chunk) != message:
            return None
        chunks.append(chunk)
        start += length
    tail = body[start:].decode("utf-8", "surrogateescape")
    return Response(payloads=tuple(chunks), framing="eventstream", tail=tail) if chunks else None


def _headers(data: bytes) -> dict[str, str]:
    headers = {}
    position = 0
    while position < len(data):
        kind = position + 1 + data[position]
        if data[kind] != _STRING:
            raise ValueError("a header that is not a string")
        end = kind + 3 + int.from_bytes(data[kind + 1 : kind + 3])
        headers[data[position + 1 : kind].decode()] = data[kind + 3 : end].decode()
        position = end
    return headers


def _usual_headers(event: str | None) -> dict[str, str]:
    return {":event-type": event or "chunk", ":content-type": "application/json", ":message-type": "event"}


def _chunk(headers: dict[str, str], data: bytes) -> Payload:
    event = headers.get(":event-type")
    usual = list(headers.items()) == list(_usual_headers(event).items())
    chunk = decode_line(data, event=event, headers=None if usual else headers)
    outer = chunk.data if chunk.json else None
    if isinstance(outer, dict) and isinstance(encoded := outer.pop("bytes", None), str):
        try:
            inner = decode_line(base64.b64decode(encoded))
        except ValueError:
            return chunk
        unwrapped = replace(chunk, json=inner.json, text=inner.text, binary=inner.binary, envelope=outer)
        if _data(unwrapped) == data:
            return unwrapped
    return chunk


def _data(chunk: Payload) -> bytes:
    data = encode_line(chunk)
    if chunk.envelope is None:
        return data
    return json_text.dumps({"bytes": base64.b64encode(data).decode(), **chunk.envelope})


def _message(chunk: Payload) -> bytes:
    headers = b""
    for name, value in (_usual_headers(chunk.event) if chunk.headers is None else chunk.headers).items():
        name_bytes, value_bytes = encode_text(name)[:255], encode_text(value)[:65535]
        headers += bytes([len(name_bytes), *name_bytes, _STRING]) + len(value_bytes).to_bytes(2) + value_bytes
    data = _data(chunk)
    lengths = struct.pack(">II", len(headers) + len(data) + 16, len(headers))
    message = lengths + crc32(lengths).to_bytes(4) + headers + data
    return message + crc32(message).to_bytes(4)


def encode(response: Response) -> Iterator[bytes]:
    yield from map(_message, response.payloads)
    if response.tail:
        yield encode_text(response.tail)
