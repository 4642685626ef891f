"""Ends the cassette of a test that has the marker or the fixture."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from .current_test import CURRENT_TEST

if TYPE_CHECKING:
    from ..block import Block

BLOCK: "pytest.StashKey[Block]" = pytest.StashKey()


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
        has_passed = item.config.stash[CURRENT_TEST].outcomes.has_passed(item.nodeid)
        try:
            block.close(outcome.exception, failed=not has_passed)
        except BaseException as error:
            outcome.force_exception(error)
