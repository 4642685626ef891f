"""Header lines, between a client library's terms and a session's."""

from collections.abc import Iterable

from ...messages.render import HeaderList, header_bytes, header_text


def as_text(lines: Iterable[tuple[object, object]]) -> HeaderList:
    return [(header_text(name), header_text(value)) for name, value in lines]


def as_bytes(lines: HeaderList) -> list[tuple[bytes, bytes]]:
    return [(header_bytes(name), header_bytes(value)) for name, value in lines]


def by_name(lines: Iterable[tuple[object, object]]) -> dict[str, str]:
    """Names are in lower case, and the lines of one name are one list (RFC 9110, section 5.3)."""
    headers: dict[str, str] = {}
    for name, value in as_text(lines):
        name = name.lower()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers
