"""The file names of cassettes that are not given one: stable, valid on Windows, and distinct on any disk."""

import ast
import glob
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from . import lazy_re
from .core.test_context import Run, TestName
from .errors import CassetteError
from .scrub.names_of_tests import Sensitive, is_same_case, shown_in_file_name, with_labels, without_keys
from .storage.disk import short_hash
from .storage.location import Location, StrPath, locate

_LONGEST = 90
_LABELLED = "~key-"  # before the hash of a name in which a secret has become a label
_PLAIN = lazy_re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.]*(?:\[[a-z0-9_.,=+-]*\])?")
_UNSAFE = lazy_re.compile(r"[^A-Za-z0-9_.,=+\[\]-]")
_HAS_NO_TESTS = lazy_re.compile(r"object|(?:unittest\.)?(?:IsolatedAsyncio)?TestCase")  # of base classes
_RESERVED = lazy_re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?", re.IGNORECASE)


def split_test_id(test_id: str) -> TestName:
    file, _, rest = test_id.partition("::")
    names, bracket, parameters = rest.partition("[")
    return TestName(file, names.split("::"), bracket + parameters)


def folder_for(source: str, library: StrPath | None) -> str:
    folder, name = os.path.split(os.path.abspath(source))
    home = os.path.abspath(library) if library else os.path.join(folder, "cassettes")
    return os.path.join(home, os.path.splitext(name)[0])


class FileNames(NamedTuple):
    usual: str
    hashed: str  # for a test whose name differs from another's only by case
    former_usual: str  # these two may show a secret, so no new file gets them
    former_hashed: str


def file_names(names: Sequence[str], parameters: str, sensitive: Sensitive = ()) -> FileNames:
    name = ".".join(names) + parameters
    labelled = with_labels(name, sensitive)
    current = _usual_and_hashed(labelled, shown_in_file_name(labelled), "~" if labelled == name else _LABELLED)
    return FileNames(*current, *_usual_and_hashed(name, without_keys(name), "~"))


def _usual_and_hashed(name: str, shown: str, joint: str) -> tuple[str, str]:
    hashed = f"{_UNSAFE.sub('-', shown)[: _LONGEST - 10 - len(joint)]}{joint}{short_hash(name)}.json"
    if _RESERVED.fullmatch(name):
        hashed = f"_{hashed}"
    elif _PLAIN.fullmatch(name) and len(name) <= _LONGEST and shown == name:
        return f"{name}.json", hashed
    return hashed, hashed


def default_location(test: TestName, library: str | None, root: str, sensitive: Sensitive = ()) -> Location:
    source, names, parameters = test
    folder = folder_for(source, library)
    usual, hashed, former_usual, former_hashed = file_names(names, parameters, sensitive)
    if library:
        apart = f"{folder}~{short_hash(os.path.basename(os.path.dirname(os.path.abspath(source))))}"
        if os.path.exists(os.path.join(apart, usual)) or _is_another_modules(os.path.join(folder, usual), source, root):
            folder = apart
    path = os.path.join(folder, hashed if _has_twin(source, names) else usual)
    if os.path.exists(path):
        return Location(path)
    if os.path.exists(former := os.path.join(folder, former_hashed if _has_twin(source, names) else former_usual)):
        return Location(former)
    return _inherited(folder, test) or _recorded_with_key(folder, test) or Location(path)


def _recorded_with_key(folder: str, test: TestName) -> Location | None:
    """The cassette of this case from a machine on which one of its parameters was a variable's key."""
    found = []
    for name in glob.glob(f"*{_LABELLED}*.json", root_dir=folder) if test.parameters else ():
        location = Location(os.path.join(folder, name))
        with suppress(CassetteError):
            owners = (split_test_id(each.test_id or "") for each in location.read().recordings)
            if any(each.names == test.names and is_same_case(each.parameters, test.parameters) for each in owners):
                found.append(location)
    return found[0] if len(found) == 1 else None


def marked_path(path: StrPath, source: str, library: StrPath | None) -> StrPath:
    """A marker's path. If nothing is there, it may mean a file in its module's folder, as pytest-recording's does."""
    with suppress(CassetteError):  # opening it reports a bad path
        if not os.path.exists(locate(path, library).path):
            for home in dict.fromkeys((library, None)):
                beside = locate(path, folder_for(source, home))
                if os.path.exists(beside.path):
                    return beside.path
    return path


def _is_another_modules(path: str, source: str, root: str) -> bool:
    """In a library folder, a/test_chat.py and b/test_chat.py would share their names."""
    try:
        with open(path, "rb") as file:
            match = re.search(rb'"test_id": "([^":]+)::', file.read(500))
        other = os.path.join(root, os.fsdecode(match[1])) if match else source
        return os.path.basename(other) == os.path.basename(source) and not os.path.samefile(other, source)
    except OSError:
        return False


def _inherited(folder: str, test: TestName) -> Location | None:
    """A cassette under the name that pytest-recording or pytest-vcr gave it, converted or not."""
    name = ".".join(test.names) + test.parameters
    stem = os.path.join(folder, re.sub(r"""[<>?%*:|"'/\\]""", "-", name))
    flat = os.path.join(os.path.dirname(folder), name)  # a folder there would be a module's
    candidates = [Location(f"{stem}.json"), Location(stem, is_folder=True), Location(f"{stem}.yaml")]
    for location in (*candidates, Location(f"{flat}.json"), Location(f"{flat}.yaml")):
        exists = os.path.isdir if location.is_folder else os.path.isfile
        if exists(location.path):
            try:
                # With another test's id in it, it is that test's file.
                if location.is_folder or any(_may_be_of(test, each.test_id) for each in location.read().recordings):
                    return location
            except CassetteError:
                return location
    return None


def _may_be_of(test: TestName, test_id: str | None) -> bool:
    if test_id is None:
        return True
    owner = split_test_id(test_id)
    return owner._replace(source=os.path.basename(owner.source)) == test._replace(source=os.path.basename(test.source))


def _has_twin(source: str, names: Sequence[str]) -> bool:
    name = ".".join(names)
    return not name.islower() and any(other != name and other.lower() == name.lower() for other in defined_in(source))


def may_exist(run: Run, test_id: str) -> bool:
    """False only if the test is known to be gone."""
    if test_id in run.known:
        return True
    file, names, _ = split_test_id(test_id)
    source = os.path.join(run.root, file)
    if not is_function(source, names):
        return os.path.exists(source)
    defined = defined_in(source)
    may_be_inherited = len(names) > 1 and names[0] in defined and "::".join([file, *names[:-1]]) not in run.collected
    return ".".join(names) in defined or may_be_inherited or ("*" in defined and file not in run.collected)


def may_define(source: str, names: Sequence[str]) -> bool:
    """Whether a module that has not been collected may have this class or test, going by its text."""
    open_ends = (".".join([*names[:depth], "*"]) for depth in range(len(names)))
    return not defined_in(source).isdisjoint([".".join(names), *open_ends])


def is_function(source: str, names: Sequence[str]) -> bool:
    """As against a doctest or another kind of test, which a run collects only if it is asked to."""
    if not source.endswith(".py") or not all(map(str.isidentifier, names)):
        return False
    with suppress(OSError):  # the doctest of a module has the module's name
        return [*names] != [Path(source).stem] or b">>>" not in Path(source).read_bytes()
    return True


def defined_in(source: str) -> frozenset[str]:
    """The dotted names that a module and its classes define or import, whether or not an `if` around them holds.

    A `*` stands for names that its text does not show, as `Heir.*` does for a class that inherits.
    """
    try:
        return _defined_in(source, os.stat(source).st_mtime_ns)
    except OSError:
        return frozenset()
    except (SyntaxError, ValueError):
        return frozenset("*")


@lru_cache(maxsize=64)
def _defined_in(source: str, _modified: int) -> frozenset[str]:
    names: set[str] = set()

    def visit(node: ast.AST, prefix: str) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                names.add(prefix + child.name)
                if isinstance(child, ast.ClassDef):
                    visit(child, f"{prefix}{child.name}.")
                    if not all(_HAS_NO_TESTS.fullmatch(ast.unparse(base)) for base in child.bases):
                        names.add(f"{prefix}{child.name}.*")
            elif isinstance(child, ast.alias):
                names.update(prefix + (child.asname or child.name) + end for end in ("", ".*"))
            elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
                names.update(prefix + child.id + end for end in ("", ".*"))
            elif not isinstance(child, ast.expr):
                visit(child, prefix)

    with open(source, "rb") as file:
        visit(ast.parse(file.read()), "")
    return frozenset(names)
