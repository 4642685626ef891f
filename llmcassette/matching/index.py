"""The positions of the recordings of each request. Keys are worked out only when a request needs them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..messages.groups import positions_by
from ..messages.recording import Recording
from .request_key import Key, Matcher, respelled_key, without_headers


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
