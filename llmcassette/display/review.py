"""What changed between two trees of cassettes, with each change once, and the gravest first."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..messages.recording import Recording
from ..storage import cassette_tree
from ..storage.cassette_tree import WHOLE, Pair, Tree
from . import cassette_diff
from .cassette_diff import ChangedCall, LoneCall, Style
from .json_diff import Edit
from .word_diff import counted, one_line


class Place(NamedTuple):
    test: str  # empty if the recording names none
    cassette: str
    position: int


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
    if (
        whole
        and _tests(whole.old or []) == _tests(whole.new or [])
        and not (alike := _review([whole], style, [])).sections
    ):
        return alike
    return found


def _tests(recordings: Sequence[Recording]) -> set[str]:
    return {recording.test_id for recording in recordings if recording.test_id}


def _review(pairs: Sequence[Pair], style: Style, problems: list[str]) -> Review:
    calls: list[tuple[Place, ChangedCall | LoneCall]] = []
    cassettes: dict[str, list[str]] = {"removed": [], "added": []}
    for name, old, new in pairs:
        if old is None or new is None:
            recordings = old or new or []
            tests = _tests(recordings)
            owner = "".join(f" of {test}" for test in tests) if len(tests) < 2 else f" of {len(tests)} tests"
            line = one_line(f"{name} ({counted(len(recordings), 'recording')}{owner})", 400)
            cassettes["added" if old is None else "removed"].append(line)
        elif old != new:
            for change in cassette_diff.changes(old, new, style):
                calls.append((Place(change.call.recording.test_id or "", name, change.call.position), change))
    paired = [(place, change) for place, change in calls if isinstance(change, ChangedCall)]
    lone = [(place, change) for place, change in calls if isinstance(change, LoneCall)]
    listed = [
        Entry(f"{counted(len(names), 'cassette')} {fate}", [], names) for fate, names in cassettes.items() if names
    ]
    sections = [
        Section("Changed answers", _answers(paired, "changed")),
        Section("Prompts", _prompts(paired)),
        Section("Cassettes", listed),
        Section("Recordings", _lone_calls(lone)),
        Section("Reworded answers", _answers(paired, "reworded"), is_minor=True),
    ]
    differing = len({place.cassette for place, _ in calls}) + sum(map(len, cassettes.values()))
    summary = f"Differences in {differing or 'none'} of {counted(len(pairs), 'cassette')}."
    verdicts = Counter[str](change.answer.kind for _, change in paired)
    if counts := [f"{verdicts[kind]:,} {kind}" for kind in ("changed", "reworded", "same") if verdicts[kind]]:
        summary += f" Answers: {', '.join(counts)}."
    if problems:
        summary += f" Not compared: {counted(len(problems), 'file')} that cannot be read."
    single = [change for place, change in calls if place.cassette == WHOLE]
    return Review(summary, [section for section in sections if section.entries], single, problems)


def _entry(title: str, places: Iterable[Place], lines: list[str]) -> Entry:
    positions: dict[tuple[str, str], list[str]] = {}
    for test, cassette, position in dict.fromkeys(places):
        positions.setdefault((test, cassette), []).append(str(position))
    tests = []
    for (test, cassette), numbers in positions.items():
        where = f"{cassette} recording{'s' * (len(numbers) > 1)} {', '.join(numbers)}".strip()
        tests.append(one_line(f"{test} ({where})" if test else where, 400))
    return Entry(f"{title} in {counted(len(tests), 'test')}", tests, lines)


def _shown_once(alike: Sequence[Edit]) -> str:
    varies = any(edit.words != alike[0].words for edit in alike)
    return alike[0].line + " (the text around it varies)" * varies


def _most_common_first(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: -len(entry.tests))


def _answers(calls: Sequence[tuple[Place, ChangedCall]], kind: str) -> list[Entry]:
    groups: dict[tuple[str, Hashable], dict[Place, list[Edit]]] = {}
    for place, change in calls:
        if (answer := change.answer).kind == kind:
            groups.setdefault((answer.reason, tuple(edit.key for edit in answer.edits)), {})[place] = answer.edits
    return _most_common_first(
        _entry(f"{kind} ({reason})", group, [*map(_shown_once, zip(*group.values(), strict=True))])
        for (reason, _), group in groups.items()
    )


def _prompts(calls: Sequence[tuple[Place, ChangedCall]]) -> list[Entry]:
    """Edits that were made in the same calls go together."""
    alike: dict[Hashable, list[Edit]] = {}
    places: dict[Hashable, dict[Place, None]] = {}
    for place, change in calls:
        quoted = set(change.quoted)
        for edit in (edit for edit in change.prompt if edit not in quoted):
            alike.setdefault(edit.key, []).append(edit)
            places.setdefault(edit.key, {})[place] = None
    groups: dict[tuple[Place, ...], list[str]] = {}
    for key, edits in alike.items():
        groups.setdefault(tuple(places[key]), []).append(_shown_once(edits))
    return _most_common_first(_entry(counted(len(lines), "edit"), group, lines) for group, lines in groups.items())


def _lone_calls(calls: Sequence[tuple[Place, LoneCall]]) -> list[Entry]:
    groups: dict[tuple[str, ...], list[Place]] = {}
    for place, change in calls:
        groups.setdefault((change.fate, *change.lines), []).append(place)
    return _most_common_first(_entry(f"a call {fate}", places, lines) for (fate, *lines), places in groups.items())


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
    yield from [found.summary] if found.sections else ()
