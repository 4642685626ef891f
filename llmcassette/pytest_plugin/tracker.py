"""Notes each test and its outcome, also those of xdist's workers, and ends the run with the summary."""

import os
from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

from .misses import Misses
from .progress import Progress
from .running import Running


class Tracker:
    def __init__(self, config: pytest.Config, running: Running, progress: Progress, misses: Misses) -> None:
        self._config = config
        self._running, self._progress = running, progress
        self._network, self._misses, self._uses = progress.network, misses, progress.uses
        self._children: dict[tuple[str, ...], dict[str, str]] = {}
        self._folders: set[str] = set()
        self._orphans: dict[str, list[str]] = {}  # each with the tests that must pass before it is deleted
        self._lines: list[str] = []

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        """This sees all of a module's tests, before any is deselected."""
        outcome = yield
        if outcome.excinfo or not (report := outcome.get_result()).passed:
            return
        self._running.run.known.update(node.nodeid for node in report.result if isinstance(node, pytest.Item))
        if isinstance(collector, pytest.Module | pytest.Class):
            classes = (node.name for node in collector.listchain() if isinstance(node, pytest.Class))
            self._children[(str(collector.path), *classes)] = {node.name: node.nodeid for node in report.result}
        self._folders.add(str(collector.path if collector.path.is_dir() else collector.path.parent))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Never dormant: a test may fail before it opens the run's first cassette, which must then drop nothing."""
        if report.outcome != "passed" or hasattr(report, "wasxfail"):
            self._running.failing = report.nodeid
            self._running.not_passed.add(report.nodeid)
            if report.failed:
                self._running.failed.add(report.nodeid)
            self._misses.note(report)
        elif report.when == "call":
            self._running.passed.add(report.nodeid)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        output = getattr(node, "workeroutput", {}).get("llmcassette", {})
        self._uses += output.get("uses", ())
        self._network.live += output.get("live", ())
        self._network.model_calls += output.get("model_calls", 0)
        self._orphans.update(output.get("orphans", ()))
        self._running.run.known.update(output.get("test_ids", ()))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = self._config.option
        self._progress.note_uses(None)
        prune = option.llm_prune and not option.collectonly and session.exitstatus in (0, 1, 5)
        if prune and not getattr(option, "lf", False):  # --lf reports modules as empty
            from .pruning import orphans

            libraries = {self._running.ini_options.get("cassette_library_dir"), *(use["library"] for use in self._uses)}
            self._orphans.update(orphans(self._config, self._folders, libraries - {None}, self._children))
        if hasattr(self._config, "workeroutput"):
            ids = list(self._running.run.known) if self._uses else []
            output = {"uses": self._uses, "orphans": self._orphans, "test_ids": ids, "live": self._network.live}
            self._config.workeroutput["llmcassette"] = output | {"model_calls": self._network.model_calls}
        elif self._uses or prune or self._network.live:
            self._conclude(session, prune)

    def _conclude(self, session: pytest.Session, prune: bool) -> None:
        from .. import tally
        from . import pruning, summary

        most = None if self._config.option.verbose > 0 else summary.MOST_LISTED
        lines, tallies, refusals = self._lines, [use["tally"] for use in self._uses], []
        unplayed = summary.unplayed(self._uses, self._running)
        if prune:
            certain = {path for path, cases in self._orphans.items() if all(map(self._running.has_passed, cases))}
            lines += summary.capped([*pruning.delete_files(certain - {use["path"] for use in self._uses})], most)
            deleted, unplayed = pruning.delete_recordings(unplayed)
            lines += summary.capped(deleted, most)
        lines += summary.grouped(
            ((f"never played: {each.path}: {each.title}", each.test_id) for each in unplayed), most
        )
        lines += summary.grouped(
            ((f"live and not recorded: {line}", where) for line, where in self._network.live), most
        )
        discarded = [use for use in self._uses if use["discarded"]]
        lines += summary.grouped(
            ((f"answers not kept, to read in {use['discarded']}", use["where"]) for use in discarded), most
        )
        lines += summary.grouped(((line, use["where"]) for use in self._uses for line in use["drift"]), most)
        lines += self._misses.lines(self._running.run.known | self._running.passed | self._running.not_passed, most)
        if unplayed and self._config.option.llm_strict:
            refusals.append("--llm-strict fails this run, because of the recordings that were never played")
        if tally.verdicts(tallies) == Counter():
            refusals.append("mode verify fails this run, because it found no model call to compare")
        if refusals:
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        lines += refusals + tally.lines([*tallies, tally.Tally(live=self._network.model_calls)], most)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        here = os.path.join(self._config.invocation_params.dir, "")
        for line in self._lines:
            terminalreporter.write_line(f"llmcassette: {line.replace(f' {here}', ' ')}")
