"""Which test is running, and the context that a cassette gets from that."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pytest

from ..core.test_context import Run, TestContext, TestName
from ..errors import CassetteError
from .dormant import DormantPlugins
from .outcomes import Outcomes

if TYPE_CHECKING:
    from ..assembly import Assembly

CONFIG_FIXTURE = "llmcassette_config"


class CurrentTest:
    """Never dormant, since the suite's first cassette must know its test."""

    def __init__(self, run: Run, ini_options: Mapping[str, Any], outcomes: Outcomes, dormant: DormantPlugins) -> None:
        self.run, self.ini_options, self.outcomes = run, ini_options, outcomes
        self._dormant = dormant
        self.item: pytest.Item | None = None
        self.is_covered = False  # the marker or the fixture has opened its cassette
        self.closed: list[Assembly] = []  # the cassettes that the summary has yet to count
        self.on_end: list[Callable[[pytest.Item], None]] = []
        self._is_for_no_test = False

    def context(self) -> TestContext:
        self._dormant.wake()
        item = self.item
        given = (getattr(item, "funcargs", None) or {}).get(CONFIG_FIXTURE) or {}
        if not isinstance(given, Mapping):
            raise CassetteError(f"the {CONFIG_FIXTURE} fixture must return a dict, not a {type(given).__name__}")
        return TestContext(
            self.run,
            test_id=item.nodeid if item and not self._is_for_no_test else None,
            options={**self.ini_options, **given},
            has_failed=self._is_failing,
            on_close=self.closed.append,
            function=getattr(item, "function", None),
            name=name_of(item) if item else None,
            is_covered=self.is_covered,
        )

    def _is_failing(self) -> bool:
        return self.item is not None and self.outcomes.failing == self.item.nodeid

    @contextmanager
    def for_no_test(self) -> Iterator[None]:
        """What a shared fixture records belongs to no one test."""
        before, self._is_for_no_test = self._is_for_no_test, True
        try:
            yield
        finally:
            self._is_for_no_test = before

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self.item = item
        outcome = yield
        self._end(is_interrupted=outcome.excinfo is not None)

    def begin_attempt(self, item: pytest.Item) -> None:
        """Another plugin may run a failed test again."""
        self.item = item
        self.outcomes.failing = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, exitstatus: int) -> None:
        """Another plugin may run tests without `pytest_runtest_protocol`."""
        self._end(is_interrupted=exitstatus == pytest.ExitCode.INTERRUPTED)

    def _end(self, *, is_interrupted: bool) -> None:
        if self.item is None:
            return
        if is_interrupted:
            self.outcomes.failed.add(self.item.nodeid)
        for tell in self.on_end:
            tell(self.item)
        self.item = None


CURRENT_TEST = pytest.StashKey[CurrentTest]()


def name_of(item: pytest.Item) -> TestName:
    name, bracket, parameters = item.name.partition("[")
    classes = [node.name for node in item.listchain()[:-1] if isinstance(node, pytest.Class)]
    return TestName(str(item.path), [*classes, name], bracket + parameters)
