"""The values in a model's JSON output that a program branches on: booleans, nulls, whole numbers and enums' members."""

import re
from collections.abc import Iterator
from contextlib import suppress

from .. import json_paths, json_text, lazy_re
from ..json_text import Json
from ..messages.codecs.payload import encode_text
from ..messages.recording import Request
from .json_diff import ABSENT, Difference, differences

FENCED = lazy_re.compile(r"```(?:json)?[ \t]*\r?\n(.*?)```", re.DOTALL)
_THOUGHTS = lazy_re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_MEMBER = lazy_re.compile(r'"([^"\\\n]+)"\s*:\s*("(?:[^"\\]|\\.)*+"|[\w.+-]+|\[[^][{}]*\])')
_DSPY_FIELD = lazy_re.compile(r"\[\[ ## (\w+) ## \]\]\s*([^\s[].*)")
_ENUMS = ("enum", "const", "guided_choice")
_ENUM_IN_TEXT = lazy_re.compile(r'"enum"\s*:\s*(?=\[)')  # a schema may stand in a prompt, or be sent as a string


def changed_decisions(old: str, new: str, request: Request, path: str) -> list[Difference]:
    members = {*map(json_text.canonical, _enum_members(request.body))}

    def is_decisive(difference: Difference) -> bool:
        sides = [side for side in (difference.old, difference.new) if side is not ABSENT]
        values = [parent[key] for parent, key in json_paths.all_places(sides)]
        if any(json_text.canonical(value) in members for value in values):
            return True
        is_a_score = len(sides) == 2 and any(isinstance(side, float) for side in sides)  # which may happen to be 1
        return not is_a_score and any(value is None or isinstance(value, int) for value in values)

    pairs = zip(_outputs(_THOUGHTS.sub("", old)), _outputs(_THOUGHTS.sub("", new)), strict=False)
    return [each for before, after in pairs for each in differences(before, after, path) if is_decisive(each)]


def _outputs(text: str) -> list[Json]:
    """JSON may also stand amid prose, or lack the start that the prompt has given. Then its members are picked out."""
    whole = _value(text)
    if not isinstance(whole, str):
        return [whole]
    members: dict[str, list[Json]] = {}
    for name, value in (*_MEMBER.findall(text), *_DSPY_FIELD.findall(text)):
        members.setdefault(name, []).append(_value(value.lower() if value in ("True", "False") else value))
    blocks = (_value(block) for block in FENCED.findall(text))
    return [whole, members, *(block for block in blocks if not isinstance(block, dict))]


def _value(text: str) -> Json:
    with suppress(ValueError, RecursionError):
        return json_text.loads_comparable(encode_text(text))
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
