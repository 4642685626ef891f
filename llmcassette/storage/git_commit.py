"""The cassettes of a git commit, beside those of the working tree."""

import os
import re
import subprocess
import tempfile
from contextlib import suppress

from ..errors import CassetteError
from . import disk, tree
from .cassette_tree import WHOLE, Tree, read_files

_CASSETTE_TEXT = re.compile(rb'"(?:request|test_id)":|\binteractions"?:')


def _git(folder: str, *arguments: str, stdin: str = "", **variables: str) -> str:
    command = ["git", "--literal-pathspecs", "--no-optional-locks", "-C", folder, *arguments]
    try:
        done = subprocess.run(command, input=os.fsencode(stdin), capture_output=True, env=os.environ | variables)
    except OSError as error:
        raise CassetteError(f"cannot run git: {error.strerror or error}") from None
    if done.returncode:
        raise CassetteError(f"git: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)


def committed_and_working(ref: str, path: str) -> tuple[Tree, Tree]:
    """What git ignores is on neither side. Neither the working tree nor git's index is touched."""
    root = folder = os.path.realpath(path)
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    top = os.path.realpath(_git(folder, "rev-parse", "--show-toplevel").removesuffix("\n"))
    try:
        commit = _git(top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()
    except CassetteError:
        raise CassetteError(f"git knows no commit {ref!r}. In a shallow clone, fetch it first.") from None
    within = os.path.relpath(root, top)

    def listed(*arguments: str) -> set[str]:
        return set(_git(top, *arguments, "--", within).split("\0")[:-1])

    committed = listed("ls-tree", "-r", "-z", "--name-only", commit)
    edited = committed & listed("diff", "-z", "--name-only", "--no-renames", commit)
    present = listed("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    working = {name: place for name, place in _files(top, within).items() if name in present}
    untouched = {name: place for name, place in working.items() if name in committed and name not in edited}
    with tempfile.TemporaryDirectory() as scratch:
        copy, index = os.path.join(scratch, "tree", ""), os.path.join(scratch, "index")
        # Checked out, and not read as blobs, so that filters such as Git LFS apply.
        _git(top, "read-tree", commit, GIT_INDEX_FILE=index)
        _git(top, "checkout-index", f"--prefix={copy}", "-z", "--stdin", stdin="\0".join(edited), GIT_INDEX_FILE=index)
        old = _read(untouched | _files(copy, within), within, set(untouched))
        causes = {name: cause.replace(copy, f"{ref}:") for name, cause in old.unreadable.items()}
    return Tree(old.cassettes, causes), _read(working, within, set(untouched))


def _files(top: str, within: str) -> dict[str, str]:
    root = os.path.normpath(os.path.join(top, within))
    paths = tree.files_under(root) if os.path.exists(root) else ()
    return {os.path.relpath(path, top).replace(os.sep, "/"): path for path in paths}


def _read(files: dict[str, str], within: str, untouched: set[str]) -> Tree:
    """A project holds JSON and YAML of many dialects, so not every file that cannot be read is a problem."""
    cassettes, unreadable = read_files(files)
    own = within.replace(os.sep, "/")
    for name in unreadable.keys() & files.keys() - {own}:
        if name in untouched or not _may_be_cassette(name, files[name]):
            del unreadable[name]
    is_one = cassettes.keys() in ({own}, {f"{own}/"})
    return Tree({WHOLE if is_one else name: recordings for name, recordings in cassettes.items()}, unreadable)


def _may_be_cassette(name: str, path: str) -> bool:
    with suppress(OSError, CassetteError):
        return "cassette" in name or _CASSETTE_TEXT.search(disk.read_bytes(path)) is not None
    return True
