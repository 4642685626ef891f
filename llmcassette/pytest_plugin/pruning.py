"""`--llm-prune`. Whatever is in doubt stays."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import TypedDict

import pytest

from .. import default_paths
from ..errors import CassetteError
from ..scrub.secret_patterns import MARKER
from ..storage import disk
from ..storage.location import Location
from .cassette_use import identities
from .collected import CollectedTests
from .identity import id_of, plain_name
from .unplayed import Unplayed
from .written_cases import are_written_out


class Orphan(TypedDict):
    cases: list[str]  # the other cases of its test: if one of them is skipped, the list may have been cut short
    is_computed: bool  # that list is, so another machine may have this case


def orphans(config: pytest.Config, collected: CollectedTests, libraries: Iterable[str]) -> Iterator[tuple[str, Orphan]]:
    """Files that have the name we give to the test they were recorded by, which this run does not have."""
    folders = collected.folders
    asked_for = [config.invocation_params.dir / argument for argument in config.args]
    searched = [Path(os.path.abspath(path)) for path in asked_for if "::" not in path.name and path.is_dir()]
    modules = [module for folder in folders for module in Path(folder).glob("*.py")]
    code = b"".join(module.read_bytes() for module in modules if module.is_file())
    homes = [(Path(each, "cassettes"), Path(each)) for each in folders] + [(Path(each), None) for each in libraries]
    for home, beside in homes:
        for path in home.glob("*/*.json"):
            test_id = _recorded_by(path)
            if not test_id or MARKER in test_id:  # without its secret, an id is that of no collected test
                continue
            file, names, parameters = default_paths.split_test_id(test_id)
            source = beside / Path(file).name if beside else config.rootpath / file
            if source.stem != path.parent.name or path.name not in default_paths.file_names(names, parameters):
                continue
            if source.exists():
                orphan = _if_gone(str(source), names, parameters, collected)
            elif source != config.rootpath / file or (not beside and any(m.name == source.name for m in modules)):
                continue  # the test id comes from a run with another root, so the module may still be there
            else:
                is_searched = source.parent.is_dir() and any(map(source.is_relative_to, searched))
                orphan = Orphan(cases=[], is_computed=False) if is_searched else None
            if orphan and f"{path.parent.name}/{path.stem}".encode() not in code:  # a test may name it
                yield str(path), orphan


def _recorded_by(path: Path) -> str | None:
    with suppress(CassetteError):
        owners = {recording.test_id for recording in Location(str(path)).read().recordings}
        if len(owners) == 1 and not path.is_symlink():
            return owners.pop()
    return None


def _if_gone(source: str, names: list[str], parameters: str, collected: CollectedTests) -> Orphan | None:
    if not default_paths.is_function(source, names):
        return None
    for depth, name in enumerate(names):
        found = collected.children.get((source, *names[:depth]))
        if found is None:  # not collected
            return None
        if name + (parameters if depth == len(names) - 1 else "") not in map(plain_name, found):
            if cases := [each for each in found if each.name.partition("[")[0] == name]:
                return Orphan(cases=[*map(id_of, cases)], is_computed=not are_written_out(source, names, cases))
            may_be_defined = {".".join(names[: depth + 1]), "*"} & default_paths.defined_in(source)
            return None if may_be_defined else Orphan(cases=[], is_computed=False)
    return None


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
    with suppress(OSError):
        os.rmdir(os.path.dirname(path))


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
