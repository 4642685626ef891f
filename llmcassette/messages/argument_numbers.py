"""Whole numbers in a tool's arguments as marked strings, and back, so that what works on text reaches them.

Some APIs give the arguments as an object, where others give JSON text.
"""

import re
from typing import Any

_ARGUMENTS = ("input", "args", "arguments")
_MARK = "<number>"
_MAY_HOLD = re.compile(rb'"(?:%b)"\s*:\s*\{' % "|".join(_ARGUMENTS).encode())


def may_hold_arguments(text: bytes) -> bool:
    return _MAY_HOLD.search(text) is not None


def as_strings(value: Any, *, inside: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            key: as_strings(item, inside=inside or (key in _ARGUMENTS and isinstance(item, dict)))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [as_strings(item, inside=inside) for item in value]
    return f"{_MARK}{value}" if inside and type(value) is int else value


def as_number(text: str, *, may_stay: bool) -> Any:
    """A marked string that is no longer a number loses its mark, unless it `may_stay` until it is one again."""
    if not text.startswith(_MARK):
        return text
    rest = text.removeprefix(_MARK)
    return int(rest) if re.fullmatch("-?(?:0|[1-9][0-9]{0,4000})", rest) else text if may_stay else rest
