"""JSON text: msgspec where it is exact, the standard library for NaN, infinities and lone surrogates.

Whatever is stored or hashed is written by the standard library, so that it never depends on msgspec's version.
"""

import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, Protocol, TypeAlias, TypeVar

import msgspec
from msgspec import Raw

from . import lazy_re, limits


class Joined(Protocol):
    """Text that is kept in parts."""

    def __bytes__(self) -> bytes: ...


Text = bytes | Raw | Joined
Json: TypeAlias = Any  # parsed, and of a shape that whoever reads it has to check
JsonObject = dict[str, Json]
Item = TypeVar("Item")
_BATCH = 128


class _NonFinite(float):
    """msgspec would write a plain NaN as null. It refuses a subclass, which sends us to the fallback."""


def _float(text: str) -> float:
    value = float(text)
    return value if math.isfinite(value) else _NonFinite(value)


def _number(text: str) -> float | int:
    value = _float(text)
    return int(value) if value.is_integer() else value


LENIENT = json.JSONDecoder(parse_float=_float, parse_constant=_NonFinite)
_LENIENT_NUMBERS = json.JSONDecoder(parse_float=_number, parse_constant=_NonFinite)
_decode = msgspec.json.Decoder().decode
_decode_numbers = msgspec.json.Decoder(float_hook=_number).decode
_skip = msgspec.json.Decoder(Raw).decode
_skip_object = msgspec.json.Decoder(msgspec.defstruct("Object", [], gc=False)).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_split_array = msgspec.json.Decoder(list[Raw]).decode
_split_object = msgspec.json.Decoder(dict[str, Raw]).decode
_SPACE = lazy_re.compile(r"[\s,:]*")
_FIRST_TWO = lazy_re.compile(rb"\s*+(\S?)\s*+(\S?)")
# JSON strings hold no raw newline, so this cannot match inside one.
_NUMBERS = lazy_re.compile(rb"\[\n([-+0-9.eE,\n NaInfity]++)\]")
_MOST_SPACED = 100


def _buffer(text: Text) -> bytes | Raw:
    return text if isinstance(text, Raw) else bytes(text)


def loads(text: Text) -> Json:
    try:
        return _decode(_buffer(text))
    except msgspec.DecodeError:
        return LENIENT.decode(bytes(text).decode())


def batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """A long stream is parsed in parts, or the garbage collector would walk all of it again and again."""
    return (items[start : start + _BATCH] for start in range(0, len(items), _BATCH))


def loads_comparable(text: Text) -> Json:
    """Like `loads`, with `1.0` read as `1`."""
    try:
        return _decode_numbers(_buffer(text))
    except msgspec.DecodeError:
        return _LENIENT_NUMBERS.decode(bytes(text).decode())


def dumps(value: Json, *, indent: int | None = None, sort_keys: bool = False) -> bytes:
    # A lone surrogate has no UTF-8 form; this handler writes its JSON escape.
    return _encoder(indent, sort_keys).encode(value).encode("utf-8", "backslashreplace")


@cache
def _encoder(indent: int | None, sort_keys: bool) -> json.JSONEncoder:
    separators = (",", ":") if indent is None else (",", ": ")
    return json.JSONEncoder(ensure_ascii=False, separators=separators, indent=indent, sort_keys=sort_keys)


def raw(value: Json) -> Raw:
    return Raw(_on_one_line(dumps(value)))


def _on_one_line(text: bytes) -> bytes:
    """Clients that split a stream with `str.splitlines` would end a line at these."""
    for char in "" if text.isascii() else "\u0085\u2028\u2029":
        text = text.replace(char.encode(), b"\\u%04x" % ord(char))
    return text


def raw_each(values: list[Json]) -> list[Raw]:
    """`raw` of each, in one call of the encoder, whose start costs more than a chunk does."""
    mark = os.urandom(16).hex()
    marked: list[Json] = [mark] * (2 * len(values) - 1)
    marked[::2] = values
    return [*map(Raw, _on_one_line(dumps(marked))[1:-1].split(f',"{mark}",'.encode()))] if values else []


def canonical(value: Json) -> bytes:
    """Equal for equal values within this process. Not to be stored."""
    try:
        return _encode_sorted(value)
    except (TypeError, UnicodeEncodeError):
        return dumps(value, sort_keys=True)


def reformat(text: Text, indent: int = -1) -> bytes:
    """The same tokens with other white space: none (-1), a space after `,` and `:` (0), or indented."""
    try:
        return msgspec.json.format(_buffer(text), indent=indent)  # type: ignore[call-overload,no-any-return,unused-ignore]
    except msgspec.DecodeError:
        return dumps(loads(text), indent=indent if indent > 0 else None)


def pretty(text: Text) -> bytes:
    """Indented, with each vector on one line."""
    return _NUMBERS.sub(_on_its_line, reformat(text, 2))


def _on_its_line(match: re.Match[bytes]) -> bytes:
    """A long vector gets no spaces, which nobody would read, and each replay would have to take out."""
    numbers = match[1].split()
    return b"[%b]" % (b" " if len(numbers) <= _MOST_SPACED else b"").join(numbers)


def opening_of(text: Text) -> bytes:
    """Its first two characters that are no white space."""
    return b"".join(_FIRST_TWO.match(_buffer(text)).groups())  # type: ignore[union-attr]


def items_of(text: Text) -> list[Raw]:
    """The text of each item of an array."""
    try:
        return _split_array(_buffer(text))
    except msgspec.DecodeError:
        return _pieces(text)


def members_of(text: Text) -> dict[str, Raw]:
    """The text of each member of an object."""
    try:
        return _split_object(_buffer(text))
    except msgspec.DecodeError:
        pieces = _pieces(text)
        return {loads(name): value for name, value in zip(pieces[::2], pieces[1::2], strict=True)}


def _pieces(text: Text) -> list[Raw]:
    """The items, or the names and values in turn, of JSON that msgspec refuses, as for a NaN."""
    loads(text)  # raises if it is no JSON at all
    data = bytes(text).decode().strip()
    pieces, end = [], 1
    while data[start := _SPACE.match(data, end).end()] not in "]}":  # type: ignore[union-attr]
        _, end = LENIENT.raw_decode(data, start)
        pieces.append(Raw(data[start:end].encode()))
    return pieces


_OPENING = lazy_re.compile(rb"[ \t\r\n]*[{\[]")


def is_document(data: bytes) -> bool:
    """Whether `data` is a JSON object or array that a cassette can hold."""
    return _OPENING.match(data) is not None and is_value(data, limits.BODY_NESTING)


def is_value(data: bytes, nesting: int) -> bool:
    """Whether `data` is JSON that can be read, of at most so many levels."""
    if is_deeper(data, nesting):
        return False
    try:
        if not data.isascii():
            data.decode()
        try:
            _skip(data)
        except msgspec.DecodeError:
            loads(data)
        else:
            if may_hold_huge_number(data):
                loads(data)
    except (ValueError, RecursionError):
        return False
    return True


def are_documents(texts: Sequence[bytes]) -> bool:
    """Whether each is a document, and more narrowly an object in strict JSON."""
    try:
        for text in texts:
            _skip_object(text)
        b"\n".join(texts).decode()
    except (ValueError, RecursionError, msgspec.DecodeError):
        return False
    return all(map(is_document, [text for text in texts if len(text) > 2 * limits.BODY_NESTING]))


_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_TOO_MANY_DIGITS = b"0" * 4301


def may_hold_huge_number(data: bytes) -> bool:
    """Python refuses to read an integer of over 4,300 digits."""
    if len(data) < len(_TOO_MANY_DIGITS):
        return False
    sample = data[::100].translate(_DIGITS_AS_ZEROS)
    return _TOO_MANY_DIGITS[:43] in sample and _TOO_MANY_DIGITS in data.translate(_DIGITS_AS_ZEROS)


_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")


def is_deeper(data: bytes, limit: int) -> bool:
    """Whether JSON text nests deeper than `limit`, found without recursion."""
    if len(data) <= limit:
        return False
    shape = data.translate(_BRACES_AS_BRACKETS, _ALL_BUT_STRUCTURE)
    if shape.count(b"[") <= limit:
        return False
    if b"\\" in data:
        shape = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_BRACES_AS_BRACKETS, _ALL_BUT_STRUCTURE)
    shape = b"".join(shape.replace(b'""', b"").split(b'"')[::2])
    # Each round removes the innermost level. What is left over is unclosed, or too deep.
    for peeled_levels in range(limit):
        if len(shape) + peeled_levels <= limit:
            return False
        if b"[" * (limit + 1) in shape:
            return True
        peeled = shape.replace(b"[]", b"")
        if len(peeled) == len(shape):
            return False
        shape = peeled
    return b"[]" in shape
