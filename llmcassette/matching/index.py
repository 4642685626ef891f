"""The positions of the recordings of each request. Keys are worked out only when a request needs them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from ..messages.groups import positions_by
from ..messages.recording import Recording, Request
from .request_key import Key, Matcher, respelled_key


class _Keys(Struct, frozen=True):
    """Gives the keys under which a recording is found. A value, so that equal matchers share their groups."""

    matcher: Matcher
    respells: bool

    def __call__(self, recording: Recording) -> list[Key]:
        if not recording.replayable:
            return []
        keys = [self.matcher.key(request) for request in (recording.request, *recording.aliases)]
        if not recording.facts.knows_headers:
            keys = [key.without_headers() for key in keys]
        return [respelled_key(key, recording.request) for key in keys] if self.respells else keys


class Index(Mapping[Key, list[int]]):
    def __init__(self, recordings: Sequence[Recording], matcher: Matcher, *, respells: bool = False) -> None:
        self._recordings, self._matcher, self._respells = recordings, matcher, respells

    @cached_property
    def _by_key(self) -> Mapping[Key, list[int]]:
        return positions_by(_Keys(self._matcher, self._respells), self._recordings)

    def __getitem__(self, key: Key) -> list[int]:
        return self._by_key[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._by_key)

    def __len__(self) -> int:
        return len(self._by_key)

    @cached_property
    def respelled(self) -> "Index":
        """By the keys of `respelled_key`."""
        return Index(self._recordings, self._matcher, respells=True)

    def positions_of(self, key: Key, request: Request) -> list[int]:
        """Of the recordings that may answer a request."""
        return [at for at in self.with_key(key) if not self._matcher.other_route(self._recordings[at], request)]

    def with_key(self, key: Key) -> list[int]:
        """A recording that does not know its headers may have had any."""
        recordings, positions = self._recordings, self._by_key.get(key, [])
        if key.arguments:
            any_headers = self._by_key.get(key.without_headers(), ())
            positions = sorted({*positions, *(at for at in any_headers if not recordings[at].facts.knows_headers)})
        return positions
