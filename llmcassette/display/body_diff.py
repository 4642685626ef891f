"""Two requests' bodies, so that a listing of their differences shows only what counts, and the gravest first."""

from enum import IntEnum, auto
from typing import Any

from .. import json_text
from ..matching.spellings import respelled
from ..messages.recording import Request
from .json_diff import ABSENT, differences
from .passages import ROLES


class Weight(IntEnum):
    MODEL = auto()
    PROMPT = auto()
    OTHER = auto()


def weight_of(path: str) -> Weight:
    field = path.partition(".")[0]
    return Weight.MODEL if field == "model" else Weight.PROMPT if field in ROLES else Weight.OTHER


def as_they_count(old: Any, new: Any, request: Request) -> tuple[Any, Any]:
    """The bodies are those of `Matcher.comparable`. A field is respelled only if its spelling would show."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return old, new
    endpoint = request.address.endpoint if request.encoding in ("json", "mapping") else None
    plain = [old, new]
    if endpoint and endpoint.spellings:
        plain = [json_text.loads_comparable(respelled(json_text.canonical(body), endpoint.spellings)) for body in plain]
    before, after = {}, {}
    for field in sorted(old | new, key=weight_of):
        written, plainest = ([body.get(field, ABSENT) for body in bodies] for bodies in ([old, new], plain))
        if changes := _changes(*plainest):
            is_simple = not any(isinstance(value, dict | list) for value in written)
            before[field], after[field] = written if is_simple or _changes(*written) == changes else plainest
    return before, after


def _changes(old: Any, new: Any) -> list[tuple[Any, Any]]:
    return [(each.old, each.new) for each in differences(old, new)]
