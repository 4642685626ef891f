"""Whole numbers in a tool's arguments as marked strings, and back, so that what works on text reaches them.

Some APIs give the arguments as an object, where others give JSON text.
"""

import re

from .. import lazy_re
from ..json_paths import all_places, map_strings
from ..json_text import Json

_ARGUMENTS = ("input", "args", "arguments")
_MARK = "<number>"
_MAY_HOLD = lazy_re.compile(rb'"(?:%b)"\s*:\s*\{|\A\{\s*"(?:returned|yielded)"' % "|".join(_ARGUMENTS).encode())


def may_hold_arguments(text: bytes) -> bool:
    return _MAY_HOLD.search(text) is not None


def mark_in_place(value: Json) -> None:
    if isinstance(value, dict) and [*value] in (["returned"], ["yielded"]):  # by a recorded tool
        _mark_all(value)
    for call, name in all_places(value):
        if name in _ARGUMENTS and isinstance(call[name], dict):
            _mark_all(call[name])


def _mark_all(value: Json) -> None:
    for parent, key in all_places(value):
        if type(parent[key]) is int:
            parent[key] = f"{_MARK}{parent[key]}"


def as_strings(value: Json) -> Json:
    marked = map_strings(value, str)  # a copy
    mark_in_place(marked)
    return marked


def as_number(text: str, *, may_stay: bool) -> int | str:
    """A marked string that is no longer a number loses its mark, unless it `may_stay` until it is one again."""
    if not text.startswith(_MARK):
        return text
    rest = text.removeprefix(_MARK)
    return int(rest) if re.fullmatch("-?(?:0|[1-9][0-9]{0,4000})", rest) else text if may_stay else rest
