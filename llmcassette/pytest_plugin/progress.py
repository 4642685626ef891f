"""Follows each test from its start to its end, once the suite is seen to use us."""

from collections.abc import Generator
from typing import Any

import pytest

from .network import Network
from .running import Running


class Progress:
    def __init__(self, running: Running, network: Network) -> None:
        self._running, self.network = running, network
        self.uses: list[dict[str, Any]] = []  # from `summary.use_of`

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._end()  # of the test within which these hooks were registered
        self._running.item = item
        self.network.end_watch("outside any test")
        outcome = yield
        if outcome.exception:  # such as Ctrl-C
            self._running.failed.add(item.nodeid)
        self._end()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Another plugin may run a failed test again."""
        self._running.item, self._running.failing = item, None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, exitstatus: int) -> None:
        if self._running.item and exitstatus == pytest.ExitCode.INTERRUPTED:
            self._running.failed.add(self._running.item.nodeid)
        self._end()

    def _end(self) -> None:
        if item := self._running.item:
            self.network.end_watch(f"{item.nodeid}, with no cassette")
            self.note_uses(item)
            self._running.item = None

    def note_uses(self, item: pytest.Item | None) -> None:
        while self._running.closed:
            from .summary import use_of

            assembly = self._running.closed.pop(0)
            if item and item.nodeid not in self._running.failed:
                assembly.mark_finished()
            self.network.note(assembly.watch, item.nodeid if item else assembly.setup.location.path)
            self.uses.append(use_of(assembly, item))
