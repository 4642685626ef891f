"""One body or chunk, as JSON where it is JSON, else as text, else as bytes."""

from typing import Any

from msgspec import Raw

from ... import json_text
from ..recording import Payload

_CR, _LF = b"\r\n"  # `in` finds a number much faster than bytes


def as_text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def encode_text(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "backslashreplace")


def verbatim(data: bytes, **keys: Any) -> Payload:
    text = as_text(data)
    return Payload(binary=data, **keys) if text is None else Payload(text=text, **keys)


def decode_line(data: bytes, **keys: Any) -> Payload:
    """A chunk's JSON is embedded in one line of the file as it came, so it replays byte for byte."""
    if _LF not in data and _CR not in data and data == data.strip() and json_text.is_document(data):
        return Payload(json=Raw(data), **keys)
    return verbatim(data, **keys)


def encode_line(payload: Payload) -> bytes:
    if payload.json:
        data = bytes(payload.json)
        return json_text.reformat(data) if _LF in data or _CR in data else data
    return encode_text(payload.text or "") if payload.binary is None else payload.binary


def decode_body(data: bytes) -> Payload:
    """As JSON only if `encode_body` gives these very bytes back."""
    if json_text.is_document(data):
        document = data.rstrip()
        for indent in (-1, 0, 2, 4, 1, 3):
            if json_text.reformat(document, indent) == document:
                return Payload(json=Raw(document), indent=indent, end=data[len(document) :].decode() or None)
    return verbatim(data)


def encode_body(payload: Payload) -> bytes:
    if not payload.json:
        return encode_line(payload)
    data = json_text.reformat(payload.json, payload.indent)
    return data + encode_text(payload.end) if payload.end else data
