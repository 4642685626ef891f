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

    from .cassette_use import CassetteUse, Told
    from .pruning import Leftover
    from .unplayed import Unplayed

_MOST_LISTED = 10
_COMPLETE_RUN = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


class _WorkerOutput(TypedDict):
    uses: "list[CassetteUse]"
    leftovers: "dict[str, Leftover]"
    without_cassette: list[str]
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
        self._leftovers: dict[str, Leftover] = {}  # by path
        self._without_cassette: set[str] = set()  # the ids of tests
        self._told: dict[tuple[str, bool], Told] = {}
        self.lines: list[str] = []
        current.on_end.append(self._note_uses)

    def _note_uses(self, item: pytest.Item | None) -> None:
        while self._current.closed:
            from .cassette_use import use_of

            assembly = self._current.closed.pop(0)
            if item and id_of(item) not in self._outcomes.failed:
                assembly.mark_finished()
            use = use_of(assembly, item, self._told)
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
        self._leftovers.update(output["leftovers"])
        self._without_cassette.update(output["without_cassette"])
        self._current.run.known.update(output["test_ids"])
        self._current.run.collected.update(output["collected"])

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = self._config.option
        self._note_uses(None)
        is_complete = not option.collectonly and session.exitstatus in _COMPLETE_RUN
        prunes = option.llm_prune and is_complete
        # --lf reports modules as empty.
        if is_complete and (prunes or option.llm_strict) and not getattr(option, "lf", False):
            self._find_leftovers()
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["llmcassette"] = _WorkerOutput(
                uses=self._uses,
                leftovers=self._leftovers,
                without_cassette=list(self._without_cassette),
                test_ids=list(self._current.run.known) if self._uses or self._leftovers else [],
                collected=list(self._current.run.collected) if self._uses else [],
                live=self._strays.live,
                model_calls=self._strays.model_calls,
            )
        elif self._uses or prunes or self._leftovers or self._strays.live:
            self._conclude(session, prunes=prunes)

    def _find_leftovers(self) -> None:
        from .pruning import leftovers, tests_without_cassette

        given = {self._current.ini_options.get("cassette_library_dir"), *(use["library"] for use in self._uses)}
        libraries = [*filter(None, given)]
        self._leftovers.update(leftovers(self._config, self._collected, libraries))
        if self._leftovers and self._config.option.llm_prune:
            self._without_cassette.update(tests_without_cassette(self._config, self._collected, libraries))

    def _conclude(self, session: pytest.Session, *, prunes: bool) -> None:
        from .. import tally
        from .summary_lines import capped, grouped, miss_lines
        from .unplayed import has_run_missed, has_whole_suite_passed, never_played

        most = None if self._config.option.verbose > 0 else _MOST_LISTED
        is_whole = cache(partial(has_whole_suite_passed, session, self._outcomes, self._current.run))
        self.lines += capped([line for use in self._uses for line in use["news"]], most)
        if prunes and has_run_missed(self._uses, self._outcomes):
            self.lines.append("--llm-prune deletes nothing in a run with a miss")
            prunes = False
        gone = self._prune_files(most, prunes=prunes)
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
        self.lines += miss_lines(self._config, self._outcomes.missed, self._current.run, known, most)

        tallies = [use["tally"] for use in self._uses]
        refusals = []
        if unplayed and self._config.option.llm_strict:
            refusals.append("--llm-strict fails this run, because of the recordings that were never played")
        if gone and self._config.option.llm_strict:
            self.lines += capped([f"never played: {path}: its test no longer exists" for path in gone], most)
            refusals.append("--llm-strict fails this run, because of cassettes with no test. --llm-prune deletes them")
        if tally.verdicts(tallies) == Counter():
            refusals.append("mode verify fails this run, because it found no model call to compare")
        if refusals:
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        self.lines += refusals + tally.lines([*tallies, tally.Tally(live=self._strays.model_calls)], most)

    def _prune_files(self, most: int | None, *, prunes: bool) -> list[str]:
        """Returns the cassettes that stay although their tests are known to be gone."""
        from .pruning import delete_files, surely_gone
        from .summary_lines import capped

        in_use, has_passed = {use["path"] for use in self._uses}, self._outcomes.has_passed
        # One worker may have moved what another has listed.
        unused = {path: each for path, each in self._leftovers.items() if path not in in_use and os.path.exists(path)}
        gone = surely_gone(unused, [test for test in self._current.run.known if not has_passed(test)])
        if not prunes:
            return gone
        kept = {path: each["why_kept"] for path, each in unused.items() if each["why_kept"]}
        if heir := min((test for test in self._without_cassette if not has_passed(test)), default=None):
            kept |= dict.fromkeys(gone, f"it may be the old cassette of {heir}, which has none and has not passed")
        else:
            self.lines += capped(list(delete_files(gone)), most)
        self.lines += capped([f"kept {path}: {why}" for path, why in sorted(kept.items())], most)
        return [*filter(os.path.exists, gone)]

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
