"""A cassette that is a folder, with one recording per file.

A save of several files is first written to a hidden folder, and takes effect when a commit file appears there.
From then on, readers see the staged files, and the next save finishes moving them if this one is killed.
"""

import json
import os
import re
import shutil
import stat
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from msgspec import Struct

from ..core.store import Snapshot
from ..errors import CassetteError
from ..matching import request_key
from ..messages.groups import joined
from ..messages.recording import Recording
from ..scrub.scrubber import Scrubber
from . import disk
from .folder_changes import FolderWatch, watch
from .formats import detect, writer
from .formats.reader import NotARecording
from .merging import merged

_STAGE = ".llmcassette-save"
_COMMIT = ".commit"
_NUMBERED = re.compile(r"(\d{4,9})-")
_RECORDING_START = re.compile(rb'\W{0,40}"(?:test_id|request|response|id_normalization_mapping)"')
_CACHED_FOLDERS = 4
_WORTH_WATCHING = 32  # files


class _File(Struct, frozen=True, gc=False):
    stamp: disk.Stamp
    settled: bool  # whether any later edit is sure to change the stamp
    data: bytes
    recordings: tuple[Recording, ...]
    is_foreign: bool


class _Folder:
    """What is known of a folder's files. It has one user at a time, who holds the folder's lock."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.files: dict[str, _File] = {}
        self.last = (0, "")  # the greatest `_order` among them
        self._snapshot: Snapshot | None = None
        self._added: list[_File] = []  # in order, after all that the snapshot has
        self._watch: FolderWatch | None = None
        self._linked: set[str] = set()  # these can change under another name, which the watch would miss

    def refresh(self) -> None:
        path, is_staged = self._path, os.path.lexists(os.path.join(self._path, _STAGE))
        touched = self._watch.changed() if self._watch and not is_staged else None
        with disk.naming(path):
            if touched is None:
                self._watch = watch(path) if len(self.files) >= _WORTH_WATCHING and not is_staged else None
                members = _members(path)
                touched = {*members, *self.files}
            else:
                touched = {*filter(is_member, touched), *self._linked}
                places = ((name, os.path.join(path, name)) for name in touched)
                members = {name: at for name, at in places if os.path.lexists(at) and not os.path.isdir(at)}
        self._linked.clear()
        added = []
        for name in touched:
            known = self.files.get(name)
            if name in members:
                self.files[name] = file = _file(members[name], known)
                if self._watch and _is_linked(members[name]):
                    self._linked.add(name)
                if known is None:
                    added.append(_order(name))
                elif known.data is not file.data:
                    self._snapshot = None
            elif known:
                del self.files[name]
                self._snapshot, self.last = None, (-1, "")
        if added and min(added) < self.last:
            self._snapshot = None
        self._added = self._added if self._snapshot else []
        self._added += [self.files[name] for _, name in sorted(added)] if self._snapshot else []
        self.last = max(map(_order, self.files), default=(0, "")) if self.last[0] < 0 else max([self.last, *added])

    def snapshot(self) -> Snapshot:
        if self._snapshot is None:
            self._snapshot = _extended(Snapshot(), [self.files[name] for name in sorted(self.files, key=_order)])
        elif self._added:
            self._snapshot = _extended(self._snapshot, self._added)
        self._added = []
        return self._snapshot


def _extended(snapshot: Snapshot, files: list[_File]) -> Snapshot:
    recordings = joined(snapshot.recordings, (recording for file in files for recording in file.recordings))
    writes = [file.stamp[0] / 1e9 for file in files if file.recordings] + [snapshot.oldest_write] * snapshot.exists
    is_foreign = snapshot.is_foreign or any(file.is_foreign for file in files)
    return Snapshot(recordings, bool(recordings), is_foreign, min(writes, default=0))


def _is_linked(path: str) -> bool:
    with suppress(OSError):
        return stat.S_ISLNK((status := os.lstat(path)).st_mode) or status.st_nlink > 1
    return True


_cache: dict[str, _Folder] = {}


def is_member(name: str) -> bool:
    return not name.startswith(".") and name.lower().endswith((".json", ".txt"))


def read(path: str, *, cache: bool = True) -> Snapshot:
    if not os.path.lexists(path):
        return Snapshot()
    with ExitStack() as stack:
        with disk.naming(path):
            if not os.path.isdir(path):
                raise CassetteError("it is a file, but its path ends in a separator")
            stack.enter_context(disk.locked(path, shared=True))
        return stack.enter_context(_scanned(path, cache)).snapshot()


@contextmanager
def _scanned(path: str, cache: bool = True) -> Iterator[_Folder]:
    folder = _cache.pop(path, None) or _Folder(path)
    folder.refresh()
    yield folder
    if cache:
        _cache[path] = folder
        for stale in list(_cache)[:-_CACHED_FOLDERS]:
            _cache.pop(stale, None)


def _order(name: str) -> tuple[int, str]:
    match = _NUMBERED.match(name)
    return int(match[1]) if match else 0, name


def _members(path: str) -> dict[str, str]:
    with os.scandir(path) as entries:
        members = {entry.name: entry.path for entry in entries if is_member(entry.name) and not entry.is_dir()}
    stage = os.path.join(path, _STAGE)
    if (deleted := _committed_deletions(stage)) is not None:
        members = {name: location for name, location in members.items() if name not in deleted} | _members(stage)
    return members


def _committed_deletions(stage: str) -> set[str] | None:
    try:
        names = json.loads(disk.read_bytes(os.path.join(stage, _COMMIT)))
        return {name for name in names if is_member(name) and name == os.path.basename(name)}
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, AttributeError):
        raise CassetteError(f"{_STAGE}/{_COMMIT}, left by an interrupted save, is damaged") from None


def _file(path: str, known: _File | None) -> _File:
    try:
        stamp = disk.stamp_of(os.stat(path))
        if known and known.settled and known.stamp == stamp:
            return known
        # Timestamps tick: every few milliseconds, or every two seconds where they are whole.
        settled = time.time_ns() - max(stamp[:2]) > (50_000_000 if stamp[0] % 10**9 else 2_100_000_000)
        data = disk.read_bytes(path)
        if known and known.data == data:
            return _File(stamp, settled, known.data, known.recordings, known.is_foreign)
        return _File(stamp, settled, data, *_recordings(path, data))
    except (OSError, CassetteError):
        with disk.naming(path):
            raise


def _recordings(path: str, data: bytes) -> tuple[tuple[Recording, ...], bool]:
    """Nothing for a stray file. The flag is for Datadog's, which have one recording each and are only read."""
    starts_as_one = _RECORDING_START.match(data[:400].replace(b"\0", b""))
    if not path.lower().endswith(".json") and not starts_as_one:
        return (), False
    try:
        contents = detect.read(data)
    except NotARecording:
        if _order(os.path.basename(path))[0] or not data.lstrip(b"\xef\xbb\xbf \r\n").startswith((b"{", b"[")):
            raise
        return (), False
    if not contents.is_vcrpy:
        return tuple(contents.recordings), False
    if not starts_as_one:
        raise CassetteError("it is a vcrpy cassette, which cannot be part of a folder cassette")
    return tuple(Scrubber().recording(recording) for recording in contents.recordings), True


def save(path: str, before: Sequence[Recording], after: Sequence[Recording], *, cache: bool = True) -> None:
    before, after = list(before), list(after)
    if after[: len(before)] == before:
        if len(after) > len(before):
            _add(path, after[len(before) :], cache)
        return
    old, new = [*map(writer.text_of, before)], [*map(writer.text_of, after)]
    if old != new:
        with _writing(path, cache) as folder:
            texts = merged(old, new, [*map(writer.text_of, folder.snapshot().recordings)])
            _apply(path, *_changes(folder.files, texts, dict(zip(new, after, strict=True))))


@contextmanager
def _writing(path: str, cache: bool) -> Iterator[_Folder]:
    with disk.naming(path, "write"):
        os.makedirs(path, exist_ok=True)
        with disk.locked(path):
            _finish(path)
            with _scanned(path, cache) as folder:
                yield folder


def _add(path: str, recordings: Sequence[Recording], cache: bool = True) -> None:
    with _writing(path, cache) as folder:
        numbered = enumerate(recordings, folder.last[0] + 1)
        _apply(path, {_name(number, each): writer.file_of([writer.text_of(each)]) for number, each in numbered}, [])


class Appender(NamedTuple):
    path: str

    def append(self, recording: Recording) -> bool:
        with suppress(CassetteError):
            _add(self.path, [recording])
            return True
        return False

    def close(self) -> None:
        """It has left nothing behind."""


def _changes(
    files: dict[str, _File], texts: list[bytes], new: dict[bytes, Recording]
) -> tuple[dict[str, bytes], list[str]]:
    """The files to write, and those to delete. A test's answers to one request take that request's files in order."""
    known = dict(new)
    homes: defaultdict[tuple[request_key.Key, str | None], deque[str]] = defaultdict(deque)
    before: defaultdict[str, list[bytes]] = defaultdict(list)
    for name in sorted(files, key=_order):
        for recording in files[name].recordings:
            known[text := writer.text_of(recording)] = recording
            homes[request_key.DEFAULT.key(recording.request), recording.test_id].append(name)
            before[name].append(text)
    number = max((_order(name)[0] for name in files), default=0)
    after: defaultdict[str, list[bytes]] = defaultdict(list)
    for text in texts:
        recording = known[text]
        free = homes[request_key.DEFAULT.key(recording.request), recording.test_id]
        number += not free
        after[free.popleft() if free else _name(number, recording)].append(text)
    writes = {name: writer.file_of(content) for name, content in after.items() if content != before.get(name)}
    return writes, sorted(before.keys() - after.keys())


def _name(number: int, recording: Recording) -> str:
    """The hash keeps apart the files that two branches add."""
    topic = re.sub(r"[^a-z0-9]+", "-", recording.request.endpoint.lower().rpartition("/")[2])[:30].strip("-")
    own = disk.short_hash(f"{request_key.digest(recording.request)}{recording.test_id}")
    return f"{number:04}-{topic or 'call'}-{own}.json"


def _apply(path: str, writes: dict[str, bytes], deletions: list[str]) -> None:
    if len(writes) == 1 and not deletions:
        ((name, data),) = writes.items()
        disk.write_atomically(os.path.join(path, name), data)
        return
    stage = os.path.join(path, _STAGE)
    os.mkdir(stage)
    try:
        for name, data in writes.items():
            staged, final = os.path.join(stage, name), os.path.join(path, name)
            disk.write_new(staged, data, like=final)
            if deletions or os.path.exists(final):  # only then could a power cut lose what was there
                disk.sync(staged)
        disk.write_atomically(os.path.join(stage, _COMMIT), json.dumps(deletions).encode())
    finally:
        _finish(path)


def _finish(path: str) -> None:
    """Carries out a committed save, or discards one that got no further than staging."""
    stage = os.path.join(path, _STAGE)
    if (deletions := _committed_deletions(stage)) is not None:
        for name, staged in _members(stage).items():
            final = os.path.join(path, name)
            if os.path.islink(final):
                disk.write_atomically(final, disk.read_bytes(staged))
                os.unlink(staged)
            else:
                os.replace(staged, final)
        for name in deletions:
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(path, name))
    if os.path.isdir(stage):
        shutil.rmtree(stage)
