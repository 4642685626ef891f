"""Keeps the cassette of a decorated unittest method open from `setUp` to the last cleanup.

A decorator on a method never sees its class, so this is a patch on `TestCase.run`.
"""

import sys
from functools import cache
from typing import Any

from .block import Block
from .core.proof import Doubt
from .decoration import Decoration, current_test, decoration_of, own_test
from .errors import CassetteMiss
from .transports.patching import Function, Patches, Target


class _CoveredCase:
    def __init__(self, case: Any, method: Function, decoration: Decoration) -> None:
        self._case, self._method, self._decoration = case, method, decoration
        self._own_set_up = case.setUp
        self._block: Block | None = None

    def run(self, below: Function, result: Any) -> Any:
        __tracebackhide__ = True
        previous, self._case.setUp = own_test.get(), self._set_up
        try:
            result = below(self._case, result)
        except BaseException as interruption:
            if self._block:
                self._block.close(interruption, failed=True)
            raise
        finally:
            del self._case.setUp
            own_test.set(previous)
        try:
            if self._block:
                self._close(self._block, result)
        except (Exception, CassetteMiss):
            result.addError(self._case, sys.exc_info())
        return result

    def _set_up(self) -> None:
        """It opens here, so that a skipped test opens nothing, and a bad cassette fails only its own test."""
        __tracebackhide__ = True
        self._outcome = self._case._outcome
        self._block = Block(self._decoration.assembled(self._case), ambient=True)
        own_test.set(self._block.assembly.setup.test._replace(function=self._method, block=self._block))
        self._own_set_up()

    def _close(self, block: Block, result: Any) -> None:
        is_to_fail = any(getattr(each, "__unittest_expecting_failure__", False) for each in (self._case, self._method))
        is_skipped = any(case is self._case for case, _ in getattr(result, "skipped", [])[-1:])
        has_passed = self._outcome.success and not is_to_fail
        block.close(failed=not has_passed)
        if is_skipped or is_to_fail:
            block.assembly.mark_finished()
        if not has_passed:  # which also concerns the blocks within the test
            for proof in (block.assembly.setup.test.proofs or {}).values():
                proof.doubt(Doubt.FAILED)


def _run(below: Function) -> Function:
    def run(case: Any, result: Any = None) -> Any:
        __tracebackhide__ = True
        method: Any = getattr(case, case._testMethodName, None)
        decoration = decoration_of(method)
        if decoration is None or not decoration.covers_fixtures or decoration_of(current_test().function) is decoration:
            return below(case, result)
        return _CoveredCase(case, method, decoration).run(below, result)

    return run


@cache
def install() -> None:
    Patches([Target("unittest.case", "TestCase", "run", _run, is_optional=True)]).install()
