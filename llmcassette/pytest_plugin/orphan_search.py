"""Finds the cassettes that have the default name of a test which no longer exists."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pytest

from ..core.orphans import FIXTURE_PHASES, Orphan
from ..core.test_context import TestName
from ..default_paths import file_names, split_test_id
from ..errors import CassetteError
from ..scrub.secret_patterns import MARKER
from ..storage.location import Location
from .collected import CollectedTests
from .gone_tests import Absence, GoneTests
from .project_files import folders_under

_START_BYTES = 4096
_TEST_ID = re.compile(rb'"test_id":\s*("(?:[^"\\]|\\.)*")')
_FILE_NAME = re.compile(r"(?P<names>[\w.]+)(?P<parameters>\[.*\])?")
_PATH_IN_CODE = re.compile(rb"[\w.,=+~\[\]/-]+")


class Found(NamedTuple):
    orphan: Orphan
    absence: Absence
    is_certain: bool  # it was recorded by the very test that it is named after, and by no other


class OrphanSearch:
    """It reads only the start of a file whose test exists."""

    def __init__(self, config: pytest.Config, collected: CollectedTests, libraries: Iterable[str]) -> None:
        self._config, self._collected, self._libraries = config, collected, {*map(Path, libraries)}
        self._gone = GoneTests(config, collected)
        self._paths_in_code: dict[Path, set[str]] = {}  # by the folder of the modules

    def in_project(self) -> Iterator[Found]:
        return self._beside(self._folders)

    def in_collected_folders(self) -> Iterator[Found]:
        return self._beside(set())

    @cached_property
    def _folders(self) -> dict[Path, list[str]]:
        return {Path(folder): modules for folder, modules in folders_under(str(self._config.rootpath), self._config)}

    @cached_property
    def _modules(self) -> dict[str, list[Path]]:
        """By their names."""
        modules = defaultdict(list)
        for folder, names in self._folders.items():
            for name in names:
                modules[name].append(folder / name)
        return modules

    def _beside(self, folders: Collection[Path]) -> Iterator[Found]:
        homes = {
            Path(folder, "cassettes") for folder in [*folders, *map(Path, self._collected.folders)]
        } | self._libraries
        for path in sorted(path for home in homes for path in home.glob("*/*.json")):
            with suppress(CassetteError, OSError, ValueError):
                if found := self._if_orphan(path):
                    yield found

    def _if_orphan(self, path: Path) -> Found | None:
        module = path.parent.name.partition("~")[0] + ".py"
        recorder = _first_test(path)
        is_recorders = recorder is not None and _is_named_after(path, module, recorder)
        test = recorder if is_recorders else _named_in(path, module, is_a_tests=recorder is not None)
        if test is None or (absence := self._absence(test, path)) is None:
            return None
        if path.is_symlink() or self._is_named_by_a_test(path):
            return None
        snapshot = Location(str(path)).read()
        owners = {recording.test_id for recording in snapshot.recordings}
        is_certain = is_recorders and len(owners) == 1
        others = () if is_certain else map(split_test_id, filter(None, owners))
        if snapshot.is_foreign or not all(self._absence(other, path) for other in others):
            return None
        test = test._replace(source=str(self._sources(test, path)[0]))
        return Found(Orphan(str(path), test, snapshot.recordings, absence.is_computed), absence, is_certain)

    def _absence(self, test: TestName, path: Path) -> Absence | None:
        if MARKER in test.parameters:  # without its secret, a case is that of no collected test
            return None
        absences = [self._gone.absence(test._replace(source=str(source))) for source in self._sources(test, path)]
        return absences[0] if all(absences) else None

    def _sources(self, test: TestName, path: Path) -> Sequence[Path]:
        """The modules that it may be of. Its id may be from a run with another root, or from before a move."""
        home, stated = path.parent.parent, self._config.rootpath / test.source
        beside = home.parent / stated.name
        if home not in self._libraries and (beside == stated or beside.exists()):
            return [beside]
        return [stated] if stated.exists() else self._modules.get(stated.name) or [stated]

    def _is_named_by_a_test(self, path: Path) -> bool:
        spellings = {f"{path.parent.name}/{path.name}", f"{path.parent.name}/{path.stem}", path.name}
        folders = {path.parent.parent.parent, *map(Path, self._collected.folders)}
        in_code = (not spellings.isdisjoint(self._paths_named_in(folder)) for folder in folders)
        return bool(self._collected.tests_naming(str(path))) or any(in_code)

    def _paths_named_in(self, folder: Path) -> set[str]:
        """The last two parts of whatever could be a path."""
        if folder not in self._paths_in_code:
            code = b" ".join(module.read_bytes() for module in folder.glob("*.py") if module.is_file())
            words = {*_PATH_IN_CODE.findall(code)}
            self._paths_in_code[folder] = {"/".join(word.decode().strip("/").split("/")[-2:]) for word in words}
        return self._paths_in_code[folder]


def _first_test(path: Path) -> TestName | None:
    with path.open("rb") as file:
        match = _TEST_ID.search(file.read(_START_BYTES))
    return split_test_id(json.loads(match[1])) if match else None


def _is_named_after(path: Path, module: str, test: TestName) -> bool:
    return Path(test.source).name == module and path.name in file_names(test.names, test.parameters)


def _named_in(path: Path, module: str, *, is_a_tests: bool) -> TestName | None:
    """For a fixture's cassette, which holds no id, and for one that was moved by hand, which holds its old id."""
    stem, is_hashed, _ = path.stem.partition("~")
    match = _FILE_NAME.fullmatch(stem)
    if match is None or is_hashed:
        return None
    names = match["names"].split(".")
    is_default = names[-1].startswith("test") if is_a_tests else len(names) > 1 and names[-1] in FIXTURE_PHASES
    return TestName(module, names, match["parameters"] or "") if is_default else None
