"""Which recording answers a request, and which have been played."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from ..messages import json_paths, json_text
from ..messages.recording import Recording, Request, Response
from ..messages.url import Address
from .request_key import Key, Matcher

Index = dict[Key, list[int]]
Predicate = Callable[[Request, Request], bool]


def index_of(recordings: Sequence[Recording], matcher: Matcher) -> Index:
    index: Index = {}
    for position, recording in enumerate(recordings):
        if recording.replayable:
            for request in (recording.request, *recording.aliases):
                positions = index.setdefault(matcher.key(request), [])
                if position not in positions[-1:]:
                    positions.append(position)
    return index


@dataclass
class Playlist:
    """Not thread-safe."""

    recordings: Sequence[Recording]
    matcher: Matcher
    index: Index
    _repeats: bool
    _is_folder: bool
    _test_id: str | None
    _accepts: Predicate | None
    played: set[int] = field(default_factory=set)
    last_resort: set[int] = field(default_factory=set)  # played only where no other recording answers
    _queues: dict[tuple[Key, str], tuple[deque[int], list[int]]] = field(default_factory=dict)

    def play(self, request: Request, only_format: int | None = None) -> tuple[Recording, Sequence[int], bool] | None:
        """The answer, the positions it came from, and whether the same request has another answer after it.

        Equal requests play in the order in which they were recorded.
        """
        key = self.matcher.key(request)
        positions = self.index.get(key)
        if positions and only_format:
            positions = [at for at in positions if self.recordings[at].format == only_format]
        if not positions:
            return None
        if self._accepts is None and len(positions) == 1:
            position, more = positions[0], False
            if position in self.played and not self._repeats:
                return None
        else:
            queue, ranked = self._queue(key, request, positions)
            if self._is_folder and ranked and self.recordings[ranked[0]].response.is_listing:
                self.played.update(ranked)
                return _union([self.recordings[position] for position in ranked]), ranked, False
            while queue and queue[0] in self.played:
                queue.popleft()
            if not queue and not (self._repeats and ranked):
                return None
            position = queue.popleft() if queue else ranked[-1]
            more = bool(queue)
        self.played.add(position)
        return self.recordings[position], (position,), more

    def _queue(self, key: Key, request: Request, positions: list[int]) -> tuple[deque[int], list[int]]:
        if self._accepts is None and (known := self._queues.get((key, request.url))):
            return known
        if self._accepts:
            positions = [at for at in positions if self._accepts(request, self.recordings[at].request)]
        ranks = {at: (at in self.last_resort, *self._rank(self.recordings[at], request.address)) for at in positions}
        ranked = sorted(positions, key=ranks.__getitem__)
        if self._repeats or self._is_folder:
            ranked = [position for position in ranked if ranks[position] == ranks[ranked[0]]]
        queue = self._queues[key, request.url] = deque(ranked), ranked
        return queue

    def _rank(self, recording: Recording, wanted: Address) -> tuple[bool, bool, bool]:
        """Lowest first: the running test's own, then the same host, then the same port of an LLM server."""
        foreign = self._is_folder and not recording.response.is_listing and recording.test_id != self._test_id
        address = recording.request.address
        other_port = wanted.endpoint is not None and address.port != wanted.port
        return foreign, address.site != wanted.site, other_port


def _union(listings: list[Recording]) -> Recording:
    items = {}
    for listing in listings:
        for payload in listing.response.payloads if listing.response.is_listing else ():
            data = payload.data if payload.json else None
            items[json_text.canonical(json_paths.first(data, "id") or data)] = payload
    response: Response = replace(listings[0].response, payloads=tuple(items.values()))
    return replace(listings[0], response=response)
