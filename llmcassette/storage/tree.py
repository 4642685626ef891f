"""Finds the files in a tree that may be cassettes."""

import os
import re
from collections.abc import Callable, Iterator

from ..errors import CassetteError
from . import disk
from .formats.decoding import START_BYTES, start_of

_SUFFIX = re.compile(r"\.(?:json|ya?ml|toml)(?:\.gz)?$", re.IGNORECASE)
_START = re.compile(
    r'\W{0,40}(?:"(?:test_id|request|response|interactions|version)"|interactions:'
    r"|requests:\s+- +body:|version: 1\s+interactions:)"
)


def stem(path: str) -> str:
    return re.sub(r"(?i)\.txt$", "", _SUFFIX.sub("", path))


def files_under(root: str, passed_over: Callable[[str], object] = lambda _: None) -> Iterator[str]:
    """`root` itself if it is a file. A linked folder is entered once. `passed_over` gets each other path, and why."""
    if not os.path.exists(root):
        raise CassetteError(f"{root}: no such file or folder")
    if not os.path.isdir(root):
        yield root
        return
    seen = {os.path.realpath(root)}
    for folder, subfolders, names in os.walk(root, onerror=_refuse, followlinks=True):
        targets = {os.path.realpath(os.path.join(folder, name)): name for name in sorted(subfolders, reverse=True)}
        unseen = sorted(name for target, name in targets.items() if target not in seen)
        subfolders[:] = [name for name in unseen if not name.startswith(".")]
        seen.update(targets)
        for name in sorted({*names, *unseen}.difference(subfolders)):
            path = os.path.join(folder, name)
            if name.startswith("."):
                passed_over(f"{path}: it is hidden")
            elif _SUFFIX.search(path) or _starts_like_one(path):
                yield path
            else:
                passed_over(f"{path}: it has neither the name nor the start of a cassette")


def _refuse(error: OSError) -> None:
    with disk.naming(error.filename):
        raise error


def _starts_like_one(path: str) -> bool:
    """vcrpy's bare decorator names a cassette after its function, with no suffix."""
    if path.endswith(("~", ".bak", ".orig", ".py", ".md")) or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return _START.match(start_of(file.read(START_BYTES))) is not None
    except OSError:
        return False
