"""The tests that got an answer which was recorded for a different body."""

import shlex
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from ...core import test_context
from ...display.selection import collects_parts_of_files, selecting
from ...display.word_diff import counted
from . import summary
from .change import Change, in_order_of_use

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

_FIELD = "llmcassette_changed_body"  # of a test's report, which xdist sends whole
_LEGEND = "an answer recorded for a different body, shown as [-recorded-]{+sent+}"
_MOST_LINES = 26  # which leaves room for the run's totals


class ChangedBodies:
    def __init__(self, config: pytest.Config, *, is_strict: bool) -> None:
        self._config, self._is_strict = config, is_strict
        self._pending: list[Change] = []
        self._changes: dict[str, list[Change]] = {}  # by test
        self._on_import: dict[str, list[Change]] = {}  # by module

    def note(self, changes: list[Change]) -> None:
        self._pending += changes

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        yield
        if self._pending:
            self._on_import[collector.nodeid] = [
                {**each, "line": f"on import: {each['line']}"} for each in self._pending
            ]
            self._pending = []

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if self._on_import and call.when == "call":  # any test of that module may depend on it
            for node in item.listchain():
                self._pending += self._on_import.get(node.nodeid, [])
        if not self._pending or (call.when == "setup" and report.passed):  # a fixture's counts against its test
            return
        changes, self._pending = [*{each["cause"]: each for each in self._pending}.values()], []
        setattr(report, _FIELD, changes)
        if self._is_strict and report.passed:
            report.outcome = "failed"
            report.longrepr = "\n  ".join(
                [f"--llm-vcr-strict: this test got {_LEGEND}:", *(each["line"] for each in changes)]
            )
            vars(report).pop("wasxfail", None)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if changes := getattr(report, _FIELD, None):
            self._changes.setdefault(report.nodeid, []).extend(changes)

    def pytest_terminal_summary(self, terminalreporter: "TerminalReporter") -> None:
        if not self._changes:
            return
        advice = [f"llmcassette: to record {'it' if len(self._changes) == 1 else 'them'} again: {self._command()}"]
        advice += self._about_varying_values()
        room = None if self._config.option.verbose > 0 else _MOST_LINES - 1 - len(advice)
        heading = f"llmcassette: {counted(len(self._changes), 'test')} got {_LEGEND}"
        for line in (heading, *summary.listed(self._changes, room), *advice):
            terminalreporter.write_line(line)

    def _command(self) -> str:
        flags = ["--llm-vcr", "--llm-record=all"]
        if hasattr(self._config.option, "block_network"):  # pytest-recording blocks it unless its own mode records
            flags.append("--record-mode=all")
        run, has_parts = test_context.current().run, collects_parts_of_files(self._config.option, self._config.args)
        return shlex.join(["pytest", *flags, *selecting(self._changes, run.known, run, has_parts_of_files=has_parts)])

    def _about_varying_values(self) -> list[str]:
        """The option is given whole, with what it holds already."""
        needed = [item for test in sorted(self._changes) for each in self._changes[test] for item in each["to_ignore"]]
        if not needed:
            return []
        items = [*dict.fromkeys([*(self._config.getini("llmcassette_ignore") or ()), *in_order_of_use(needed)])]
        file = self._config.inipath.name if self._config.inipath else "the [pytest] section of pytest.ini"
        heading = f"llmcassette: some of these values seem to vary by run. If they may, put this in {file}:"
        return [heading, *summary.ini_lines(items, is_toml=file.endswith(".toml"))]
