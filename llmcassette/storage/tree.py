"""Finds the files in a tree that may be cassettes."""

import os
import re
from collections.abc import Iterator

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


def files_under(root: str) -> Iterator[str]:
    """`root` itself if it is a file. Hidden names are passed over, and a linked folder is entered once."""
    if not os.path.exists(root):
        raise CassetteError(f"{root}: no such file or folder")
    if not os.path.isdir(root):
        yield root
        return
    seen = {os.path.realpath(root)}
    for folder, subfolders, names in os.walk(root, onerror=_refuse, followlinks=True):
        targets = {os.path.realpath(os.path.join(folder, name)): name for name in sorted(subfolders, reverse=True)}
        subfolders[:] = sorted(name for target, name in targets.items() if target not in seen and name[0] != ".")
        seen.update(targets)
        paths = (os.path.join(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if _SUFFIX.search(path) or _starts_like_one(path))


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


def has_changed_since(path: str, other: str) -> bool:
    """By over a minute, since a checkout writes the two files at about the same time, in any order."""
    return os.path.exists(path) and os.path.getmtime(path) > os.path.getmtime(other) + 60
