"""Where two JSON values differ."""

import re
from collections.abc import Hashable, Iterator
from difflib import SequenceMatcher
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from .. import json_text
from . import binary, word_diff

ABSENT: Any = object()
MORE = "and more"  # the last line of a listing that is cut short
_MOST_EDITS = 8
_MOST_DIFFERENCES = 200


class Difference(NamedTuple):
    path: str
    old: Any
    new: Any


class Edit(NamedTuple):
    place: str
    words: str  # the change, marked within the text around it
    key: Hashable  # equal for one edit, whatever its position and the text around it

    @property
    def line(self) -> str:
        return f"{self.place}:{self.words}" if self.words.startswith("\n") else f"{self.place}: {self.words}"


class Listing(NamedTuple):
    differences: list[Difference]  # more of them than the edits show
    edits: list[Edit]
    is_cut_short: bool

    @property
    def lines(self) -> list[str]:
        lines = [edit.line for edit in self.edits]
        return [*lines, MORE] if self.is_cut_short else lines


def listing(old: Any, new: Any, name: str = "body") -> Listing:
    """How two bodies differ, in a few lines. Objects are told by their fields, and any other value under `name`."""
    are_objects = isinstance(old, dict) and isinstance(new, dict)
    found = list(islice(differences(old, new, "" if are_objects else name), _MOST_DIFFERENCES))
    every_edit = (edit for difference in found for edit in edits(difference))
    shown = list(islice(every_edit, _MOST_EDITS))
    return Listing(found, shown, is_cut_short=next(every_edit, None) is not None)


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


def field_of(path: str) -> str:
    """With `*` for each position in a list."""
    return re.sub(r"(?<=\.)\d+(?=\.|$)", "*", path)


def as_text(value: Any) -> str:
    return "" if value is ABSENT else json_text.dumps(value).decode()


def edits(
    difference: Difference, *, limit: int = 100, colour: bool = False, whole_rewrites: bool = False
) -> Iterator[Edit]:
    """With `whole_rewrites`, a text that has changed in several places is shown as it was and as it is."""
    is_base64 = difference.path.endswith("base64")
    old, new = (binary.without_base64(side, is_base64=is_base64) for side in (difference.old, difference.new))
    field, path = field_of(difference.path), word_diff.one_line(difference.path, 80)
    if isinstance(old, str) and isinstance(new, str):
        changes = word_diff.changes(old, new)
        if (old, new) != (difference.old, difference.new):  # binary data
            changes = [word_diff.Change(0, len(old), new)]
        elif whole_rewrites and len(changes) > 1:
            yield Edit(path, word_diff.old_and_new(old, new, limit=limit, colour=colour), (field, old, new))
            return
        line, counted_up_to = 1, 0
        has_many_lines = "\n" in old
        for change in changes:
            line += old.count("\n", counted_up_to, change.start)
            counted_up_to = change.start
            place = f"{path}, line {line}" if has_many_lines else path
            sides = old[change.start : change.end], change.new
            net = word_diff.net_change(*sides)
            words = word_diff.in_context(old, change, limit=limit, colour=colour)
            yield Edit(place, words, (field, net if any(net) else sides))
    else:
        old, new = as_text(old), as_text(new)
        if not old:
            path += " (added)"
        elif not new:
            path += " (removed)"
        words = word_diff.in_context(old, word_diff.Change(0, len(old), new), limit=limit, colour=colour)
        yield Edit(path, words, (field, old, new))
