"""A cassette that is a folder, with one recording per file.

A save of several files is first written to a hidden folder, and takes effect when a commit file appears there.
From then on, readers see the staged files, and the next save finishes moving them if this one is killed.

A folder is parsed once per process. Its own stamp tells whether files have come or gone, but not whether one has been
edited in place. `read` therefore looks at every file, and `recall` leaves that to whoever uses the recordings.
"""

import json
import os
import re
import shutil
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from .. import lazy_re
from ..core.store import Snapshot
from ..errors import CassetteError
from ..matching import request_key
from ..messages.groups import joined, succeeding
from ..messages.recording import Recording
from ..real_files import real_files
from ..scrub.scrubber import Scrubber
from . import disk
from .formats import detect, writer
from .formats.conflict_markers import MergeConflict
from .formats.decoding import start_of
from .formats.reader import NotARecording
from .merging import merged

_STAGE = ".llmcassette-save"
_COMMIT = ".commit"
_NUMBERED = lazy_re.compile(r"(\d{4,9})-")
_RECORDING_START = lazy_re.compile(r'\W{0,40}"(?:test_id|request|response|id_normalization_mapping)"')
_CACHED_FOLDERS = 4
_CONFLICTED = detect.Contents([])
_FEW_FILES = 32  # so few that each block can look at them all


class _File(Struct, frozen=True, kw_only=True, eq=False, dict=True):
    path: str
    stamp: disk.Stamp
    is_settled: bool  # its stamp was, when it was read
    data: bytes
    contents: detect.Contents

    @cached_property
    def tests(self) -> set[str | None]:
        return {recording.test_id for recording in self.contents.recordings}


class _Folder:
    """What is known of a folder's files. It has one user at a time."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.files: dict[str, _File] = {}  # by name, in the cassette's order
        self.snapshot = Snapshot()
        self.settled_stamp: disk.Stamp | None = None  # the folder's own, when it was scanned
        self.homes: list[_File] = []  # the file of each recording in the snapshot
        self.last_number = 0
        self._numbered_at: disk.Stamp | None = None  # the folder's stamp when that was the greatest

    def scan(self) -> None:
        with disk.naming(self._path):
            stamp = disk.stamp_of(self._path)
            settled_stamp = stamp if stamp.is_settled() else None
            members = _members(self._path)
        files = {name: _file(members[name], known) for name, known in self.files.items() if name in members}
        is_intact = len(files) == len(self.files) and all(
            file.contents is self.files[name].contents for name, file in files.items()
        )
        added = {name: _file(members[name], None) for name in sorted(members.keys() - files.keys(), key=_order)}
        ends = [*files][-1:] + [*added][:1]
        if is_intact and ends == sorted(ends, key=_order):  # so what has been worked out from the snapshot still holds
            self.files = files | added
            self._extend([*added.values()])
        else:
            self.files = dict(sorted((files | added).items(), key=lambda item: _order(item[0])))
            old, self.snapshot, self.homes = self.snapshot, Snapshot(), []
            self._extend([*self.files.values()])
            self.snapshot = replace(self.snapshot, recordings=succeeding(old.recordings, self.snapshot.recordings))
        self.settled_stamp, self._numbered_at = settled_stamp, stamp
        self.last_number = _order(next(reversed(self.files), "")).number

    def _extend(self, files: list[_File]) -> None:
        if files:
            self.snapshot = _extended(self.snapshot, files)
            self.homes = self.homes + [file for file in files for _ in file.contents.recordings]

    def add(self, recordings: Sequence[Recording]) -> None:
        """Scans only if someone else has saved. A save that a coarse stamp hides may share a number, never a name."""
        is_taken = any(os.path.lexists(os.path.join(self._path, name)) for name in self._named(recordings))
        if is_taken or disk.stamp_of(self._path) != self._numbered_at:
            self.scan()
        writes = {name: writer.file_of([writer.text_of(each)]) for name, each in self._named(recordings).items()}
        _apply(self._path, writes, deletions=[])
        self.last_number += len(recordings)
        self.settled_stamp, self._numbered_at = None, disk.stamp_of(self._path)

    def _named(self, recordings: Sequence[Recording]) -> dict[str, Recording]:
        return {_name(number, each): each for number, each in enumerate(recordings, self.last_number + 1)}


def _extended(snapshot: Snapshot, files: list[_File]) -> Snapshot:
    recordings = joined(snapshot.recordings, (recording for file in files for recording in file.contents.recordings))
    writes = [file.stamp.modified_ns / 1e9 for file in files if file.contents.recordings]
    return Snapshot(
        recordings,
        exists=bool(recordings),
        is_foreign=snapshot.is_foreign or any(file.contents.is_foreign for file in files),
        oldest_write=min([*writes, snapshot.oldest_write] if snapshot.exists else writes, default=0),
        conflicted=(*snapshot.conflicted, *(file.path for file in files if file.contents is _CONFLICTED)),
    )


class _Unchecked(Struct, frozen=True, kw_only=True):
    """The core's `Unchecked`, with the fields of the `_Folder` as they were when the block began."""

    path: str
    stamp: disk.Stamp
    files: dict[str, _File]
    homes: list[_File]

    def is_edited(self, position: int) -> bool:
        known = self.homes[position]
        try:
            with real_files():
                return _file(known.path, known).contents is not known.contents
        except CassetteError:  # it is gone or damaged, and `checked` will tell which
            return True

    def checked(self) -> Snapshot:
        with real_files(), _reading(self.path) as folder:
            if folder.settled_stamp == self.stamp:
                return _whole(folder.snapshot)
            return _whole(_extended(Snapshot(), [file for name, file in folder.files.items() if name in self.files]))


_cache: dict[str, _Folder] = {}


def is_member(name: str) -> bool:
    return not name.startswith(".") and name.lower().endswith((".json", ".txt"))


def read(path: str, *, cache: bool = True, past_conflicts: bool = False) -> Snapshot:
    with _reading(path, cache=cache) as folder:
        return folder.snapshot if past_conflicts else _whole(folder.snapshot)


def _whole(snapshot: Snapshot) -> Snapshot:
    conflicts = []
    for path in snapshot.conflicted[:_FEW_FILES]:
        try:
            with disk.naming(path):
                detect.read(disk.read_bytes(path))
        except MergeConflict as error:
            conflicts.append(str(error))
    if conflicts:
        raise MergeConflict("\n".join(conflicts))
    return snapshot


def recall(path: str) -> Snapshot:
    """Without a look at any file, if there are many and none has come or gone."""
    with _cached(path) as folder, suppress(OSError):
        if len(folder.files) > _FEW_FILES and (stamp := disk.stamp_of(path)) == folder.settled_stamp:
            unchecked = _Unchecked(path=path, stamp=stamp, files=folder.files, homes=folder.homes)
            return replace(_whole(folder.snapshot), unchecked=unchecked)
    return read(path)


@contextmanager
def _reading(path: str, *, cache: bool = True) -> Iterator[_Folder]:
    if not os.path.lexists(path):
        yield _Folder(path)
        return
    with ExitStack() as stack:
        with disk.naming(path):
            if not os.path.isdir(path):
                raise CassetteError("it is a file, but its path ends in a separator")
            stack.enter_context(disk.locked(path, shared=True))
        folder = stack.enter_context(_cached(path, cache=cache))
        folder.scan()
        yield folder


@contextmanager
def _cached(path: str, *, cache: bool = True) -> Iterator[_Folder]:
    """It is out of the cache while it is used, and stays out after a failure."""
    folder = _cache.pop(path, None) or _Folder(path)
    yield folder
    if cache:
        _cache[path] = folder
        for stale in list(_cache)[:-_CACHED_FOLDERS]:
            _cache.pop(stale, None)


class _Order(Struct, frozen=True, order=True):
    number: int  # 0 for a file that has none
    name: str


def _order(name: str) -> _Order:
    match = _NUMBERED.match(name)
    return _Order(int(match[1]) if match else 0, name)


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
        stamp = disk.stamp_of(path)
        if known and known.is_settled and known.stamp == stamp and known.path == path:
            return known
        is_settled = stamp.is_settled()
        data = disk.read_bytes(path)
        contents = known.contents if known and known.data == data else _contents(path, data)
        return _File(path=path, stamp=stamp, is_settled=is_settled, data=data, contents=contents)
    except (OSError, CassetteError):
        with disk.naming(path):
            raise


def _contents(path: str, data: bytes) -> detect.Contents:
    """Nothing for a stray file. Of foreign files, only Datadog's may be members, as they have one recording each."""
    start = start_of(data)
    starts_as_one = _RECORDING_START.match(start)
    if not path.lower().endswith(".json") and not starts_as_one:
        return detect.Contents([])
    try:
        contents = detect.read(data)
    except MergeConflict:
        return _CONFLICTED
    except NotARecording:
        if _order(os.path.basename(path)).number or not start.lstrip().startswith(("{", "[")):
            raise
        return detect.Contents([])
    if not contents.is_foreign:
        return contents
    if not starts_as_one:
        raise CassetteError("it is a vcrpy cassette, which cannot be part of a folder cassette")
    return contents._replace(recordings=[Scrubber().recording(recording) for recording in contents.recordings])


def save(path: str, before: Sequence[Recording], after: Sequence[Recording], *, cache: bool = True) -> None:
    before, after = list(before), list(after)
    if after[: len(before)] == before:
        if len(after) > len(before):
            with _writing(path, cache=cache) as folder:
                folder.add(after[len(before) :])
        return
    old_by_test, new_by_test = _by_test(before), _by_test(after)
    tests = {each for each in old_by_test | new_by_test if old_by_test.get(each) != new_by_test.get(each)}
    if _texts_of(tests, before) == _texts_of(tests, after):
        return
    with _writing(path, cache=cache) as folder:
        folder.scan()
        # Only the files of these tests can change. One that several tests share is written whole.
        tests.update(*(file.tests for file in folder.files.values() if len(file.tests) > 1))
        files = {name: file for name, file in folder.files.items() if file.tests & tests}
        texts = merged(*(_texts_of(tests, each) for each in (before, after, folder.snapshot.recordings)))
        new = {writer.text_of(each): each for each in after if each.test_id in tests}
        _apply(path, *_changes(files, texts, new, folder.last_number))


def _by_test(recordings: Sequence[Recording]) -> dict[str | None, list[Recording]]:
    groups = defaultdict(list)
    for recording in recordings:
        groups[recording.test_id].append(recording)
    return groups


def _texts_of(tests: Set[str | None], recordings: Sequence[Recording]) -> list[bytes]:
    return [writer.text_of(each) for each in recordings if each.test_id in tests]


@contextmanager
def _writing(path: str, *, cache: bool = True) -> Iterator[_Folder]:
    with disk.naming(path, "write"):
        os.makedirs(path, exist_ok=True)
        with disk.locked(path):
            _finish(path)
            with _cached(path, cache=cache) as folder:
                yield folder


class Appender(Struct, frozen=True):
    path: str

    def append(self, recording: Recording) -> bool:
        try:
            with _writing(self.path) as folder:
                folder.add([recording])
        except CassetteError:
            return False
        return True

    def close(self) -> None:
        """It has left nothing behind."""


def _changes(
    files: dict[str, _File], texts: list[bytes], new: dict[bytes, Recording], number: int
) -> tuple[dict[str, bytes], list[str]]:
    """The files to write, and those to delete. A test's answers to one request take that request's files in order.

    New files are numbered from after `number`.
    """
    known = dict(new)
    homes: defaultdict[tuple[request_key.Key, str | None], deque[str]] = defaultdict(deque)
    before: defaultdict[str, list[bytes]] = defaultdict(list)
    for name, file in files.items():
        for recording in file.contents.recordings:
            known[text := writer.text_of(recording)] = recording
            homes[request_key.DEFAULT.key(recording.request), recording.test_id].append(name)
            before[name].append(text)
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
