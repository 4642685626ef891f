"""`--llm-prune`. Whatever is in doubt stays."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import pytest

from .. import default_paths
from ..errors import CassetteError
from ..storage import disk
from ..storage.location import Location
from .cassette_use import identities
from .collected import CollectedTests
from .unplayed import Unplayed


def orphans(
    config: pytest.Config, collected: CollectedTests, libraries: Iterable[str]
) -> Iterator[tuple[str, list[str]]]:
    """Files that have the name we give to the test they were recorded by, which no longer exists.

    Each comes with the other cases of its test: if one of them is skipped, the list of cases may have been cut short.
    """
    folders = collected.folders
    asked_for = [config.invocation_params.dir / argument for argument in config.args]
    searched = [Path(os.path.abspath(path)) for path in asked_for if "::" not in path.name and path.is_dir()]
    modules = [module for folder in folders for module in Path(folder).glob("*.py")]
    code = b"".join(module.read_bytes() for module in modules if module.is_file())
    homes = [(Path(each, "cassettes"), Path(each)) for each in folders] + [(Path(each), None) for each in libraries]
    for home, beside in homes:
        for path in home.glob("*/*.json"):
            test_id = _recorded_by(path)
            if not test_id:
                continue
            file, names, parameters = default_paths.split_test_id(test_id)
            source = beside / Path(file).name if beside else config.rootpath / file
            if source.stem != path.parent.name or path.name not in default_paths.file_names(names, parameters):
                continue
            if source.exists():
                cases = _cases_if_gone(str(source), names, parameters, collected)
            elif source != config.rootpath / file or (not beside and any(m.name == source.name for m in modules)):
                continue  # the test id comes from a run with another root, so the module may still be there
            else:
                cases = [] if source.parent.is_dir() and any(map(source.is_relative_to, searched)) else None
            if cases is not None and f"{path.parent.name}/{path.stem}".encode() not in code:  # a test may name it
                yield str(path), cases


def _recorded_by(path: Path) -> str | None:
    with suppress(CassetteError):
        owners = {recording.test_id for recording in Location(str(path)).read().recordings}
        if len(owners) == 1 and not path.is_symlink():
            return owners.pop()
    return None


def _cases_if_gone(source: str, names: list[str], parameters: str, collected: CollectedTests) -> list[str] | None:
    for depth, name in enumerate(names):
        found = collected.children.get((source, *names[:depth]))
        if found is None:  # not collected
            return None
        if name + (parameters if depth == len(names) - 1 else "") not in found:
            cases = [test_id for each, test_id in found.items() if each.partition("[")[0] == name]
            may_be_defined = {".".join(names[: depth + 1]), "*"} & default_paths.defined_in(source)
            return cases if cases or not may_be_defined else None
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
    """What was done, and the recordings that stay."""
    lines, left = [], [each for each in unplayed if not each.prunable]
    for path, group in groupby((each for each in unplayed if each.prunable), lambda each: each.path):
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
