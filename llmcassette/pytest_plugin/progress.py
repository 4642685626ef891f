"""Follows each test from its start to its end, once the suite is seen to use us."""

from collections.abc import Generator
from typing import Any

import pytest

from .misses import Misses
from .network import Network
from .running import Running


class Progress:
    def __init__(self, running: Running, network: Network, misses: Misses) -> None:
        self._running, self.network, self.misses = running, network, misses
        self.uses: list[dict[str, Any]] = []  # from `summary.use_of`
        self._saw_start = False  # not of the test within which these hooks were registered
        self._has_failed = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._running.item, self._saw_start = item, True
        self.network.end_watch("outside any test")
        outcome = yield
        self._has_failed |= outcome.exception is not None  # such as Ctrl-C
        self._end(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Another plugin may run a failed test again."""
        self._running.item = item
        self._running.failing = self._has_failed = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed or hasattr(report, "wasxfail"):
            self._running.not_passed.add(report.nodeid)
            self._running.failing = report.nodeid == self._running.test_id
            self._has_failed |= not (report.passed or report.skipped)
            self.misses.note(report)
        elif report.when == "call":
            self._running.passed.add(report.nodeid)

    def pytest_runtest_logfinish(self) -> None:
        if not self._saw_start and self._running.item:
            self._end(self._running.item)

    def _end(self, item: pytest.Item) -> None:
        self.network.end_watch(f"{item.nodeid}, with no cassette")
        self.note_uses(item)
        self._running.item, self._running.failing = None, False

    def note_uses(self, item: pytest.Item | None) -> None:
        while self._running.closed:
            from .summary import use_of

            session = self._running.closed.pop(0)
            if item and not self._has_failed:
                session.settle()
            self.network.note(session.watch, item.nodeid if item else session.location.path)
            self.uses.append(use_of(session, item))
