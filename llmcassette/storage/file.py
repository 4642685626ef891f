"""A cassette that is one file."""

import os
from collections.abc import Sequence

from ..errors import CassetteError
from ..messages.recording import Recording
from ..scrub.scrubber import Scrubber
from . import disk
from .formats import detect, writer
from .snapshot import Snapshot, merged


def read(path: str) -> Snapshot:
    with disk.naming(path):
        recordings, is_vcrpy, is_blank = detect.read(_bytes(path))
    if is_vcrpy:
        recordings = [Scrubber().recording(recording) for recording in recordings]
    return Snapshot(recordings, not is_blank, is_vcrpy)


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
        folder = os.path.dirname(os.path.realpath(path))
        os.makedirs(folder, exist_ok=True)
        with disk.locked(folder):
            data = _bytes(path)
            current = old
            if data != writer.file_of(old):
                contents = detect.read(data)
                if contents.is_vcrpy:
                    raise CassetteError("it is a vcrpy cassette, which is never written to")
                current = [*map(writer.text_of, contents.recordings)]
            disk.write_atomically(path, writer.file_of(merged(old, new, current)))
