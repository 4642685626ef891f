"""Cassettes on disk."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from .. import lazy_re
from ..core.store import Appender, Snapshot
from ..errors import CassetteError
from ..messages.recording import Recording
from ..real_files import real_files
from . import disk, file, folder
from .formats import writer
from .formats.whole_file import data_of, identifying_text, identity_of

StrPath = str | os.PathLike[str]
VCRPY_SUFFIX = lazy_re.compile(r"\.ya?ml(?:\.gz)?$", re.IGNORECASE)
_FOREIGN_SUFFIX = lazy_re.compile(rf"{VCRPY_SUFFIX.pattern}|\.toml$", re.IGNORECASE)
_SUFFIX = lazy_re.compile(r"\.[A-Za-z][A-Za-z0-9]{0,7}$")


class Location(Struct, frozen=True):
    """The core's `Store`."""

    path: str  # absolute, so that a change of directory cannot move it
    is_folder: bool = False

    def read(self) -> Snapshot:
        return folder.read(self.path) if self.is_folder else file.read(self.path)

    def recall(self) -> Snapshot:
        """Like `read`, but a large folder may come back `unchecked`."""
        return folder.recall(self.path) if self.is_folder else file.recall(self.path)

    def save(self, before: Sequence[Recording], after: Sequence[Recording]) -> None:
        try:
            (folder.save if self.is_folder else file.save)(self.path, before, after)
        except CassetteError as error:
            raise CassetteError(f"{error}{_rescued(before, after)}") from None

    def overwrite(self, recordings: Sequence[Recording]) -> None:
        """Unlike `save`, it keeps nothing of what is there, which need not be a cassette."""
        if not self.is_folder:
            with disk.naming(self.path):
                data = data_of(recordings)
            file.overwrite(self.path, data)
            return
        with disk.naming(self.path, "write"):
            os.makedirs(self.path, exist_ok=True)
        folder.save(self.path, folder.read(self.path, cache=False).recordings, recordings, cache=False)

    def appender(self) -> Appender:
        return folder.Appender(self.path) if self.is_folder else file.Appender(self.path)

    def with_text(self, recording: Recording) -> Recording:
        return writer.with_text(recording)

    def identity(self, recording: Recording) -> int:
        return hash(identifying_text(recording))


def _rescued(before: Sequence[Recording], after: Sequence[Recording]) -> str:
    if len(after) < len(before) and {*map(identity_of, after)} <= {*map(identity_of, before)}:
        return ""
    path = set_aside(after, "unsaved")
    return f". The recordings are kept in {path}" if path else ""


def set_aside(recordings: Sequence[Recording], why: str) -> str | None:
    """Writes a temporary cassette, if it can: a file, or a folder of them if one would be past the limit."""
    with real_files(), suppress(OSError):
        try:
            return _temporary_file(data_of(recordings), why)
        except CassetteError:  # past the limit
            return _temporary_folder(_files_within_the_limit(recordings), why)
    return None


def _temporary_file(data: bytes, why: str) -> str:
    descriptor, path = tempfile.mkstemp(".json", f"llmcassette-{why}-")
    try:
        with open(descriptor, "wb") as copy:
            copy.write(data)
    except OSError:
        os.unlink(path)
        raise
    return path


def _temporary_folder(files: Iterator[bytes], why: str) -> str:
    path = tempfile.mkdtemp(prefix=f"llmcassette-{why}-")
    try:
        for number, data in enumerate(files, 1):
            with open(os.path.join(path, f"{number:04}-{why}.json"), "wb") as copy:
                copy.write(data)
    except OSError:
        shutil.rmtree(path, ignore_errors=True)
        raise
    return path


def _files_within_the_limit(recordings: Sequence[Recording]) -> Iterator[bytes]:
    """For recordings that are too large for one. A recording that is past the limit by itself is kept all the same."""
    if len(recordings) == 1:
        yield writer.file_of([writer.text_of(recordings[0])])
        return
    for half in (recordings[: len(recordings) // 2], recordings[len(recordings) // 2 :]):
        try:
            yield data_of(half)
        except CassetteError:  # past the limit
            yield from _files_within_the_limit(half)


def locate(path: StrPath, base: StrPath | None = None) -> Location:
    try:
        given = os.fsdecode(path)
    except TypeError:
        raise CassetteError(f"a cassette's path must be a str or PathLike, not {type(path).__name__}") from None
    if not given or "\0" in given:
        raise CassetteError(f"{given!r} is not a valid path for a cassette")
    full = os.path.abspath(os.path.join(base or "", given))
    if given.endswith(("/", os.sep)):
        return Location(full, is_folder=True)
    if (is_file := os.path.isfile(full)) or os.path.isdir(full):
        return Location(full, is_folder=not is_file)
    if _FOREIGN_SUFFIX.search(full):
        # A test may still name the file that its cassette was converted from.
        stem = _FOREIGN_SUFFIX.sub("", full)
        if os.path.isfile(f"{stem}.json"):
            return Location(f"{stem}.json")
        if os.path.isdir(stem):
            return Location(stem, is_folder=True)
    return Location(full if _SUFFIX.search(full) or os.path.exists(full) else f"{full}.json")


def load(path: StrPath) -> list[Recording]:
    """The recordings of a file or folder cassette, or of a vcrpy cassette."""
    if not os.path.exists((location := locate(path)).path):
        raise CassetteError(f"{os.fsdecode(path)}: no such file or folder")
    return list(location.read().recordings)
