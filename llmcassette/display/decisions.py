"""The values in a model's JSON output that a program branches on: booleans, nulls, whole numbers and enums' members."""

import re
from collections.abc import Iterator
from contextlib import suppress

from .. import json_paths, json_text
from ..json_text import Json
from ..messages.recording import Request
from .json_diff import ABSENT, Difference, differences

FENCED = re.compile(r"```(?:json)?[ \t]*\r?\n(.*?)```", re.DOTALL)
_ENUMS = ("enum", "const", "guided_choice")
_ENUM_IN_TEXT = re.compile(r'"enum"\s*:\s*(?=\[)')  # a schema may stand in a prompt, or be sent as a string


def changed_decisions(old: str, new: str, request: Request, path: str) -> list[Difference]:
    members = {*map(json_text.canonical, _enum_members(request.body))}

    def is_decisive(difference: Difference) -> bool:
        sides = [side for side in (difference.old, difference.new) if side is not ABSENT]
        values = [parent[key] for parent, key in json_paths.all_places(sides)]
        if any(json_text.canonical(value) in members for value in values):
            return True
        is_a_score = len(sides) == 2 and float in map(type, sides)  # which may happen to be written as 1
        return not is_a_score and any(value is None or isinstance(value, int) for value in values)

    pairs = zip(_outputs(old), _outputs(new), strict=False)
    return [each for before, after in pairs for each in differences(before, after, path) if is_decisive(each)]


def _outputs(text: str) -> list[Json]:
    """The whole text, as JSON if it is that, and then its code blocks."""
    return [_value(each) for each in (text, *FENCED.findall(text))]


def _value(text: str) -> Json:
    with suppress(ValueError, RecursionError):
        return json_text.LENIENT.decode(text)
    return text.strip()


def _enum_members(body: Json) -> Iterator[Json]:
    for parent, key in json_paths.all_places(body):
        value = parent[key]
        if key in _ENUMS:
            yield from value if isinstance(value, list) else [value]
        elif isinstance(value, str):
            for match in _ENUM_IN_TEXT.finditer(value):
                with suppress(ValueError, RecursionError):
                    yield from json_text.LENIENT.raw_decode(value, match.end())[0]
