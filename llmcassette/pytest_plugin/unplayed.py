"""The recordings that no test of the run has played."""

from typing import NamedTuple

from ..core.test_context import Run
from ..default_paths import may_exist
from .cassette_use import CassetteUse
from .outcomes import Outcomes


class Unplayed(NamedTuple):
    path: str
    identity: str
    title: str
    test_id: str  # of a test that passed without it
    prunable: bool


def never_played(uses: list[CassetteUse], outcomes: Outcomes, run: Run) -> list[Unplayed]:
    played = {(use["path"], identity) for use in uses for identity in use["played"]}
    begun = {(use["path"], identity) for use in uses for identity in use["begun"]}
    found = {}
    for use in uses:
        path, test_id = use["path"], use["test_id"]
        if test_id is None or not outcomes.has_passed(test_id):
            continue
        for recording in use["unplayed"]:
            identity, owner, title = recording["identity"], recording["test_id"], recording["title"]
            if (path, identity) in played:
                continue
            # Tests may share a file. Another's recording counts as unplayed only if that test has passed, or is gone.
            if owner and owner != test_id and not outcomes.has_passed(owner) and may_exist(run, owner):
                continue
            if (path, identity) in begun:  # so the test needs it
                unplayed = Unplayed(path, identity, f"the last turns of {title}", test_id, prunable=False)
            else:
                unplayed = Unplayed(path, identity, title, test_id, prunable=use["named_by_us"])
            found[path, identity] = unplayed
    return sorted(found.values(), key=lambda each: each.path)
