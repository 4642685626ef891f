"""The wording of what `--llm-vcr` has found, and of what to do about it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from ...display.grouping import Symptom, by_cause, in_same_places
from ...display.json_diff import MORE
from ...display.word_diff import counted
from .change import Change

_MOST_CHANGES_OF_AN_ENTRY = 3


class _Entry(NamedTuple):
    """The changes of one weight that the same tests have."""

    changes: list[Change]
    tests: list[str]

    def lines(self) -> list[str]:
        return [*_change_lines(self.changes), *(f"      {test}" for test in self.tests)]

    def short_lines(self) -> list[str]:
        others = f", and {counted(len(self.tests) - 1, 'other test')}" if len(self.tests) > 1 else ""
        return [*_change_lines(self.changes, _MOST_CHANGES_OF_AN_ENTRY), f"      {self.tests[0]}{others}"]


def _change_lines(changes: Sequence[Change], most: int | None = None) -> Iterator[str]:
    shown = changes[:most]
    yield from (f"  {change['line']}" for change in shown)
    if len(shown) < len(changes) or any(change["has_more"] for change in shown):
        yield f"  {MORE}"


def listed(changes: Mapping[str, Sequence[Change]], room: int | None) -> list[str]:
    """`changes` goes by test. `room` is the most lines, or None for all."""
    entries = list(_entries(changes))
    lines = [line for entry in entries for line in entry.lines()]
    if room is None or len(lines) <= room:
        return lines
    lines, left_out = [], 0
    for entry in entries:
        if left_out or len(lines) + len(entry.short_lines()) >= room:
            left_out += len(entry.changes)
        else:
            lines += entry.short_lines()
    rest = f", and {counted(left_out, 'more change')}" if left_out else ""
    return [*lines, f"  -v lists all the tests{rest}"]


def _entries(changes: Mapping[str, Sequence[Change]]) -> Iterator[_Entry]:
    """Models first, then prompts, and last what seems to vary by run."""

    def rank(symptom: Symptom[str, Change]) -> tuple[bool, int]:
        return bool(symptom.detail["to_ignore"]), symptom.detail["weight"]

    symptoms = [Symptom(change["cause"], test, change) for test in sorted(changes) for change in changes[test]]
    for _, alike in groupby(sorted(symptoms, key=rank), rank):
        for groups in in_same_places(by_cause(alike)):
            yield _Entry([group.details[0] for group in groups], groups[0].places)


def ini_lines(items: Sequence[str], *, is_toml: bool) -> list[str]:
    """A regular expression needs a line of its own."""
    if is_toml:
        return [f"llmcassette_ignore = {json.dumps(items, ensure_ascii=False)}"]
    words = " ".join(item for item in items if not item.startswith("re:"))
    first, *more = [*filter(None, [words]), *(item for item in items if item.startswith("re:"))]
    return [f"llmcassette_ignore = {first}", *(f"    {line}" for line in more)]
