"""The positions of the recordings of each request. Keys are worked out only when a request needs them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Raw

from ..messages import json_text
from ..messages.groups import positions_by
from ..messages.recording import Recording, Request
from .request_key import Key, Matcher, respelled_key, without_headers


class _Turns(msgspec.Struct, gc=False):
    messages: list[Raw] | None = None
    contents: list[Raw] | None = None
    input: list[Raw] | str | None = None


_decode_turns = msgspec.json.Decoder(_Turns).decode
_CHEAP_TO_KEY = 512  # bytes
_TURNS = ("*", *_Turns.__struct_fields__)


def _turn_count(request: Request) -> int | None:
    """Equal for requests with equal keys, and far cheaper than a key. None if it cannot be told."""
    if not request.json or request.encoding not in ("json", "mapping"):
        return 0
    try:
        turns = _decode_turns(request.json)
    except (ValueError, msgspec.DecodeError):
        return None
    return len(turns.messages or turns.contents or (turns.input if type(turns.input) is list else ()))


def _turn_counts(recording: Recording) -> tuple[int | None, ...]:
    count = _turn_count(recording.request)
    return (count, *map(_turn_count, recording.aliases)) if recording.aliases else (count,)


@dataclass(frozen=True)
class _Keys:
    """Gives the keys under which a recording is found. A value, so that equal matchers share their groups."""

    matcher: Matcher
    respells: bool = False

    def __call__(self, recording: Recording) -> list[Key]:
        if not recording.replayable:
            return []
        keys = [self.matcher.key(recording.request)]
        if recording.aliases:
            keys += map(self.matcher.key, recording.aliases)
        if recording.format == 1:  # it may have been sent with any headers
            keys = [*map(without_headers, keys)]
        return [respelled_key(key, recording.request) for key in keys] if self.respells else keys


class Index(Mapping[Key, list[int]]):
    def __init__(self, recordings: Sequence[Recording], matcher: Matcher) -> None:
        self._recordings, self._matcher = recordings, matcher
        self._keyed: Mapping[Key, list[int]] | None = None
        self._alone: dict[int | None, int] | None = None  # by number of turns, the recording that no other is like

    def _by_key(self) -> Mapping[Key, list[int]]:
        if self._keyed is None:
            self._keyed = positions_by(_Keys(self._matcher), self._recordings)
        return self._keyed

    def get(self, key: Key, default: Any = None) -> Any:
        return (self._keyed or self._by_key()).get(key, default)

    def __getitem__(self, key: Key) -> list[int]:
        return self._by_key()[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._by_key())

    def __len__(self) -> int:
        return len(self._by_key())

    def respelled(self) -> Mapping[Key, list[int]]:
        return positions_by(_Keys(self._matcher, respells=True), self._recordings)

    def only_copy(self, request: Request) -> int | None:
        """The recording of these very bytes, if it is plain without any key that no other has the request's key."""
        position = 0 if len(self._recordings) == 1 else self._only_with_its_turns(request)
        if position is None:
            return None
        recording = self._recordings[position]
        stored = recording.request
        if stored.url != request.url or stored.method != request.method or stored.headers != request.headers:
            return None
        if stored.encoding != request.encoding or not recording.replayable:
            return None
        is_same = stored.json == request.json or (stored.json and Raw(json_text.reformat(stored.json)) == request.json)
        return position if is_same else None

    def _only_with_its_turns(self, request: Request) -> int | None:
        if self._keyed is not None:
            return None
        if self._alone is None:
            matcher = self._matcher
            counts = "body" in matcher.aspects and not any(path.startswith(_TURNS) for path in matcher.ignored_paths)
            counts = counts and len(request.json) > _CHEAP_TO_KEY
            groups = positions_by(_turn_counts, self._recordings) if counts else {}
            self._alone = {} if None in groups else {count: each[0] for count, each in groups.items() if len(each) == 1}
        return self._alone.get(_turn_count(request)) if self._alone else None
