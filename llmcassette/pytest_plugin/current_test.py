"""Which test is running, and the context that a cassette gets from that."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from ..core.test_context import Proofs, Run, TestContext
from ..errors import CassetteError
from .collected import CollectedTests
from .dormant import DormantPlugins
from .identity import id_of, name_of
from .outcomes import Outcomes

if TYPE_CHECKING:
    from ..assembly import Assembly
    from ..block import Block
    from ..core.orphans import Orphans
    from .attempt import Attempt

CONFIG_FIXTURE = "llmcassette_config"


class CurrentTest:
    """Never dormant, since the suite's first cassette must know its test."""

    def __init__(
        self,
        config: pytest.Config,
        run: Run,
        ini_options: Mapping[str, Any],
        outcomes: Outcomes,
        collected: CollectedTests,
        dormant: DormantPlugins,
    ) -> None:
        self.run, self.ini_options, self.outcomes = run, ini_options, outcomes
        self._config, self._collected, self._dormant = config, collected, dormant
        self._orphans: dict[str | None, Orphans] = {}  # by the library
        self.item: pytest.Item | None = None
        self.block: Block | None = None  # that covers the test and its fixtures
        self.closed: list[Assembly] = []  # the cassettes that the summary has yet to count
        self.on_end: list[Callable[[pytest.Item], None]] = []
        self._is_for_no_test = False
        self._has_begun = False
        self._attempt: Attempt | None = None  # made when it first needs a cassette
        self._of_repetitions: Proofs = {}  # what one repetition of a test has needed, no other drops

    def context(self) -> TestContext:
        self._dormant.wake()
        item = self.item
        given = (getattr(item, "funcargs", None) or {}).get(CONFIG_FIXTURE) or {}
        if not isinstance(given, Mapping):
            raise CassetteError(f"the {CONFIG_FIXTURE} fixture must return a dict, not a {type(given).__name__}")
        context = TestContext(
            self.run,
            options={**self.ini_options, **given},
            on_close=self.closed.append,
            function=getattr(item, "function", None),
            name=name_of(item) if item else None,
            block=self.block,
            tests_naming=self._collected.tests_naming,
            orphans=self._orphans_with if item else None,
        )
        if item is None or self._is_for_no_test:
            failed_before = {*self.outcomes.failed}
            return context._replace(may_span_tests=True, has_failed=lambda: not self.outcomes.failed <= failed_before)
        from .attempt import Attempt

        attempt = self._attempt = self._attempt or Attempt(self._of_repetitions if id_of(item) != item.nodeid else {})

        def on_close(assembly: "Assembly") -> None:
            attempt.closed.append(assembly)
            self.closed.append(assembly)

        return context._replace(
            test_id=id_of(item),
            proofs=attempt.proofs,
            has_failed=self._is_failing,
            on_close=on_close,
            fixture_value=partial(_fixture_value, item) if hasattr(item, "_request") else None,
        )

    def _orphans_with(self, library: str | None) -> "Orphans":
        """They are searched for once, when the first test lacks its cassette."""
        if library not in self._orphans:
            from ..core.orphans import Orphans
            from .orphan_search import OrphanSearch

            libraries = map(os.path.abspath, filter(None, [library, self.ini_options.get("cassette_library_dir")]))
            search = OrphanSearch(self._config, self._collected, libraries)
            self._orphans[library] = Orphans(found.orphan for found in search.in_project())
        return self._orphans[library]

    def _is_failing(self) -> bool:
        """A unittest case has its failures reported only after its cleanups."""
        return self.item is not None and (self.outcomes.is_failing or bool(getattr(self.item, "_excinfo", None)))

    @property
    def has_passed(self) -> bool:
        """So far, in this attempt."""
        return self.outcomes.was_called and not self.outcomes.is_failing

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
        self.outcomes.begin_attempt()
        outcome = yield
        self._end(is_interrupted=outcome.excinfo is not None)

    def begin_attempt(self, item: pytest.Item) -> None:
        """Another plugin may run a failed test again."""
        if self._has_begun:
            self._end_attempt(has_passed=self.has_passed, is_superseded=item is self.item and not self.has_passed)
        self.item, self._has_begun = item, True
        self.outcomes.begin_attempt()

    def _end_attempt(self, *, has_passed: bool, is_superseded: bool = False) -> None:
        block, attempt = self.block, self._attempt
        self.block, self._attempt, self._has_begun = None, None, False
        if block:  # it was interrupted before its teardown
            block.close(KeyboardInterrupt(), failed=True)
        if attempt:
            attempt.end(has_passed=has_passed)
            if is_superseded:
                attempt.withdraw()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, exitstatus: int) -> None:
        """Another plugin may run tests without `pytest_runtest_protocol`."""
        self._end(is_interrupted=exitstatus == pytest.ExitCode.INTERRUPTED)

    def _end(self, *, is_interrupted: bool) -> None:
        if self.item is None:
            return
        if is_interrupted:
            self.outcomes.failed.add(id_of(self.item))
        self._end_attempt(has_passed=self.has_passed and not is_interrupted)
        for tell in self.on_end:
            tell(self.item)
        self.item = None


def _fixture_value(item: Any, name: str) -> object:
    try:
        return item._request.getfixturevalue(name)
    except pytest.FixtureLookupError as error:
        if error.argname != name:
            raise
        raise CassetteError(f"the option bind names the fixture {name!r}, but this test has no such fixture") from None


CURRENT_TEST = pytest.StashKey[CurrentTest]()
