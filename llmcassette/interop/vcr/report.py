"""The tests that got an answer which was recorded for a different body."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from ...display.grouping import Symptom, by_cause, in_same_places

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

_FIELD = "llmcassette_changed_body"  # of a test's report, which xdist sends whole
_LEGEND = "an answer recorded for a different body, shown as [-recorded-]{+sent+}"


class ChangedBodies:
    def __init__(self, is_strict: bool) -> None:
        self._is_strict = is_strict
        self._pending: dict[str, str] = {}  # lines, each with its cause: the same words changed in the same field
        self._changes: dict[str, dict[str, str]] = {}  # by test
        self._on_import: dict[str, dict[str, str]] = {}  # by module

    def note(self, lines: dict[str, str]) -> None:
        self._pending.update(lines)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        yield
        if self._pending:
            self._on_import[collector.nodeid] = {f"on import: {line}": cause for line, cause in self._pending.items()}
            self._pending = {}

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if self._on_import and call.when == "call":  # any test of that module may depend on it
            for node in item.listchain():
                self._pending |= self._on_import.get(node.nodeid, {})
        if not self._pending or (call.when == "setup" and report.passed):  # a fixture's counts against its test
            return
        lines, self._pending = self._pending, {}
        setattr(report, _FIELD, lines)
        if self._is_strict and report.passed:
            report.outcome = "failed"
            report.longrepr = "\n  ".join([f"--llm-vcr-strict: this test got {_LEGEND}:", *lines])
            vars(report).pop("wasxfail", None)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if lines := getattr(report, _FIELD, None):
            self._changes.setdefault(report.nodeid, {}).update(lines)

    def pytest_terminal_summary(self, terminalreporter: "TerminalReporter") -> None:
        if not self._changes:
            return
        write, count = terminalreporter.write_line, len(self._changes)
        write(f"llmcassette: {count} {'test' if count == 1 else 'tests'} got {_LEGEND}")
        symptoms = (
            Symptom(cause, test, line) for test, lines in sorted(self._changes.items()) for line, cause in lines.items()
        )
        for groups in in_same_places(by_cause(symptoms)):
            for group in groups:
                write(f"  {group.details[0]}")
            for test in groups[0].places:
                write(f"      {test}")
        advice = "" if self._is_strict else " --llm-vcr-strict fails them."
        write(f"llmcassette: record them again, or name what may vary in the ini option llmcassette_ignore.{advice}")
