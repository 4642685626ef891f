"""Ends the cassette of a test that has the marker or the fixture."""

from collections.abc import Generator
from typing import Any

import pytest

from .running import RUNNING

BLOCK = pytest.StashKey[Any]()


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    """A swallowed miss fails the test itself, not its teardown."""
    outcome = yield
    if block := item.stash.get(BLOCK, None):
        try:
            block.assembly.problems.raise_swallowed(outcome.exception)
        except BaseException as error:
            outcome.force_exception(error)


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, Any, None]:
    """Only now is it known whether the test and all its fixtures ended well."""
    outcome = yield
    if block := item.stash.get(BLOCK, None):
        del item.stash[BLOCK]
        try:
            block.close(outcome.exception, failed=not item.config.stash[RUNNING].has_passed(item.nodeid))
        except BaseException as error:
            outcome.force_exception(error)
