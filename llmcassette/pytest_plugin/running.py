"""Which test is running and how the tests have ended, and the context that a cassette gets from that."""

import threading
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pytest

from ..core.test_context import Run, TestContext, TestName
from ..errors import CassetteError

CONFIG_FIXTURE = "llmcassette_config"


class _UnderWay:
    """Never dormant, since the suite's first cassette must know its test."""

    item: pytest.Item | None = None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self.item = item
        yield
        self.item = None


class Running:
    def __init__(self, run: Run, ini_options: Mapping[str, Any], config: pytest.Config) -> None:
        self.run, self.ini_options, self._config = run, ini_options, config
        self._waking = threading.RLock()
        self._under_way = _UnderWay()
        config.pluginmanager.register(self._under_way)
        self.dormant: list[object] = []  # plugins whose hooks would slow each test of a suite that does not use us
        self.item: Any = None
        self._is_for_no_test = False
        self.is_covered = False
        self.failing: str | None = None  # the test whose setup, call or subtest was the last not to pass
        self.closed: list[Any] = []  # the sessions that the summary has yet to count
        self.passed: set[str] = set()
        self.failed: set[str] = set()
        self.not_passed: set[str] = set()

    @property
    def test_id(self) -> str | None:
        return None if self.item is None or self._is_for_no_test else str(self.item.nodeid)

    def has_passed(self, test_id: str | None) -> bool:
        return test_id in self.passed and test_id not in self.not_passed

    def _is_failing(self) -> bool:
        return self.item is not None and self.failing == self.item.nodeid

    def wake(self) -> None:
        """For when the suite is first seen to use us, which may be within a test."""
        with self._waking:
            dormant, self.dormant = self.dormant, []
            if dormant:
                self.item = self._under_way.item
            for plugin in dormant:
                self._config.pluginmanager.register(plugin)

    def context(self) -> TestContext:
        self.wake()
        given = (getattr(self.item, "funcargs", None) or {}).get(CONFIG_FIXTURE) or {}
        if not isinstance(given, Mapping):
            raise CassetteError(f"the {CONFIG_FIXTURE} fixture must return a dict, not a {type(given).__name__}")
        function, place = getattr(self.item, "function", object), self.item and name_of(self.item)
        options, callbacks = {**self.ini_options, **given}, (self._is_failing, self.closed.append)
        return TestContext(self.run, self.test_id, options, *callbacks, function, place, self.is_covered)

    @contextmanager
    def for_no_test(self) -> Iterator[None]:
        """What a shared fixture records belongs to no one test."""
        before, self._is_for_no_test = self._is_for_no_test, True
        try:
            yield
        finally:
            self._is_for_no_test = before


RUNNING = pytest.StashKey[Running]()


def name_of(item: pytest.Item) -> TestName:
    name, bracket, parameters = item.name.partition("[")
    classes = [node.name for node in item.listchain()[:-1] if isinstance(node, pytest.Class)]
    return TestName(str(item.path), [*classes, name], bracket + parameters)
