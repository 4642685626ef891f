"""A cassette with a merge conflict, while a test records it anew. Neither side of the conflict is ever replayed."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto

from ..core.store import Appender, Snapshot
from ..errors import CassetteError
from ..messages.recording import Recording
from ..real_files import real_files
from . import disk, file, folder
from .formats import conflict_markers, reader, writer
from .formats.decoding import as_utf8
from .location import Location, set_aside


class Whose(Enum):
    OWN = auto()
    OTHERS = auto()  # of another test that still exists
    NOBODYS = auto()


class _NoAppender:
    def append(self, recording: Recording) -> bool:
        return False

    def close(self) -> None:
        """It has written nothing."""


class Conflicted:
    """The core's `Store`. It holds back all saves until `mend`, and leaves the conflicts of other tests to them."""

    def __init__(self, location: Location, whose: Callable[[str | None], Whose]) -> None:
        """`whose` gets the `test_id` of a recording."""
        self._location, self._whose, self.is_folder = location, whose, location.is_folder
        self._loaded = folder.read(location.path, past_conflicts=True) if self.is_folder else Snapshot()
        self._wanted = self._loaded.recordings
        paths = self._loaded.conflicted if self.is_folder else [location.path]
        found = {path: _text_of(path) for path in paths}
        self._originals = {path: data for path, data in found.items() if self._is_to_mend(data)}
        self.is_own = self._holds_back = bool(self._originals)
        if not self.is_folder:
            with disk.naming(location.path):
                self._others_on_each_side(found[location.path])  # so that nothing is paid in vain

    def _owners(self, data: bytes) -> set[Whose]:
        return {*map(self._whose, conflict_markers.test_ids_in(data))}

    def _is_to_mend(self, data: bytes) -> bool:
        owners = self._owners(data)
        return not self.is_folder or Whose.OWN in owners or Whose.OTHERS not in owners

    def read(self) -> Snapshot:
        return self._loaded

    def save(self, before: Sequence[Recording], after: Sequence[Recording]) -> None:
        if self._holds_back:
            self._wanted = after
        else:
            self._location.save(before, after)

    def appender(self) -> Appender:
        return _NoAppender() if self._holds_back else self._location.appender()

    def with_text(self, recording: Recording) -> Recording:
        return self._location.with_text(recording)

    def identity(self, recording: Recording) -> int:
        return self._location.identity(recording)

    def mend(self) -> None:
        self._holds_back = False
        with real_files():
            if self.is_folder:
                self._mend_folder()
                return
            try:
                self._mend_file()
            except CassetteError as error:
                raise CassetteError(
                    f"{error}. The recordings are kept in {set_aside(self._wanted, 'unsaved')}"
                ) from None

    def _mend_folder(self) -> None:
        """A file that is no test's gives way only to a new call to its URL."""
        self._location.save(self._loaded.recordings, self._wanted)
        old = {*map(id, self._loaded.recordings)}
        urls = {f'"{each.request.url}"'.encode() for each in self._wanted if id(each) not in old}
        for path, data in self._originals.items():
            if Whose.OWN in self._owners(data) or any(url in data for url in urls):
                with disk.naming(path, "delete"), disk.locked(self._location.path), suppress(FileNotFoundError):
                    os.unlink(path)

    def _mend_file(self) -> None:
        """It is read again, since another worker may have mended its own part."""
        path = self._location.path
        with disk.naming(path, "write"), disk.locked(os.path.dirname(os.path.realpath(path))):
            sides = self._others_on_each_side(as_utf8(disk.read_bytes(path)))
            ours, theirs = (writer.file_of([*map(writer.text_of, [*side, *self._wanted])]) for side in sides)
            disk.write_atomically(path, conflict_markers.marked(ours, theirs))

    def _others_on_each_side(self, data: bytes) -> list[list[Recording]]:
        try:
            sides = [reader.read(side, past_broken_references=True) for side in conflict_markers.sides_of(data)]
        except CassetteError:
            if Whose.OTHERS not in self._owners(data):
                return [[], []]
            raise CassetteError(
                "several tests share it, and its merge conflict cannot be told apart by test. "
                "Delete it, and run them all with --llm-record=changed"
            ) from None
        return [[each for each in side if self._whose(each.test_id) == Whose.OTHERS] for side in sides]

    def restore(self) -> None:
        """Puts the conflict back, for a test that has failed after its block."""
        with real_files():
            for path, data in self._originals.items():
                if os.path.isdir(os.path.dirname(path)):  # a test may have removed its temporary folder
                    file.overwrite(path, data)


def _text_of(path: str) -> bytes:
    with disk.naming(path):
        return as_utf8(disk.read_bytes(path))
