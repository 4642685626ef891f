"""A WebSocket's messages as payloads, and as the lines of JSON in which they pass through filters."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from ... import json_text
from ..recording import Direction, Payload, Response
from .payload import encode_line

MEDIA_TYPE = "application/x-websocket-frames"
_decode = msgspec.json.Decoder(Payload).decode


def frame(direction: Direction, data: bytes, *, is_binary: bool, tidy: bool = False) -> Payload:
    """With `tidy`, JSON that spans several lines is put on one. Raises ValueError for text that is not UTF-8."""
    if json_text.is_document(data) and (tidy or (data == data.strip() and len(data.splitlines()) == 1)):
        line = Payload(json=Raw(data.strip()))
        try:
            text = msgspec.json.decode(encode_line(line), type=Raw).copy()
            return Payload(json=text, direction=direction, event="binary" if is_binary else None)
        except msgspec.DecodeError:  # such as NaN
            pass
    return Payload(binary=data, direction=direction) if is_binary else Payload(text=data.decode(), direction=direction)


def is_binary(payload: Payload) -> bool:
    return payload.binary is not None or payload.event == "binary"


def closing(direction: Direction, code: int, reason: str) -> Payload:
    return Payload(json=json_text.raw({"code": code, "reason": reason}), direction=direction, event="close")


def encode(response: Response) -> Iterator[bytes]:
    for each in response.payloads:
        members: dict[str, Any] = {
            "direction": each.direction,
            "event": each.event,
            "__text__": each.text,
            "__base64__": each.binary,
        }
        members |= {"pause": each.pause or None}
        members |= {"__data__": Raw(encode_line(each))} if each.json else {}
        yield msgspec.json.encode({name: value for name, value in members.items() if value is not None}) + b"\n"


def decode(content: bytes) -> tuple[Payload, ...]:
    return tuple(_decode(line) for line in content.split(b"\n") if line)
