"""The cassettes in a tree, by name, and those of two trees side by side."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from itertools import chain
from typing import NamedTuple

from ..errors import CassetteError
from ..matching import request_key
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
    moved_from: str = ""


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
                is_first = names[name] not in found.unreadable  # of its folder's files
                found.unreadable[names[name] if is_first else name] = str(error)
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
    before, after = ([*chain.from_iterable(side.cassettes.values())] for side in (old, new))
    return Pair(WHOLE, before, after)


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
    added = {pair.name: pair.new for pair in found if pair.new and pair.old is None}
    moves = _moves(left, added)
    found = [
        pair._replace(old=left.pop(moves[pair.name]), moved_from=moves[pair.name]) if pair.name in moves else pair
        for pair in found
    ]
    return found + [Pair(name or "./", recordings, None) for name, recordings in left.items()]


def _moves(removed: Mapping[str, list[Recording]], added: Mapping[str, list[Recording]]) -> dict[str, str]:
    """The old name for each new one. Two are one cassette if they hold the same calls, or alone begin alike."""
    moves: dict[str, str] = {}
    if not (removed and added):
        return moves
    traits: list[Callable[[str, list[Recording]], Hashable]] = [
        lambda name, recordings: (posixpath.basename(name), _calls(recordings)),
        lambda _, recordings: _calls(recordings),
        lambda _, recordings: request_key.DEFAULT.key(recordings[0].request),
    ]
    for trait in traits:
        alike: defaultdict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for name in sorted(removed.keys() - {*moves.values(), WHOLE}):
            alike[trait(name, removed[name])][0].append(name)
        for name in sorted(added.keys() - moves.keys()):
            alike[trait(name, added[name])][1].append(name)
        for old_names, new_names in alike.values():
            if trait is not traits[-1] or len(old_names) == len(new_names) == 1:
                moves.update(zip(new_names, old_names, strict=False))
    return moves


def _calls(recordings: list[Recording]) -> Hashable:
    return tuple((request_key.DEFAULT.key(each.request), repr(each.response.body)) for each in recordings)
