"""Misses in pytest's report: short tracebacks, and in the summary one entry for each cause."""

import logging
import os
import shlex
import sysconfig
import threading
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

import pytest

from ..errors import CassetteMiss

_SECONDS_UNTIL_SHOWN = 1.0


class _PastCapture(logging.Handler):
    """A test that waits for a worker which a miss has ended hangs, and pytest never shows what it has captured."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__()
        self._timers: list[threading.Timer] = []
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

    def cancel(self) -> None:
        """For a test that has ended, whose report shows the miss."""
        while self._timers:
            self._timers.pop().cancel()

    def _remove(self) -> None:
        logging.getLogger("llmcassette.workers").removeHandler(self)
        self.cancel()
        os.close(self._terminal)


class Misses:
    """It learns of them through test reports, which xdist sends on."""

    def __init__(self, config: pytest.Config) -> None:
        self._config: Any = config
        self._causes: dict[str, tuple[list[str], list[str]]] = {}  # the lines that show each, and its tests
        self._past_capture = _PastCapture(config)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[Any]) -> Generator[None, Any, None]:
        self._past_capture.cancel()
        with pytest.MonkeyPatch.context() as patch:
            if call.excinfo and self._is_shortened(call.excinfo):  # pytest takes 0.2 s to show an SDK's frames
                patch.setitem(vars(item), "repr_failure", self._short_traceback)
            outcome = yield
        if not call.excinfo or not (miss := _first_miss(call.excinfo.value)):
            return
        if not (report := outcome.get_result()).failed:
            return
        if cause := getattr(miss.args[0] if miss.args else None, "cause", None):
            report.llmcassette_cause = [str(cause.key), *map(str, cause.lines)]
        if self._is_shortened(call.excinfo):
            report.longrepr = self._short_traceback(call.excinfo)

    def _is_shortened(self, error: pytest.ExceptionInfo[BaseException]) -> bool:
        option = self._config.option
        is_miss = isinstance(error.value, CassetteMiss)
        return is_miss and not option.fulltrace and option.tbstyle in ("auto", "long", "short")

    def _short_traceback(self, error: pytest.ExceptionInfo[BaseException], *_: Any, **__: Any) -> Any:
        error.traceback = error.traceback.filter(lambda entry: not _is_library(str(entry.path))) or error.traceback[-1:]
        style: Any = "long" if self._config.option.tbstyle == "long" else "short"
        return error.getrepr(self._config.option.showlocals, style, tbfilter=False, chain=False)

    def note(self, report: pytest.TestReport) -> None:
        if cause := getattr(report, "llmcassette_cause", None):
            tests = self._causes.setdefault(cause[0], (cause[1:], []))[1]
            tests += [report.nodeid] * (report.nodeid not in tests)

    def lines(self, known: set[str], most: int | None) -> Iterator[str]:
        causes = sorted(self._causes.values(), key=lambda cause: (-len(cause[1]), cause[0]))
        for shown, tests in causes[:most]:
            yield "\n".join(
                [f"{len(tests):,} test{'s' * (len(tests) > 1)} missed:", *(f"    {line}" for line in shown)]
            )
            yield f"  to record {'them' if tests[1:] else 'it'}: {self._command(tests, known)}"
        if most and (rest := [test for _, tests in causes[most:] for test in tests]):
            yield f"and {len(rest):,} more missed, for {len(causes) - most:,} other causes, which -v lists"

    def _command(self, tests: list[str], known: set[str]) -> str:
        """A file or function whose tests are all among these is named as a whole."""
        ids, names = set(tests), []
        every, ours = (Counter(name for test in each for name in _wholes(test)) for each in (known, ids))
        for test in sorted(ids):
            names.append(next(name for name in _wholes(test) if every[name] == ours[name]))
        return shlex.join(["pytest", "--llm-record=changed", *map(self._from_here, dict.fromkeys(names))])

    def _from_here(self, test_id: str) -> str:
        file, *rest = test_id.partition("::")
        return "".join([os.path.relpath(self._config.rootpath / file, self._config.invocation_params.dir), *rest])


def _is_library(file: str) -> bool:
    ours = os.path.dirname(os.path.dirname(__file__))
    homes = (sysconfig.get_path("stdlib") + os.sep, ours + os.sep, "<frozen")
    return file.startswith(homes) or "site-packages" in file or "dist-packages" in file


def _wholes(test_id: str) -> list[str]:
    return list(dict.fromkeys([test_id.partition("::")[0], test_id.partition("[")[0], test_id]))


def _first_miss(error: BaseException) -> CassetteMiss | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_first_miss, error.exceptions)), None)
    return error if isinstance(error, CassetteMiss) else None
