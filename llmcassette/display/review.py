"""What changed between two trees of cassettes, with each change once, and the gravest first."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..messages.recording import Recording
from ..storage import cassette_tree
from ..storage.cassette_tree import WHOLE, Pair, Tree
from . import cassette_diff
from .cassette_diff import ChangedCall, LoneCall, Style
from .grouping import Symptom, by_cause, in_same_places
from .json_diff import Edit
from .tool_calls import is_tool_or_mcp
from .verdict import Kind
from .word_diff import counted, one_line


class CallAddress(NamedTuple):
    test: str  # empty if the recording names none
    cassette: str
    position: int


_Pairs = Sequence[tuple[CallAddress, ChangedCall]]


class Entry(NamedTuple):
    title: str  # never quotes a recording
    tests: list[str]
    lines: list[str]


class Section(NamedTuple):
    title: str
    entries: list[Entry]
    is_minor: bool = False


class Review(NamedTuple):
    summary: str
    sections: list[Section]  # none if nothing differs
    calls: list[ChangedCall | LoneCall]  # only where the two sides are single cassettes
    problems: list[str]


def review(old: Tree, new: Tree, style: Style) -> Review:
    problems = [*dict.fromkeys((*old.unreadable.values(), *new.unreadable.values()))]
    found = _review(cassette_tree.pairs(old, new), style, problems)
    # A folder may be one cassette although its files have names of their own, and then those names mean nothing.
    whole = cassette_tree.as_one(old, new) if found.sections and not found.calls else None
    if whole and _tests(whole.old or []) == _tests(whole.new or []):
        as_one = _review([whole], style, [])
        if not as_one.sections:
            return as_one
    return found


def _tests(recordings: Sequence[Recording]) -> set[str]:
    return {recording.test_id for recording in recordings if recording.test_id}


def _review(pairs: Sequence[Pair], style: Style, problems: list[str]) -> Review:
    calls: list[tuple[CallAddress, ChangedCall | LoneCall]] = []
    cassettes: dict[str, list[str]] = {"removed": [], "added": [], "moved": []}
    for name, old, new, moved_from in pairs:
        if moved_from:
            cassettes["moved"].append(f"{one_line(moved_from, 200)} -> {one_line(name, 200)}")
        if old is None or new is None:
            recordings = old or new or []
            tests = _tests(recordings)
            owner = "".join(f" of {test}" for test in tests) if len(tests) < 2 else f" of {len(tests)} tests"
            line = one_line(f"{name} ({counted(len(recordings), 'recording')}{owner})", 400)
            cassettes["added" if old is None else "removed"].append(line)
        elif old != new:
            for change in cassette_diff.changes(old, new, style):
                calls.append((CallAddress(change.call.recording.test_id or "", name, change.call.position), change))
    paired = [(place, change) for place, change in calls if isinstance(change, ChangedCall)]
    lone = [(place, change) for place, change in calls if isinstance(change, LoneCall)]
    listed = [
        Entry(f"{counted(len(names), 'cassette')} {fate}", [], names) for fate, names in cassettes.items() if names
    ]
    of_tools = [(place, change) for place, change in paired if is_tool_or_mcp(change.call.recording.request)]
    others = [(place, change) for place, change in paired if not is_tool_or_mcp(change.call.recording.request)]
    results = _tool_by_tool(of_tools, lambda calls: _answers(calls, "changed"))
    sections = [
        Section("Changed answers", _answers(others, "changed") + results),
        Section("Prompts", _prompts(others)),
        Section("Tool arguments", _tool_by_tool(of_tools, _prompts)),
        Section("Cassettes", listed),
        Section("Recordings", _lone_calls(lone)),
        Section("Reworded answers", _answers(paired, "reworded"), is_minor=True),
    ]
    edited = {place.cassette for place, _ in calls} - {pair.name for pair in pairs if pair.moved_from}
    differing = len(edited) + sum(map(len, cassettes.values()))
    summary = f"Differences in {differing or 'none'} of {counted(len(pairs), 'cassette')}."
    verdicts = Counter[str](change.answer.kind for _, change in paired)
    if counts := [f"{verdicts[kind]:,} {kind}" for kind in ("changed", "reworded", "same") if verdicts[kind]]:
        summary += f" Answers: {', '.join(counts)}."
    if problems:
        summary += f" Not compared: {counted(len(problems), 'file')} that cannot be read."
    single = [change for place, change in calls if place.cassette == WHOLE]
    return Review(summary, [section for section in sections if section.entries], single, problems)


def _entry(title: str, places: Iterable[CallAddress], lines: list[str]) -> Entry:
    positions: dict[tuple[str, str], list[str]] = {}
    for test, cassette, position in places:
        positions.setdefault((test, cassette), []).append(str(position))
    tests = []
    for (test, cassette), numbers in positions.items():
        noun = "recording" if len(numbers) == 1 else "recordings"
        where = f"{cassette} {noun} {', '.join(numbers)}".strip()
        tests.append(one_line(f"{test} ({where})" if test else where, 400))
    return Entry(f"{title} in {counted(len(tests), 'test')}", tests, lines)


def _shown_once(alike: Sequence[Edit]) -> str:
    varies = any(edit.words != alike[0].words for edit in alike)
    return f"{alike[0].line} (the text around it varies)" if varies else alike[0].line


def _most_common_first(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: -len(entry.tests))


def _tool_by_tool(calls: _Pairs, entries_of: Callable[[_Pairs], list[Entry]]) -> list[Entry]:
    by_title: dict[str, list[tuple[CallAddress, ChangedCall]]] = {}
    for place, change in calls:
        by_title.setdefault(change.call.title, []).append((place, change))
    return _most_common_first(
        entry._replace(lines=[title, *entry.lines]) for title, own in by_title.items() for entry in entries_of(own)
    )


def _answers(calls: _Pairs, kind: Kind) -> list[Entry]:
    symptoms = []
    for place, change in calls:
        answer = change.answer
        if answer.kind == kind:
            symptoms.append(Symptom((answer.reason, *(edit.key for edit in answer.edits)), place, answer))
    entries = []
    for places, verdicts in by_cause(symptoms):
        alike_edits = zip(*(verdict.edits for verdict in verdicts), strict=True)
        entries.append(_entry(f"{kind} ({verdicts[0].reason})", places, [*map(_shown_once, alike_edits)]))
    return _most_common_first(entries)


def _prompts(calls: _Pairs) -> list[Entry]:
    symptoms = []
    for place, change in calls:
        quoted = set(change.quoted)
        symptoms += [Symptom(edit.key, place, edit) for edit in change.prompt if edit not in quoted]
    return _most_common_first(
        _entry(counted(len(groups), "edit"), groups[0].places, [_shown_once(group.details) for group in groups])
        for groups in in_same_places(by_cause(symptoms))
    )


def _lone_calls(calls: Sequence[tuple[CallAddress, LoneCall]]) -> list[Entry]:
    groups = by_cause(Symptom((call.fate, *call.lines), place, call) for place, call in calls)
    return _most_common_first(_entry(f"a call {alike[0].fate}", places, alike[0].lines) for places, alike in groups)


def lines(found: Review) -> Iterator[str]:
    """Nothing if nothing differs. The cassette of one test is told call by call."""
    if found.calls and len(_tests([change.call.recording for change in found.calls])) < 2:
        yield from cassette_diff.lines(found.calls)
        return
    for section in found.sections:
        yield f"# {section.title}"
        for entry in section.entries:
            yield from ("", f"{entry.title}:")
            yield from (f"  {line}" for line in entry.lines)
            yield from (f"  in {test}" for test in entry.tests)
        yield ""
    if found.sections:
        yield found.summary
