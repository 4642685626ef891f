"""A request's header lines as the mapping that a session takes."""

from collections.abc import Iterable


def by_name(lines: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Names are in lower case, and the lines of one name are one list (RFC 9110, section 5.3)."""
    headers: dict[str, str] = {}
    for name, value in lines:
        name = name.lower()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers
