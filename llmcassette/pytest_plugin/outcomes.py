"""How each test has ended, also those of xdist's workers. Of a test that is run again, the last attempt counts."""

import pytest

from .miss_reports import MissedTest, is_of_a_miss, missed_test

TEST_ID = "llmcassette_test_id"  # a field of a report, where `id_of` is not its node's id


class Outcomes:
    """Never dormant: a test may fail before it opens the run's first cassette, which must then drop nothing."""

    def __init__(self) -> None:
        self._passed_call: set[str] = set()
        self._not_passed: set[str] = set()  # in some phase: failed, skipped or expected to fail
        self.failed: set[str] = set()  # or were interrupted
        self.missed: list[MissedTest] = []
        self.has_missed = False  # also where no cause is known
        self.begin_attempt()

    def begin_attempt(self) -> None:
        self.is_failing = False  # the setup, call or a subtest of the running attempt has not passed
        self.was_called = False

    def has_passed(self, test_id: str | None) -> bool:
        return test_id in self._passed_call and test_id not in self._not_passed

    def reported(self) -> set[str]:
        return self._passed_call | self._not_passed

    def note_in_attempt(self, report: pytest.TestReport) -> None:
        self.is_failing |= not _is_pass(report)
        self.was_called |= report.when == "call"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.note_in_attempt(report)
        test_id = getattr(report, TEST_ID, None) or report.nodeid
        if _is_pass(report):
            if report.when == "call":
                self._passed_call.add(test_id)
        elif report.failed or report.skipped or report.passed:
            self._not_passed.add(test_id)
            if report.failed:
                self.failed.add(test_id)
            self.has_missed |= is_of_a_miss(report)
            if missed := missed_test(report):  # a repetition can be selected only by its function's name
                self.missed.append(missed._replace(test_id=test_id if test_id == report.nodeid else _function(test_id)))
        else:  # it is to be run again
            for tests in (self._passed_call, self._not_passed, self.failed):
                tests.discard(test_id)


def _is_pass(report: pytest.TestReport) -> bool:
    return report.outcome == "passed" and not hasattr(report, "wasxfail")


def _function(test_id: str) -> str:
    return test_id.partition("[")[0]
