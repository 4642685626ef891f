"""The recordings that the run has shown not to be needed. `core/proof.py` has what each block has shown."""

import os
from collections.abc import Callable
from typing import NamedTuple

import pytest

from ..core.proof import Doubt
from ..core.test_context import Run
from ..default_paths import may_exist
from ..display.selection import collects_parts_of_files
from .cassette_use import CassetteUse
from .outcomes import Outcomes
from .project_files import test_files


class Unplayed(NamedTuple):
    path: str
    identity: str
    title: str
    where: str  # a test that passed without it
    prunable: bool = False  # by --llm-prune
    is_to_drop: bool = False  # its block would have dropped it, but had to wait for the other tests


def never_played(uses: list[CassetteUse], outcomes: Outcomes, run: Run, is_whole: Callable[[], bool]) -> list[Unplayed]:
    played = {(use["path"], identity) for use in uses for identity in use["played"]}
    begun = {(use["path"], identity) for use in uses for identity in use["begun"]}
    in_doubt = {use["path"] for use in uses if use["doubts"]}
    found = {}
    for use in uses:
        path, test_id = use["path"], use["test_id"]
        if {*use["doubts"]} - {Doubt.NO_CALL} or not (test_id is None or outcomes.has_passed(test_id)):
            continue
        for recording in use["unplayed"]:
            identity, owner, title = recording["identity"], recording["test_id"], recording["title"]
            is_shared = test_id is None or recording["is_shared"]
            if (path, identity) in played or (is_shared and (path in in_doubt or not is_whole())):
                continue
            # Another test's recording counts as unplayed only if that test has passed, or is gone.
            if owner and owner != test_id and not outcomes.has_passed(owner) and may_exist(run, owner):
                continue
            unplayed = Unplayed(path, identity, title, use["where"])
            if (path, identity) in begun:  # so the test needs it
                unplayed = unplayed._replace(title=f"the last turns of {title}")
            elif use["doubts"]:  # worth telling, since a cache may be hiding the calls
                unplayed = unplayed._replace(title=f"{title}, which is kept since the test made no call at all")
            elif path not in in_doubt:
                unplayed = unplayed._replace(prunable=use["is_prunable"], is_to_drop=is_shared and use["drops"])
            found[path, identity] = unplayed
    return sorted(found.values(), key=lambda each: each.path)


def has_run_missed(uses: list[CassetteUse], outcomes: Outcomes) -> bool:
    """A miss may be a sign of a rename, or have kept a test from its other calls. An expected one is neither."""
    missed_in = (use["test_id"] for use in uses if Doubt.MISSED in use["doubts"])
    return outcomes.has_missed or not all(map(outcomes.has_passed, missed_in))


def has_whole_suite_passed(session: pytest.Session, outcomes: Outcomes, run: Run) -> bool:
    config = session.config
    if (
        collects_parts_of_files(config.option, config.args)
        or session.exitstatus != pytest.ExitCode.OK
        or not all(map(outcomes.has_passed, run.known))
    ):
        return False
    return all(os.path.relpath(file, run.root).replace(os.sep, "/") in run.collected for file in test_files(config))
