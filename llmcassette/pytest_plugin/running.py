"""Which test is running and how the tests have ended, and the context that a cassette gets from that."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pytest

from ..errors import CassetteError
from ..session.test_context import Place, Run, TestContext

CONFIG_FIXTURE = "llmcassette_config"


class Running:
    def __init__(self, run: Run, ini_options: Mapping[str, Any]) -> None:
        self.run, self.ini_options = run, ini_options
        self.item: Any = None
        self.test_id: str | None = None
        self.is_covered = False
        self.failing = False  # a subtest has failed
        self.closed: list[Any] = []  # the sessions that the summary has yet to count
        self.passed: set[str] = set()
        self.failed: set[str] = set()
        self.not_passed: set[str] = set()

    def has_passed(self, test_id: str | None) -> bool:
        return test_id in self.passed and test_id not in self.not_passed

    def context(self) -> TestContext:
        given = (getattr(self.item, "funcargs", None) or {}).get(CONFIG_FIXTURE) or {}
        if not isinstance(given, Mapping):
            raise CassetteError(f"the {CONFIG_FIXTURE} fixture must return a dict, not a {type(given).__name__}")
        function, place = getattr(self.item, "function", object), self.item and place_of(self.item)
        options, callbacks = {**self.ini_options, **given}, (lambda: self.failing, self.closed.append)
        return TestContext(self.run, self.test_id, options, *callbacks, function, place, self.is_covered)

    @contextmanager
    def for_no_test(self) -> Iterator[None]:
        """What a shared fixture records belongs to no one test."""
        test_id, self.test_id = self.test_id, None
        try:
            yield
        finally:
            self.test_id = test_id


RUNNING = pytest.StashKey[Running]()


def place_of(item: pytest.Item) -> Place:
    name, bracket, parameters = item.name.partition("[")
    classes = [node.name for node in item.listchain()[:-1] if isinstance(node, pytest.Class)]
    return Place(str(item.path), [*classes, name], bracket + parameters)
