"""Gathers what the tests did, also those of xdist's workers, and ends the run with the summary."""

import os
from collections import Counter
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypedDict

import pytest

from .collected import CollectedTests
from .current_test import CurrentTest
from .identity import id_of
from .stray_connections import StrayConnections

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

    from .cassette_use import CassetteUse
    from .pruning import Orphan
    from .unplayed import Unplayed

_MOST_LISTED = 10
_COMPLETE_RUN = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


class _WorkerOutput(TypedDict):
    uses: "list[CassetteUse]"
    orphans: "dict[str, Orphan]"
    collected: list[str]
    test_ids: list[str]
    live: list[tuple[str, str]]
    model_calls: int


class Summary:
    def __init__(
        self, config: pytest.Config, current: CurrentTest, collected: CollectedTests, strays: StrayConnections
    ) -> None:
        self._config, self._current, self._collected, self._strays = config, current, collected, strays
        self._outcomes = current.outcomes
        self._uses: list[CassetteUse] = []
        self._orphans: dict[str, Orphan] = {}  # by path
        self.lines: list[str] = []
        current.on_end.append(self._note_uses)

    def _note_uses(self, item: pytest.Item | None) -> None:
        while self._current.closed:
            from .cassette_use import use_of

            assembly = self._current.closed.pop(0)
            if item and id_of(item) not in self._outcomes.failed:
                assembly.mark_finished()
            use = use_of(assembly, item)
            self._strays.note(assembly.watch, use["where"])
            self._uses.append(use)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        output: _WorkerOutput | None = getattr(node, "workeroutput", {}).get("llmcassette")
        if output is None:  # the worker has crashed
            return
        self._uses += output["uses"]
        self._strays.live += output["live"]
        self._strays.model_calls += output["model_calls"]
        self._orphans.update(output["orphans"])
        self._current.run.known.update(output["test_ids"])
        self._current.run.collected.update(output["collected"])

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = self._config.option
        self._note_uses(None)
        prunes = option.llm_prune and not option.collectonly and session.exitstatus in _COMPLETE_RUN
        if prunes and not getattr(option, "lf", False):  # --lf reports modules as empty
            self._find_orphans()
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["llmcassette"] = _WorkerOutput(
                uses=self._uses,
                orphans=self._orphans,
                test_ids=list(self._current.run.known) if self._uses else [],
                collected=list(self._current.run.collected) if self._uses else [],
                live=self._strays.live,
                model_calls=self._strays.model_calls,
            )
        elif self._uses or prunes or self._strays.live:
            self._conclude(session, prunes=prunes)

    def _find_orphans(self) -> None:
        from .pruning import orphans

        libraries = {self._current.ini_options.get("cassette_library_dir"), *(use["library"] for use in self._uses)}
        self._orphans.update(orphans(self._config, self._collected, filter(None, libraries)))

    def _conclude(self, session: pytest.Session, *, prunes: bool) -> None:
        from .. import tally
        from .summary_lines import grouped, miss_lines
        from .unplayed import has_whole_suite_passed, never_played

        most = None if self._config.option.verbose > 0 else _MOST_LISTED
        is_whole = cache(partial(has_whole_suite_passed, session, self._outcomes, self._current.run))
        if prunes:
            self._prune_files(most)
        unplayed = never_played(self._uses, self._outcomes, self._current.run, is_whole)
        unplayed = self._drop(unplayed, most, prunes=prunes)
        discarded = [use for use in self._uses if use["discarded"]]
        for lines_with_tests in (
            [(f"never played: {each.path}: {each.title}", each.where) for each in unplayed],
            [(f"live and not recorded: {line}", where) for line, where in self._strays.live],
            [(f"answers not kept, to read in {use['discarded']}", use["where"]) for use in discarded],
            [(line, use["where"]) for use in self._uses for line in use["drift"]],
        ):
            self.lines += grouped(lines_with_tests, most)
        known = self._current.run.known | self._outcomes.reported()
        self.lines += miss_lines(self._config, self._outcomes.missed, known, most)

        tallies = [use["tally"] for use in self._uses]
        refusals = []
        if unplayed and self._config.option.llm_strict:
            refusals.append("--llm-strict fails this run, because of the recordings that were never played")
        if tally.verdicts(tallies) == Counter():
            refusals.append("mode verify fails this run, because it found no model call to compare")
        if refusals:
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        self.lines += refusals + tally.lines([*tallies, tally.Tally(live=self._strays.model_calls)], most)

    def _prune_files(self, most: int | None) -> None:
        from .pruning import delete_files
        from .summary_lines import capped

        in_use = {use["path"] for use in self._uses}
        unused = {path: orphan for path, orphan in sorted(self._orphans.items()) if path not in in_use}
        computed = [path for path, orphan in unused.items() if orphan["is_computed"]]
        passed = {path for path, orphan in unused.items() if all(map(self._outcomes.has_passed, orphan["cases"]))}
        self.lines += capped(list(delete_files(passed.difference(computed))), most)
        why = "this run has no such case, but its test's cases are computed. Delete it if no machine has"
        self.lines += capped([f"kept {path}: {why}" for path in computed], most)

    def _drop(self, unplayed: "list[Unplayed]", most: int | None, *, prunes: bool) -> "list[Unplayed]":
        """Returns the recordings that stay."""
        from .pruning import delete_recordings
        from .summary_lines import capped

        doomed = [each for each in unplayed if each.is_to_drop or (prunes and each.prunable)]
        lines, undeleted = delete_recordings(doomed)
        self.lines += capped(lines, most)
        deleted = {*doomed} - {*undeleted}
        return [each for each in unplayed if each not in deleted]

    def pytest_terminal_summary(self, terminalreporter: "TerminalReporter") -> None:
        here = os.path.join(self._config.invocation_params.dir, "")
        for line in self.lines:
            terminalreporter.write_line(f"llmcassette: {line.replace(f' {here}', ' ')}")
