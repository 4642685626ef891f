"""The wording of the summary's lists. `most` is how many entries a list may have, or None for all."""

import shlex
from collections.abc import Iterable, Iterator

import pytest

from ..core.test_context import Run
from ..display.grouping import Symptom, by_cause
from ..display.selection import collects_parts_of_files, selecting
from ..display.word_diff import counted
from .miss_reports import MissedTest


def capped(lines: list[str], most: int | None) -> list[str]:
    if most is None or len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"and {len(lines) - most:,} more like these, which -v lists"]


def grouped(lines_with_tests: Iterable[tuple[str, str]], most: int | None) -> list[str]:
    """Every line once, with the tests that it is about."""
    lines = []
    for tests, repeats in by_cause(Symptom(line, test, line) for line, test in lines_with_tests):
        names = sorted(tests)
        if most is not None and len(tests) > 1:
            names = [names[0], f"and {counted(len(tests) - 1, 'other test')}"]
        times = f", {len(repeats):,} times" if len(repeats) > len(tests) else ""
        lines.append(f"{repeats[0]}{times} ({', '.join(names)})")
    return capped(lines, most)


def miss_lines(
    config: pytest.Config, missed: list[MissedTest], run: Run, known: set[str], most: int | None
) -> Iterator[str]:
    """One entry for each cause, with the command that records its tests. `known` holds the ids of all tests."""
    groups = by_cause(Symptom(each.cause, each.test_id, each.lines) for each in missed)
    groups.sort(key=lambda group: (-len(group.places), group.details[0]))  # in whatever order the tests have ended
    for group in groups[:most]:
        tests, shown = group.places, group.details[0]
        if len(tests) == 1 and config.option.tbstyle != "no":  # its report has shown the cause
            shown = tests
        yield "\n    ".join([f"{counted(len(tests), 'test')} missed:", *shown])
        yield f"  to record {'it' if len(tests) == 1 else 'them'}: {_command(config, tests, run, known)}"
    if most is not None and len(groups) > most:
        others = groups[most:]
        count = sum(len(group.places) for group in others)
        yield f"and {count:,} more missed, for {len(others):,} other causes, which -v lists"


def _command(config: pytest.Config, tests: list[str], run: Run, known: set[str]) -> str:
    has_parts = collects_parts_of_files(config.option, config.args)
    return shlex.join(["pytest", "--llm-record=changed", *selecting(tests, known, run, has_parts_of_files=has_parts)])
