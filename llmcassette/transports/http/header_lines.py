"""Header lines, between a client library's terms and a session's."""

from collections.abc import Iterable
from functools import lru_cache

from ...messages.render import HeaderList, header_bytes, header_text


def as_text(lines: Iterable[tuple[object, object]]) -> HeaderList:
    return [(header_text(name), header_text(value)) for name, value in lines]


def as_bytes(lines: HeaderList) -> list[tuple[bytes, bytes]]:
    return [*map(_encoded, lines)]


@lru_cache(maxsize=256)
def _encoded(line: tuple[str, str]) -> tuple[bytes, bytes]:
    name, value = line
    return header_bytes(name), header_bytes(value)


def by_name(lines: Iterable[tuple[object, object]]) -> dict[str, str]:
    """Names are in lower case, and the lines of one name are one list (RFC 9110, section 5.3)."""
    headers: dict[str, str] = {}
    for name, value in as_text(lines):
        name = name.lower()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers
