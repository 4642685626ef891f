"""Where two JSON values differ."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any, NamedTuple

from ..messages import json_text
from . import word_diff

ABSENT: Any = object()


class Difference(NamedTuple):
    path: str
    old: Any
    new: Any


def differences(old: Any, new: Any, path: str = "") -> Iterator[Difference]:
    prefix = f"{path}." if path else ""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key, ABSENT), new.get(key, ABSENT), f"{prefix}{key}")
    elif isinstance(old, list) and isinstance(new, list):
        keys = [[json_text.canonical(item) for item in items] for items in (old, new)]
        for at_old, at_new in paired(*keys):
            pair = ABSENT if at_old is None else old[at_old], ABSENT if at_new is None else new[at_new]
            yield from differences(*pair, f"{prefix}{at_old if at_new is None else at_new}")
    elif type(old) is not type(new) or (old != new and old == old):
        yield Difference(path, old, new)


def paired(old: list[bytes], new: list[bytes]) -> Iterator[tuple[int | None, int | None]]:
    """The positions of the items that differ, aligned so that one insertion does not shift all that follows."""
    if len(old) == len(new) or max(len(old), len(new)) > 2000:
        blocks = [(0, len(old), 0, len(new))]
    else:
        blocks = [block[1:] for block in SequenceMatcher(None, old, new).get_opcodes()]
    for old_start, old_end, new_start, new_end in blocks:
        for at_old, at_new in zip_longest(range(old_start, old_end), range(new_start, new_end)):
            if at_old is None or at_new is None or old[at_old] != new[at_new]:
                yield at_old, at_new


def described(difference: Difference, *, limit: int = 100, colour: bool = False) -> Iterator[str]:
    """One line per change."""
    path, old, new = difference
    path = word_diff.one_line(path, 80)
    if isinstance(old, str) and isinstance(new, str):
        line, counted = 1, 0
        many_lines = "\n" in old
        for change in word_diff.changes(old, new):
            line, counted = line + old.count("\n", counted, change.start), change.start
            place = f"{path}, line {line}" if many_lines else path
            yield f"{place}: {word_diff.in_context(old, change, limit=limit, colour=colour)}"
    else:
        old, new = ("" if value is ABSENT else json_text.dumps(value).decode() for value in (old, new))
        note = " (added)" if not old else " (removed)" if not new else ""
        change = word_diff.Change(0, len(old), new)
        yield f"{path}{note}: {word_diff.in_context(old, change, limit=limit, colour=colour)}"
