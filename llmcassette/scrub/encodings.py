"""Finds a known value in any of its spellings: escaped for a URL, JSON or HTML, or within base64."""

import base64
import binascii
import html
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from html.entities import codepoint2name
from urllib.parse import quote, quote_plus

from msgspec import Struct

from .. import lazy_re
from ..messages.codecs.payload import encode_text
from .replace_text import Finder, Rewriter, Span

# Cassettes hold these names, so none may change its meaning.
ENCODINGS: dict[str, Callable[[str], str]] = {
    "percent": lambda text: quote(encode_text(text), safe=""),
    "form": lambda text: quote_plus(encode_text(text)),
    "path": lambda text: quote(encode_text(text)),
    "url": lambda text: quote(encode_text(text), safe="/:@!$&'()*+,;=?"),
    "lower": lambda text: re.sub("%[0-9A-F]{2}", lambda escape: escape[0].lower(), text),
    "json": lambda text: json.dumps(text)[1:-1],
    "quoted": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "slashes": lambda text: text.replace("/", "\\/"),
    "gojson": lambda text: re.sub("[<>&]", lambda char: f"\\u{ord(char[0]):04x}", text),
    "html": html.escape,
    "xml": lambda text: html.escape(text, quote=False),
    "entities": lambda text: text.encode("ascii", "xmlcharrefreplace").decode(),
    "bytes": lambda text: repr(encode_text(text))[2:-1],
    "latin1": lambda text: text.encode("latin-1", "replace").decode("utf-8", "surrogateescape"),
    "header": lambda text: encode_text(text).decode("latin-1"),
    "hex": lambda text: encode_text(text).hex(),
    "utf16": lambda text: text.encode("utf-16-le", "replace").decode("utf-8", "surrogateescape"),
}
_MIN_RECODED = 6  # chance would spell a shorter value, in hex or in the bytes of an image
_BACKSLASHES = r"(?:\\|%5[Cc]){1,8}"
_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t"}

_DIGIT = "[A-Za-z0-9+/_-]"
_FULL_LINE = "|".join(f"(?<=(?<!{_DIGIT}){_DIGIT}{{{width}}})" for width in (64, 76))
_RUN = lazy_re.compile(rf"{_DIGIT}{_DIGIT}{{7,}}+(?:(?=\r?\n{_DIGIT})(?:{_FULL_LINE})\r?\n{_DIGIT}++)*+=?=?")
_TO_STANDARD = str.maketrans("-_", "+/", "\r\n=")
_TEXT = lazy_re.compile(rb"(?:[\t\n\r\x1b -~]|[\xc2-\xf4][\x80-\xbf]{1,3})++[\xc2-\xf4]?")


def anchor_of(value: str) -> str:
    """Its longest stretch that no escaping changes."""
    return max(re.split("[^A-Za-z0-9]", value), key=len)


def _spellings(char: str) -> str:
    if char.isascii() and char.isalnum():
        return char
    code, data = ord(char), encode_text(char)
    units = char.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    escapes = [
        "".join(f"(?:%(?:25)*|=|{_BACKSLASHES}x){byte:02x}" for byte in data),
        "".join(f"{_BACKSLASHES}u{unit}" for unit in units),
        f"&(?:amp;)*(?:#0*{code}|#x0*{code:x}|{codepoint2name.get(code, 'apos' if code == 39 else '(?!)')});",
    ]
    plain = {char}
    if code > 127:
        plain |= {ENCODINGS["header"](char), *([ENCODINGS["latin1"](char)] if code < 256 else [])}
    if char in "\\\"'/\n\r\t":
        escapes.insert(0, f"{_BACKSLASHES}(?:{re.escape(_SHORT_ESCAPES.get(char, char))}|%{code:02x})")
    if char == " ":
        escapes.append(r"\+|%2b")
    return f"(?:(?i:{'|'.join(escapes)})|{'|'.join(map(re.escape, sorted(plain)))})"


@lru_cache(maxsize=256)
def _pattern(value: str) -> re.Pattern[str]:
    return re.compile("".join(map(_spellings, value)))


class _Signs(Struct, frozen=True):
    """What a text has if it holds a value."""

    anchor: str
    recoded: tuple[str, ...] = ()  # its spellings that lack the anchor
    in_base64: tuple[str, ...] = ()  # at each of the three offsets


@lru_cache(maxsize=4096)
def _signs(value: str) -> _Signs:
    if len(data := encode_text(value)) < _MIN_RECODED:
        return _Signs(anchor_of(value))
    cores = (data[skip : skip + (len(data) - skip) // 3 * 3] for skip in range(3))
    recoded = (data.hex(), ENCODINGS["utf16"](value))
    return _Signs(anchor_of(value), recoded, tuple(base64.b64encode(core).decode() for core in cores))


def occurrences(value: str, text: str) -> Iterator[tuple[int, int]]:
    if len(text) < len(value):
        return
    signs = _signs(value)
    if signs.anchor in text:
        yield from (match.span() for match in _pattern(value).finditer(text))
    for spelling in signs.recoded:
        if spelling in text:
            yield from (match.span() for match in re.finditer(re.escape(spelling), text))


@lru_cache(maxsize=256)
def encodings_of(spelling: str, value: str) -> tuple[str, ...]:
    """The names of up to three encodings that turn the value into this spelling, or none."""
    known: dict[str, tuple[str, ...]] = {value: ()}
    for _ in range(3):
        for text, names in list(known.items()):
            if spelling not in known and len(text) <= len(spelling):
                for name, encode in ENCODINGS.items():
                    known.setdefault(encode(text), (*names, name))
    return known.get(spelling, ())


def spelled(value: str, encodings: Iterable[str]) -> str:
    """The reverse of `encodings_of`."""
    for name in encodings:
        value = ENCODINGS[name](value)
    return value


def _decoded(digits: str) -> bytes:
    return binascii.a2b_base64(digits[: len(digits) - (len(digits) % 4 == 1)] + "==")


def _encoded(data: bytes, like: str) -> str:
    """With the alphabet, padding and line length of `like`."""
    text = base64.b64encode(data, b"-_" if "-" in like or "_" in like else None).decode()
    lines = like.splitlines()
    if not like.endswith("=") and sum(map(len, lines)) % 4:
        text = text.rstrip("=")
    if "\n" not in like:
        return text
    newline, width = "\r\n" if "\r" in like else "\n", len(lines[0])
    return newline.join(text[at : at + width] for at in range(0, len(text), width))


class Base64Run(Struct, frozen=True):
    start: int
    end: int
    digits: str  # of the standard alphabet, with no line ends or padding

    def decoded(self, most_digits: int | None = None) -> bytes:
        return _decoded(self.digits[:most_digits])


def _escape_length(text: str, start: int) -> int:
    """What stands before base64 may be of its alphabet too, as the end of `\\n` and `%22` is."""
    return {"\\": 1, "%": 2}.get(text[start - 1 : start], 0)


def base64_runs(text: str) -> Iterator[Base64Run]:
    for run in _RUN.finditer(text):
        skip = _escape_length(text, run.start())
        yield Base64Run(run.start() + skip, run.end(), run[0][skip:].translate(_TO_STANDARD))


def within_base64(find: Finder, values: Iterable[str] = ()) -> Finder:
    """Looks into base64 that holds text, or one of these values among other bytes. It stays valid base64."""
    cores = [core for value in values for core in _signs(value).in_base64]

    def find_within(text: str) -> list[Span]:
        spans = []
        for run in _RUN.finditer(text):
            digits = run[0].translate(_TO_STANDARD)
            first = _escape_length(text, run.start())
            skips = {first} if _TEXT.fullmatch(_decoded(digits[first : first + 64])) else set()
            for skip in skips.union(at % 4 for core in cores if (at := digits.find(core)) >= 0):
                inner = _decoded(digits[skip:]).decode("utf-8", "surrogateescape")
                if (new := Rewriter(find).text(inner)) != inner:
                    spans.append(Span(run.start() + skip, run.end(), _encoded(encode_text(new), run[0][skip:])))
                    break
        return spans

    return find_within
