"""The connections that no cassette records: blocked for the whole run, or named in its summary."""

from collections.abc import Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from ..core import modes
from ..errors import CassetteError, CassetteMiss
from ..options import Options, checked
from ..transports import outside
from . import settings
from .current_test import CurrentTest

if TYPE_CHECKING:
    from ..transports.watch import Watch


class StrayConnections:
    def __init__(self, config: pytest.Config, current: CurrentTest) -> None:
        self._current = current
        self._watch: Watch | None = None  # of the test that is running, or of the time between tests
        self._blocked: list[CassetteMiss] = []
        self.live: list[tuple[str, str]] = []  # what connected where, and the test
        self.model_calls = 0
        self._blocks = bool(current.ini_options.get("block_network"))
        self._allows_remote_models = current.run.mode != "none"
        self._replays_only = self.was_asked_for = False
        with suppress(CassetteError):  # the first cassette reports a bad variable
            asked = settings.given_mode(config, config.option, current.ini_options)
            self._replays_only = (asked or modes.default_mode()) == "none"
            # Where only `CI` implies the mode, a suite that does not use us is not to be touched.
            self.was_asked_for = asked == "none" or self._blocks
            if self.was_asked_for:
                from ..transports.install import install

                install()
                was_covering, outside.covers_workers = outside.covers_workers, True
                config.add_cleanup(lambda: setattr(outside, "covers_workers", was_covering))
        previous, outside.watch = outside.watch, self._current_watch
        config.add_cleanup(lambda: setattr(outside, "watch", previous))
        current.on_end.append(lambda item: self._end_watch(f"{item.nodeid}, with no cassette"))

    @property
    def is_watching(self) -> bool:
        return self._blocks or self._replays_only

    def _current_watch(self) -> "Watch | None":
        if not self.is_watching:
            return None
        from ..stages.ignored_hosts import IgnoredHosts
        from ..transports.watch import Watch

        options = Options(**checked(self._current.context().options))  # the fixture may have run by now
        ignored, blocks = IgnoredHosts(options.ignore_hosts, options.ignore_localhost), options.block_network
        self._watch = self._watch or Watch(
            fail=self._fail,
            ignored=ignored,
            blocks_network=blocks,
            allows_models=True,
            allows_remote_models=self._allows_remote_models,
            logs=False,
            names_others=False,
        )
        self._watch.ignored, self._watch.blocks_network = ignored, blocks
        return self._watch

    def _fail(self, message: str) -> NoReturn:
        miss = CassetteMiss(message)
        self._blocked.append(miss)
        raise miss

    def note(self, watch: "Watch", where: str) -> None:
        self.live += [(line, where) for line in sorted(watch.named)]

    def _end_watch(self, where: str) -> None:
        watch, self._watch = self._watch, None
        if watch:
            self.model_calls += watch.model_calls
            self.note(watch, where)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, Any, None]:
        self._end_watch("outside any test")
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, Any, None]:
        """A blocked connection fails each phase of a test, even if its miss was swallowed."""
        outcome = yield
        blocked, self._blocked = self._blocked, []
        if blocked and outcome.exception not in blocked and not isinstance(outcome.exception, KeyboardInterrupt):
            outcome.force_exception(blocked[0])

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        outcome = yield
        blocked, self._blocked = self._blocked, []
        if blocked and not outcome.excinfo and not outcome.get_result().failed:
            report = outcome.get_result()
            report.outcome, report.longrepr, report.result = "failed", f"CassetteMiss: {blocked[0]}", []

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._end_watch("outside any test")
        self._blocks = self._replays_only = False  # reporters may upload their results
