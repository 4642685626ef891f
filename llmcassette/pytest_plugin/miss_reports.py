"""A miss in its test's report: a short traceback, and its cause for the summary."""

import logging
import os
import sysconfig
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import pytest

from ..errors import CassetteMiss

_SECONDS_UNTIL_SHOWN = 1.0
_CAUSE = "llmcassette_cause"  # a field of a test's report, which xdist sends whole
_HAS_MISSED = "llmcassette_has_missed"  # another


class MissedTest(NamedTuple):
    test_id: str
    cause: str  # equal for all misses that one edit brought about
    lines: list[str]  # that show the cause


def missed_test(report: pytest.TestReport) -> MissedTest | None:
    cause = getattr(report, _CAUSE, None)
    if cause is None:
        return None
    return MissedTest(report.nodeid, cause["key"], cause["lines"])


def is_of_a_miss(report: pytest.TestReport) -> bool:
    return getattr(report, _HAS_MISSED, False)


class _WorkerMissPrinter(logging.Handler):
    """A test that waits for a worker which a miss has ended hangs, and pytest never shows what it has captured."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__()
        self._timers: list[threading.Timer] = []
        self._hook_before: Callable[[threading.ExceptHookArgs], object] | None = None
        with suppress(OSError):  # there is no standard error
            self._terminal = os.dup(2)  # now, while nothing is captured
            logging.getLogger("llmcassette.workers").addHandler(self)
            config.add_cleanup(self._remove)

    def emit(self, record: logging.LogRecord) -> None:
        text = f"\n{record.getMessage()}\n".encode(errors="replace")
        timer = threading.Timer(_SECONDS_UNTIL_SHOWN, os.write, (self._terminal, text))
        timer.daemon = True
        self._timers.append(timer)
        timer.start()
        if threading.excepthook != self._unless_miss:
            self._hook_before, threading.excepthook = threading.excepthook, self._unless_miss

    def _unless_miss(self, ended: threading.ExceptHookArgs) -> None:
        """pytest would warn of a miss that ends a thread, although it fails the test too."""
        if self._hook_before and not isinstance(ended.exc_value, CassetteMiss):
            self._hook_before(ended)

    def cancel(self) -> None:
        """For a test that has ended, whose report shows the miss."""
        while self._timers:
            self._timers.pop().cancel()
        if self._hook_before and threading.excepthook == self._unless_miss:
            threading.excepthook = self._hook_before

    def _remove(self) -> None:
        logging.getLogger("llmcassette.workers").removeHandler(self)
        self.cancel()
        os.close(self._terminal)


class MissReports:
    def __init__(self, config: pytest.Config) -> None:
        self._option = config.option
        self._printer = _WorkerMissPrinter(config)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[Any]) -> Generator[None, Any, None]:
        self._printer.cancel()
        with pytest.MonkeyPatch.context() as patch:
            if call.excinfo and self._is_shortened(call.excinfo):  # pytest takes 0.2 s to show an SDK's frames
                patch.setitem(vars(item), "repr_failure", self._short_traceback)
            outcome = yield
        miss = _first_miss(call.excinfo.value) if call.excinfo else None
        if call.excinfo is None or miss is None:
            return
        report = outcome.get_result()
        setattr(report, _HAS_MISSED, True)
        if not report.failed:
            return
        message = miss.args[0] if miss.args else None
        if cause := getattr(message, "cause", None):
            setattr(report, _CAUSE, {"key": str(cause.key), "lines": [str(line) for line in cause.lines]})
        if self._is_shortened(call.excinfo):
            report.longrepr = self._short_traceback(call.excinfo)
        if self._option.tbstyle not in ("line", "no"):
            _leave_to_traceback(report, miss)

    def _is_shortened(self, error: pytest.ExceptionInfo[BaseException]) -> bool:
        is_miss = isinstance(error.value, CassetteMiss)
        return is_miss and not self._option.fulltrace and self._option.tbstyle in ("auto", "long", "short")

    def _short_traceback(self, error: pytest.ExceptionInfo[BaseException], *_: object, **__: object) -> object:
        error.traceback = error.traceback.filter(lambda entry: not _is_library(str(entry.path))) or error.traceback[-1:]
        style: Literal["long", "short"] = "long" if self._option.tbstyle == "long" else "short"
        return error.getrepr(self._option.showlocals, style, tbfilter=False, chain=False)


def _leave_to_traceback(report: pytest.TestReport, miss: CassetteMiss) -> None:
    """A worker's miss is in the captured log too, and on CI pytest's short summary repeats a whole message."""
    report.sections = [(title, text.replace(str(miss), "(shown above)")) for title, text in report.sections]
    if crash := getattr(report.longrepr, "reprcrash", None):
        crash.message = crash.message.partition("\n")[0]


def _is_library(file: str) -> bool:
    ours = os.path.dirname(os.path.dirname(__file__))
    homes = (sysconfig.get_path("stdlib") + os.sep, ours + os.sep, "<frozen")
    return file.startswith(homes) or "site-packages" in file or "dist-packages" in file


def _first_miss(error: BaseException) -> CassetteMiss | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_first_miss, error.exceptions)), None)
    return error if isinstance(error, CassetteMiss) else None
