"""Ends the cassette of a test that has the decorator, the marker or the fixture."""

from collections.abc import Generator
from typing import Any

import pytest

from .current_test import CURRENT_TEST
from .identity import id_of
from .outcomes import TEST_ID


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    """A swallowed miss fails the test itself, not its teardown."""
    outcome = yield
    if block := item.config.stash[CURRENT_TEST].block:
        try:
            block.assembly.problems.raise_swallowed(outcome.exception)
        except BaseException as error:
            outcome.force_exception(error)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """A plugin that reruns tests logs their reports only after the teardown."""
    outcome = yield
    if not outcome.excinfo:
        report = outcome.get_result()
        item.config.stash[CURRENT_TEST].outcomes.note_in_attempt(report)
        if (test_id := id_of(item)) != item.nodeid:
            setattr(report, TEST_ID, test_id)


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, Any, None]:
    """Only now is it known whether the test and all its fixtures ended well."""
    outcome = yield
    current = item.config.stash[CURRENT_TEST]
    block, current.block = current.block, None
    if block:
        try:
            block.close(outcome.exception, failed=not current.has_passed)
        except BaseException as error:
            outcome.force_exception(error)
