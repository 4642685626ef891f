"""`--llm-prune`. Whatever is in doubt stays."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby
from typing import TypedDict

import pytest

from ..default_paths import default_location
from ..errors import CassetteError
from ..scrub.secret_patterns import MARKER
from ..storage import disk
from ..storage.location import Location
from .cassette_use import identities
from .collected import CollectedTests, given_paths
from .identity import id_of, is_covered, name_of
from .orphan_search import OrphanSearch
from .unplayed import Unplayed


class Leftover(TypedDict):
    """A cassette whose test this run does not have."""

    function: str  # as in `Absence`: if one of its other cases is skipped, the list may have been cut short
    why_kept: str  # empty unless it may be needed all the same


def leftovers(config: pytest.Config, collected: CollectedTests, libraries: Collection[str]) -> dict[str, Leftover]:
    """By their paths."""
    found = {}
    for orphan, absence, is_certain in OrphanSearch(config, collected, libraries).in_collected_folders():
        why = ""
        if absence.is_computed:
            why = "this run has no such case, but its test's cases are computed. Delete it if no machine has"
        elif not is_certain:
            why = "no test has its name, but it was not recorded under that name. Delete it if nothing uses it"
        if absence.is_seen:
            found[orphan.path] = Leftover(function=absence.function, why_kept=why)
    return found


def surely_gone(found: Mapping[str, Leftover], not_passed: Iterable[str]) -> list[str]:
    """`not_passed` holds the ids of tests. One that has lost a secret is only another name for a test."""
    in_doubt = {test.partition("[")[0] for test in not_passed if MARKER not in test}
    return sorted(path for path, each in found.items() if not each["why_kept"] and each["function"] not in in_doubt)


def tests_without_cassette(config: pytest.Config, collected: CollectedTests, libraries: Collection[str]) -> list[str]:
    """Until such a test has passed, a leftover may be the cassette that it had under its old name."""

    def has_cassette(item: pytest.Item) -> bool:
        places = (default_location(name_of(item), library, str(config.rootpath)) for library in (None, *libraries))
        return any(os.path.exists(place.path) for place in places)

    named_by_us = (item for item in collected.items() if is_covered(item) and not any(given_paths(item)))
    return [id_of(item) for item in named_by_us if not has_cassette(item)]


def delete_files(paths: Iterable[str]) -> Iterator[str]:
    for path in sorted(paths):
        try:
            _delete(path)
        except CassetteError as error:
            yield str(error)
        else:
            yield f"deleted {path}: its test no longer exists"


def _delete(path: str) -> None:
    with disk.naming(path, "delete"):
        os.unlink(path)
    disk.remove_if_empty(os.path.dirname(path))


def delete_recordings(unplayed: list[Unplayed]) -> tuple[list[str], list[Unplayed]]:
    """What was done, and the recordings that could not be deleted."""
    lines: list[str] = []
    left: list[Unplayed] = []
    for path, group in groupby(unplayed, lambda each: each.path):
        doomed = {each.identity: each for each in group}
        try:
            before = Location(path).read().recordings
            after = [recording for identity, recording in identities(before) if identity not in doomed]
            if after:
                Location(path).save(before, after)
            else:
                _delete(path)
        except CassetteError as error:
            lines.append(str(error))
            left += doomed.values()
        else:
            lines += [f"deleted from {path}: {each.title}" for each in doomed.values()]
    return lines, left
