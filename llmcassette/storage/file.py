"""A cassette that is one file."""

import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from ..core.store import Snapshot
from ..errors import CassetteError
from ..messages.groups import Recordings, by_test
from ..messages.recording import Recording
from ..scrub.scrubber import Scrubber
from . import disk
from .formats import detect, writer
from .merging import merged

_END = b"\n]\n"  # of a file with several recordings
_CHEAP_TO_COPY = 65_536  # bytes
_shared: deque[tuple[bytes, Snapshot]] = deque(maxlen=2)  # the latest files that hold several tests' recordings


def recall(path: str) -> Snapshot:
    """Like `read`, but a file that several tests share is not parsed again for each."""
    with disk.naming(path):
        data = _bytes(path)
        for known, snapshot in [*_shared]:
            if known == data:
                return snapshot
        try:
            snapshot = _snapshot(detect.read(data))
        except CassetteError:  # it may be torn
            return _snapshot(_contents(path))
    if len(by_test(snapshot.recordings)) > 1:
        _shared.append((data, snapshot))
    return snapshot


def read(path: str) -> Snapshot:
    with disk.naming(path):
        return _snapshot(_contents(path))


def _snapshot(contents: detect.Contents) -> Snapshot:
    recordings = contents.recordings
    if contents.is_foreign:
        recordings = [Scrubber().recording(recording) for recording in recordings]
    return Snapshot(Recordings(recordings), exists=not contents.is_blank, is_foreign=contents.is_foreign)


def _contents(path: str) -> detect.Contents:
    data = _bytes(path)
    while True:
        try:
            return detect.read(data)
        except CassetteError:
            # Since we opened it, the file may have become an `Appender`'s spare, and been written to.
            torn, data = data, _bytes(path)
            if data == torn:
                raise


def _bytes(path: str) -> bytes:
    try:
        return disk.read_bytes(path)
    except FileNotFoundError:
        return b""


def save(path: str, before: Sequence[Recording], after: Sequence[Recording]) -> None:
    old, new = [*map(writer.text_of, before)], [*map(writer.text_of, after)]
    if old == new:
        return
    with disk.naming(path, "write"):
        folder = os.path.dirname(target := os.path.realpath(path))
        os.makedirs(folder, exist_ok=True)
        with disk.locked(folder):
            data = _bytes(path)
            current = old
            if data != writer.file_of(old):
                contents = detect.read(data)
                if contents.is_foreign:
                    raise CassetteError("it is a vcrpy cassette, which is never written to")
                current = [*map(writer.text_of, contents.recordings)]
            _remove_spare(target)
            disk.write_atomically(path, writer.file_of(merged(old, new, current)))


def overwrite(path: str, data: bytes) -> None:
    with disk.naming(path, "write"):
        folder = os.path.dirname(os.path.realpath(path))
        os.makedirs(folder, exist_ok=True)
        with disk.locked(folder):
            disk.write_atomically(path, data)


def _remove_spare(target: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(disk.beside(target, "spare"))


class Appender:
    """Adds to a file without writing all of it again, and without its ever being half written.

    The version that a save replaces is kept as a hidden spare. The next save adds to the spare, and the two swap names.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._target = os.path.realpath(path)
        self._spare = disk.beside(self._target, "spare")
        self._target_stamp: disk.Stamp | None = None  # as we left it
        self._spare_stamp: disk.Stamp | None = None
        self._lag = b""  # what the spare lacks

    def append(self, recording: Recording) -> bool:
        addition = b",\n  " + writer.text_of(recording).replace(b"\n", b"\n  ")
        with suppress(OSError, CassetteError), disk.locked(os.path.dirname(self._target)):
            if os.path.realpath(self._path) != self._target:
                return False
            is_as_left = disk.stamp_of(self._target) == self._target_stamp
            if not (is_as_left and self._spare_stamp and _stamp_if_there(self._spare) == self._spare_stamp):
                data = _bytes(self._target)
                if not data.endswith(_END) or not (is_as_left or _is_ours(data)):
                    return False
                disk.write_new(self._spare, data, like=self._target)
                self._lag = b""
            with open(self._spare, "r+b") as spare:
                spare.seek(-len(_END), os.SEEK_END)
                spare.write(self._lag + addition + _END)
            disk.sync(self._spare)
            self._swap()
            self._lag = addition
            self._target_stamp, self._spare_stamp = _stamp_if_there(self._target), _stamp_if_there(self._spare)
            return True
        return False

    def _swap(self) -> None:
        status, temporary = os.stat(self._target), disk.beside(self._target, "tmp")
        is_kept = False
        if status.st_size > _CHEAP_TO_COPY and status.st_nlink == 1:  # another name of the file is not ours to write to
            with suppress(OSError):
                os.link(self._target, temporary)
                is_kept = True
        os.replace(self._spare, self._target)
        with suppress(OSError):
            os.replace(temporary, self._spare) if is_kept else os.unlink(temporary)

    def close(self) -> None:
        if os.path.exists(self._spare):
            with suppress(OSError), disk.locked(os.path.dirname(self._target)):
                _remove_spare(self._target)


def _stamp_if_there(path: str) -> disk.Stamp | None:
    try:
        return disk.stamp_of(path)
    except OSError:
        return None


def _is_ours(data: bytes) -> bool:
    contents = detect.read(data)
    return bool(contents.recordings) and not contents.is_foreign
