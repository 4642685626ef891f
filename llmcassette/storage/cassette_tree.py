"""The cassettes in a tree, by name, and those of two trees side by side."""

import os
import posixpath
import re
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from ..errors import CassetteError
from ..messages.recording import Recording
from . import file, folder, tree
from .formats.reader import NotARecording
from .location import load

# How the files of a folder cassette are named: by a number, or by OGX's hash.
_MEMBER = re.compile(r"(\d{3,9})[-_]|(?:models-)?[0-9a-f]{12,}[-.]")
WHOLE = ""  # the name of a cassette that is the root itself


class Tree(NamedTuple):
    cassettes: dict[str, list[Recording]]  # a name is the path from the root, and ends in "/" for a folder
    unreadable: dict[str, str]  # the cause, by the cassette's name


class Pair(NamedTuple):
    name: str
    old: list[Recording] | None  # None if that side has no such cassette
    new: list[Recording] | None


def read(root: str) -> Tree:
    paths = tree.files_under(root) if os.path.isdir(root) else ()
    files = {os.path.relpath(path, root).replace(os.sep, "/"): path for path in paths}
    if {*_names(files).values()} - {WHOLE}:
        return read_files(files)
    return Tree({WHOLE: recordings} if (recordings := load(root)) else {}, {})


def read_files(files: Mapping[str, str]) -> Tree:
    """`files` has the place on disk of each file's name. Files that are no cassettes are passed over."""
    found = Tree({}, {})
    names = _names(files)
    for name in sorted(files, key=lambda name: (names[name], _number(name), name)):
        try:
            if recordings := file.read(files[name]).recordings:
                found.cassettes.setdefault(names[name], []).extend(recordings)
        except CassetteError as error:
            if not isinstance(error, NotARecording) or _number(name):
                found.unreadable[names[name]] = str(error)
    return found


def _number(name: str) -> int:
    match = _MEMBER.match(posixpath.basename(name))
    return int(match[1] or 0) if match else 0


def _names(files: Mapping[str, str]) -> dict[str, str]:
    """The name of each file's cassette. A folder is one cassette if most of its files are named as members are."""
    members: dict[str, list[str]] = {}
    for name in files:
        home, base = posixpath.split(name)
        if folder.is_member(base):
            members.setdefault(home, []).append(name)
    names = {name: name for name in files}
    for home, group in members.items():
        if 2 * sum(bool(_MEMBER.match(posixpath.basename(name))) for name in group) >= len(group):
            names |= dict.fromkeys(group, home and f"{home}/")
    return names


def as_one(old: Tree, new: Tree) -> Pair | None:
    """Both as single cassettes, if they could be opened as such."""
    names = (old.cassettes.keys() | new.cassettes.keys()) - {WHOLE}
    if old.unreadable or new.unreadable or any("/" in name or not folder.is_member(name) for name in names):
        return None
    return Pair(WHOLE, *([*chain.from_iterable(side.cassettes.values())] for side in (old, new)))


def pairs(old: Tree, new: Tree) -> list[Pair]:
    """A cassette pairs with that of its name, or else with its conversion: `a.yaml` with `a.json` or `a/`."""
    if any(side.cassettes.keys() == {WHOLE} for side in (old, new)) and (whole := as_one(old, new)):
        return [whole]
    unknown = old.unreadable.keys() | new.unreadable.keys()
    left = {name: recordings for name, recordings in old.cassettes.items() if name not in unknown}
    by_stem = {tree.stem(name.rstrip("/")): name for name in left if name not in new.cassettes}
    found = []
    for name in sorted(new.cassettes.keys() - unknown):
        former = name if name in left else by_stem.get(tree.stem(name.rstrip("/")), name)
        found.append(Pair(name or "./", left.pop(former, None), new.cassettes[name]))
    return found + [Pair(name or "./", recordings, None) for name, recordings in left.items()]
