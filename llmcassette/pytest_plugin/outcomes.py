"""How each test has ended, also those of xdist's workers."""

import pytest

from .miss_reports import MissedTest, missed_test


class Outcomes:
    """Never dormant: a test may fail before it opens the run's first cassette, which must then drop nothing."""

    def __init__(self) -> None:
        self._passed_call: set[str] = set()
        self._not_passed: set[str] = set()  # in some phase: failed, skipped or expected to fail
        self.failed: set[str] = set()  # or were interrupted
        self.missed: list[MissedTest] = []
        self.failing: str | None = None  # the test whose setup, call or subtest was the last not to pass

    def has_passed(self, test_id: str | None) -> bool:
        return test_id in self._passed_call and test_id not in self._not_passed

    def reported(self) -> set[str]:
        return self._passed_call | self._not_passed

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.outcome != "passed" or hasattr(report, "wasxfail"):
            self.failing = report.nodeid
            self._not_passed.add(report.nodeid)
            if report.failed:
                self.failed.add(report.nodeid)
            if missed := missed_test(report):
                self.missed.append(missed)
        elif report.when == "call":
            self._passed_call.add(report.nodeid)
