"""A cassette that is one file."""

import os
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress

from ..core.store import Snapshot
from ..errors import CassetteError
from ..messages.groups import Recordings, by_test
from ..messages.recording import Recording
from ..scrub.scrubber import Scrubber
from . import disk
from .formats import detect
from .formats.whole_file import Layout, data_of, identity_of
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
    old, new = [*map(identity_of, before)], [*map(identity_of, after)]
    if old == new:
        return
    with disk.naming(path, "write"):
        folder = os.path.dirname(target := os.path.realpath(path))
        os.makedirs(folder, exist_ok=True)
        with disk.locked(folder):
            contents = detect.read(_bytes(path))
            if contents.is_foreign:
                raise CassetteError("it is a vcrpy cassette, which is never written to")
            current = [*map(identity_of, contents.recordings)]
            # Those that the file holds come first, as they have its names and references.
            recordings: defaultdict[str, deque[Recording]] = defaultdict(deque)
            for identity, recording in zip([*current, *new], [*contents.recordings, *after], strict=True):
                recordings[identity].append(recording)
            data = data_of([recordings[identity].popleft() for identity in merged(old, new, current)])
            _remove_spare(target)
            disk.write_atomically(path, data)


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
        self._layout: Layout | None = None  # of the file as we left it

    def append(self, recording: Recording) -> bool:
        layout, self._layout = self._layout, None  # it is of no more use if this fails
        with suppress(OSError, CassetteError), disk.locked(os.path.dirname(self._target)):
            if os.path.realpath(self._path) != self._target:
                return False
            stamp = disk.stamp_of(self._target)
            if layout is None or stamp != self._target_stamp:
                layout, self._spare_stamp = _layout_of(_bytes(self._target)), None
            if layout is None or (text := layout.appended(recording)) is None:
                return False
            addition = b",\n  " + text.replace(b"\n", b"\n  ")
            disk.check_size(stamp.size + len(addition))
            if not (self._spare_stamp and _stamp_if_there(self._spare) == self._spare_stamp):
                disk.write_new(self._spare, _bytes(self._target), like=self._target)
                self._lag = b""
            with open(self._spare, "r+b") as spare:
                spare.seek(-len(_END), os.SEEK_END)
                spare.write(self._lag + addition + _END)
            disk.sync(self._spare)
            self._swap()
            self._lag, self._layout = addition, layout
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


def _layout_of(data: bytes) -> Layout | None:
    """None unless the file is just what a save would write, and has several recordings."""
    if not data.endswith(_END):
        return None
    contents, layout = detect.read(data), Layout()
    return layout if not contents.is_foreign and layout.data(contents.recordings) == data else None
