"""vcrpy's own cassette, so that every option and attribute means what it does there, on top of our files."""

import copy
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import vcr.cassette
from msgspec.structs import replace
from vcr.persisters.filesystem import CassetteDecodeError, CassetteNotFoundError
from vcr.util import CaseInsensitiveDict

from ....core import test_context
from ....core.store import Snapshot
from ....errors import CassetteError
from ....messages.recording import Break, Recording, Request
from ....scrub.block_secrets import BlockSecrets
from ....scrub.marks import may_answer
from ....stages.hooks.vcrpy_objects import VcrRequest, VcrResponse, from_vcr, to_vcr
from ....storage import conversion_note, tree
from ....storage.formats import vcrpy_format
from ....storage.location import Location
from ..releases import borrowed_paths
from . import files
from .files import Interaction
from .header_matchers import adapted, with_headers_like
from .translation import given_stored


class Origin(NamedTuple):
    """Of an interaction."""

    recording: Recording | None = None  # if it was read from a file of ours
    is_borrowed: bool = False  # from another cassette, which pytest-recording's marker names
    order: int = 0  # among the live calls, by when they were sent; 0 if it was read
    error: Break | None = None


class SuiteCassette(vcr.cassette.Cassette):  # type: ignore[misc]
    secrets: BlockSecrets  # its session's
    patchers: Callable[[Any], Iterator[Any]] | None = None  # from vcrpy's builder, those to use in place of all
    _persister: Any
    rewound: bool
    dirty: bool

    def __init__(self, *args: Any, starts_anew: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.origins: dict[int, Origin] = {}  # by position in `data`
        self.played: set[int] = set()  # which `rewind` leaves alone
        self.on_play: Callable[[VcrRequest, int], None] = lambda *_: None
        self.next_order = itertools.count(1).__next__
        self.location, self._snapshot = files.ours_beside(os.fspath(self._path))
        self._saved, self._starts_anew = self._snapshot.recordings, starts_anew
        self._unfiltered: dict[int, VcrRequest] = {}  # the live requests with their credentials, by their id
        self._from_our_files: dict[int, VcrRequest] = {}  # requests, by their id
        self._match_on: Any = [adapted(each, lambda one: id(one) in self._from_our_files) for each in self._match_on]
        # After `llmcassette.register`, the persister is ours, and reads and writes our files already.
        self._is_registered = type(self._persister).__module__.startswith("llmcassette.")
        self._is_persister_checked = False
        self._test_id = test_context.current().test_id or ""
        self._outdated: list[str] = []  # why files of ours may not replay

    def origin(self, position: int) -> Origin:
        """What we have neither read nor recorded is new: the suite or one of vcrpy's stubs has added it."""
        if position not in self.origins:
            self.origins[position] = Origin(order=self.next_order())
        return self.origins[position]

    def source_path(self) -> str:
        return self.location.path if self._snapshot.exists else os.path.abspath(self._path)

    def _load(self) -> None:
        if self._is_registered:
            super()._load()
            self.origins = dict.fromkeys(range(len(self.data)), Origin())
            return
        persister = self._persister
        borrowed = dict.fromkeys(borrowed_paths(persister))
        borrowed.pop(self._path, None)
        alone = copy.copy(persister) if borrowed else persister
        if borrowed:
            alone.extra_paths = []
        try:
            metadata = None
            if not self._starts_anew:
                self._snapshot = self._unless_outdated(self._path, self.location, self._snapshot)
                metadata = self._read(self._path, self._snapshot, alone, is_borrowed=False)
            for path in borrowed:
                ours = self._unless_outdated(path, *files.ours_beside(os.fspath(path)))
                self._read(path, ours, alone, is_borrowed=True)
        finally:
            self._persister = persister
        self._metadata = metadata or {}

    def _unless_outdated(self, path: Any, location: Location, ours: Snapshot) -> Snapshot:
        """Recording again starts from the suite's file then, so that no outdated answer is carried over."""
        if why := files.why_outdated(os.fspath(path), location, ours):
            self._outdated.append(why)
            return Snapshot()
        return ours

    def check_files(self) -> None:
        """For when its record mode is settled."""
        if self._outdated and self.record_mode != "all":
            raise CassetteError("\n".join(self._outdated))

    def _read(self, path: Any, ours: Snapshot, persister: Any, *, is_borrowed: bool) -> Any:
        """Returns the file's metadata."""
        if ours.exists:
            self.rewound = True
            for each in ours.recordings:
                if each.request.url and each.response.status:
                    given_stored(
                        partial(self._load_one, Origin(each, is_borrowed=is_borrowed, error=each.response.error)), each
                    )
            return copy.deepcopy(vcrpy_format.metadata_of([*ours.recordings]))
        try:
            requests, responses, *rest = persister.load_cassette(path, serializer=self._serializer)
        except (CassetteNotFoundError, CassetteDecodeError):
            return None
        self.rewound = True
        for request, response in zip(requests, responses, strict=False):
            self._load_one(Origin(is_borrowed=is_borrowed), request, response)
        return next(iter(rest), None)

    def _load_one(self, origin: Origin, request: VcrRequest, response: VcrResponse) -> None:
        """One at a time, since the suite's hooks may drop or replace any of them."""
        start, self._persister = len(self.data), _Holder(request, response)
        super()._load()
        for position, (stored, answer) in enumerate(self.data[start:], start):
            self.origins[position] = origin
            if origin.recording:
                self._from_our_files[id(stored)] = stored
                if "headers" in answer:  # a hook that sets `Content-Type` means to replace our `content-type`
                    answer["headers"] = dict(CaseInsensitiveDict(answer["headers"]))

    def append(self, request: VcrRequest, response: Any, origin: Origin | None = None) -> None:
        if not isinstance(self._persister, _Holder):
            self._unfiltered[id(request)] = request
        position = len(self.data)
        super().append(request, response)
        if origin and len(self.data) > position:
            self.origins[position] = origin

    def can_play_response_for(self, request: VcrRequest) -> Any:
        """Each of vcrpy's stubs asks this before it goes live, but not each hands that request to `append`."""
        if not (can_play := super().can_play_response_for(request)):
            self._unfiltered[id(request)] = request
        return can_play

    def credentials(self, request: VcrRequest) -> set[str]:
        return self.secrets.credentials(request.uri, _joined_headers(request))

    def _responses(self, request: VcrRequest) -> Iterator[tuple[int, VcrResponse]]:
        found = set()
        for position, response in super()._responses(request):
            found.add(position)
            yield position, response
        filtered = self._from_our_files and self.filter_request(request)
        for form in self._as_in_our_files(filtered, request) if filtered else ():
            for position, response in super()._responses(with_headers_like(to_vcr(form), filtered)):
                recording = self.origin(position).recording
                if position not in found and recording and may_answer(form, recording):
                    found.add(position)
                    yield position, response

    def _as_in_our_files(self, filtered: VcrRequest, sent: VcrRequest) -> Iterator[Request]:
        """They hold a request without its white space and its secrets, so the matchers get those forms too."""
        yield (plain := from_vcr(filtered))
        yield from self.secrets.stored_forms(plain, sent.uri, _joined_headers(sent))

    def play_response(self, request: VcrRequest) -> Any:
        return self.data[self.play(request)][1]

    def play(self, request: VcrRequest) -> int:
        """The position of the interaction that answers."""
        response = super().play_response(request)
        position = next(at for at, (_, each) in enumerate(self.data) if each is response)
        self.played.add(position)
        self.on_play(request, position)
        return position

    def check_persister(self) -> None:
        """Raises if nothing can be recorded with it."""
        if not (self._is_registered or self._is_persister_checked):
            files.check_persister(self._persister, self._serializer, os.fspath(self._path))
            self._is_persister_checked = True

    def as_written(self, interaction: Interaction, *, may_write: bool = False) -> list[Interaction]:
        """What vcrpy would have put in the suite's file."""
        if hooks := getattr(self, "_before_save_interaction", None):
            interaction = vcr.cassette._run_hooks(hooks, *copy.deepcopy(interaction), self)
        if interaction is None:
            return []
        if files.writes_plain_files(self._persister):
            return files.through_serializer(interaction, self._serializer)
        if may_write:
            self.check_persister()
            return files.through_persister(interaction, self._serializer, self._persister, os.fspath(self._path))
        return [interaction]

    def _save(self, force: bool = False) -> None:
        if self._is_registered:
            super()._save(force)
            return
        own = [at for at in range(len(self.data)) if not self.origin(at).is_borrowed]
        new = sorted((at for at in own if self.origin(at).order), key=lambda at: self.origin(at).order)
        old = [at for at in own if not self.origin(at).order]
        places = self._places(old, new)
        dropped = self._dropped(old, new, places)
        if not (self.dirty or force or dropped):
            return
        gone = {id(self.origin(at).recording) for at in dropped}
        after = [] if self._starts_anew else [each for each in self._snapshot.recordings if id(each) not in gone]
        for request in [*self._unfiltered.values()]:
            self.secrets.note(request.uri, _joined_headers(request))
        unsaved = [at for at in (*old, *new) if at not in dropped and not self.origin(at).recording]
        made = [(position, recording) for position in unsaved for recording in self._recordings(position)]
        stored = [each.recording for each in self.secrets.all_stored([recording for _, recording in made])]
        ranks = {id(each): rank for rank, each in enumerate(self._snapshot.recordings)}
        old_ranks = {at: ranks.get(id(self.origin(at).recording), at) for at in old}
        for (position, _), recording in zip(made, stored, strict=True):
            ranks[id(recording)] = old_ranks.get(places.get(position, position), sys.maxsize)
        after = sorted(after + stored, key=lambda each: ranks[id(each)])
        after = vcrpy_format.with_metadata(after, getattr(self, "_metadata", None))
        if self.location.path != os.path.abspath(self._path):
            after = conversion_note.noted(after, conversion_note.digest_of(os.fspath(self._path)))
        self.location.save(self._saved, after)
        self._saved, self.dirty = after, False

    def _places(self, old: list[int], new: list[int]) -> dict[int, int]:
        """In mode `all`, each new interaction takes the place of the old one that would have answered its request."""
        places, free = {}, {*old}
        for position in new if self.record_mode == "all" else ():
            if matching := free & self._matching(position):
                places[position] = min(matching)
                free.remove(places[position])
        return places

    def _matching(self, position: int) -> set[int]:
        return {at for at, _ in self._responses(self.data[position][0])}

    def _dropped(self, old: list[int], new: list[int], places: dict[int, int]) -> set[int]:
        drops_unused = getattr(self, "drop_unused_requests", False) and self.record_mode != "none"
        if self.record_mode != "all":
            return set(old) - self.played if drops_unused else set()
        if drops_unused and new:
            return set(old)
        if _is_named_after(os.fspath(self._path), self._test_id):
            return {at for position in new for at in self._matching(position)} & set(old)
        return {*places.values()}  # the others may be those of a test that shares the file

    def _recordings(self, position: int) -> Iterator[Recording]:
        for stored, answer in self.as_written(self.data[position], may_write=True):
            request = from_vcr(stored)
            response = replace(vcrpy_format.response_from(request, answer), error=self.origin(position).error)
            yield Recording(request, response)


class _Holder(NamedTuple):
    """A persister with one interaction in it."""

    request: VcrRequest
    response: VcrResponse

    def load_cassette(self, *_: object, **__: object) -> tuple[list[VcrRequest], list[VcrResponse]]:
        return [self.request], [self.response]


def _is_named_after(path: str, test_id: str) -> bool:
    """pytest-recording and pytest-vcr join its names with dots, and replace what no file's name may have."""
    stem, name = os.path.basename(tree.stem(path)), test_id.partition("::")[2]
    return re.findall(r"\w+", stem) == re.findall(r"\w+", name)


def _joined_headers(request: VcrRequest) -> dict[str, str]:
    return {name: ", ".join(values) for name, values in vcrpy_format.headers_from(request.headers).items()}
