"""A cassette that is a folder, with one recording per file.

A save of several files is first written to a hidden folder, and takes effect when a commit file appears there.
From then on, readers see the staged files, and the next save finishes moving them if this one is killed.
"""

import json
import os
import re
import shutil
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from msgspec import Struct

from ..errors import CassetteError
from ..matching import request_key
from ..messages.recording import Recording
from ..scrub.scrubber import Scrubber
from . import disk
from .formats import detect, writer
from .formats.reader import NotARecording
from .snapshot import Snapshot, merged

_STAGE = ".llmcassette-save"
_COMMIT = ".commit"
_NUMBERED = re.compile(r"(\d{4,9})-")
_RECORDING_START = re.compile(rb'\W{0,40}"(?:test_id|request|response|id_normalization_mapping)"')
_CACHED_FOLDERS = 4


class _File(Struct, frozen=True, gc=False):
    stamp: tuple[int, int, int, int]  # modified, changed, size, inode
    settled: bool  # whether any later edit is sure to change the stamp
    data: bytes
    recordings: tuple[Recording, ...]
    is_foreign: bool


_cache: dict[str, tuple[dict[str, _File], Snapshot]] = {}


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
        return _scan(path, cache)[1]


def _scan(path: str, cache: bool = True) -> tuple[dict[str, _File], Snapshot]:
    known, snapshot = _cache.pop(path, ({}, None))
    with disk.naming(path):
        members = _members(path)
    files = {name: _file(location, known.get(name)) for name, location in members.items()}
    same = files.keys() == known.keys() and all(known[name].data is file.data for name, file in files.items())
    if snapshot is None or not same:
        recordings = [recording for name in sorted(files, key=_order) for recording in files[name].recordings]
        oldest = min((file.stamp[0] for file in files.values() if file.recordings), default=0)
        snapshot = Snapshot(recordings, bool(recordings), any(file.is_foreign for file in files.values()), oldest / 1e9)
    if cache:
        _cache[path] = files, snapshot
        for stale in list(_cache)[:-_CACHED_FOLDERS]:
            _cache.pop(stale, None)
    return files, snapshot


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
        status = os.stat(path)
        stamp = (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)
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
    old, new = [*map(writer.text_of, before)], [*map(writer.text_of, after)]
    if old == new:
        return
    with disk.naming(path, "write"):
        os.makedirs(path, exist_ok=True)
        with disk.locked(path):
            _finish(path)
            files, snapshot = _scan(path, cache)
            texts = merged(old, new, [*map(writer.text_of, snapshot.recordings)])
            _apply(path, *_changes(files, texts, dict(zip(new, after, strict=True))))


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
