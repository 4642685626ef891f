"""Which recording answers a request, and which have been played."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from .. import json_paths, json_text
from ..matching.index import Index
from ..matching.request_key import Key, Matcher, respelled_key, without_headers
from ..messages.recording import Recording, Request, Response

Predicate = Callable[[Request, Request], bool]
Played = tuple[Recording, Sequence[int], bool]


def index_of(recordings: Sequence[Recording], matcher: Matcher) -> Index:
    return Index(recordings, matcher)


def positions_of(
    key: Key, request: Request, index: Mapping[Key, list[int]], recordings: Sequence[Recording], matcher: Matcher
) -> list[int]:
    """Of the recordings that may answer a request. One of format 1 may have been sent with any headers."""
    positions = index.get(key, [])
    if key[3] and (older := [at for at in index.get(without_headers(key), ()) if recordings[at].format == 1]):
        positions = sorted({*positions, *older})
    return [at for at in positions if not matcher.is_of_another_service(recordings[at], request)]


# Marks a recording in a file that holds another test's answer to the same request. Each test then gets its own.
FOR_ITS_TEST = "for_its_test"


class _Rank(NamedTuple):
    """In what a recording is second best. The lowest plays first."""

    last_resort: bool
    other_test: int
    other_site: bool
    other_scheme: bool
    other_headers: bool
    other_form: bool
    other_port: bool
    other_unlisted_headers: bool


_Tier = tuple[deque[int], list[int]]  # of recordings of one rank: those not known to be played, and all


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
    _tiers: dict[object, list[_Tier]] = field(default_factory=dict)
    conflict: Callable[[Request, Request], str | None] | None = None  # why the values of `bind` rule a recording out
    # The body of the next recording, for as long as all requests have come in order and as they are stored.
    expected: bytes | None = None
    _turn: int = 0

    def __post_init__(self) -> None:
        is_ranked = self._is_folder or any(each.extra and each.extra.get(FOR_ITS_TEST) for each in self.recordings)
        if not is_ranked and self._accepts is None:
            self._expect(0)

    def _expect(self, position: int) -> None:
        self._turn, self.expected = position, None
        if position < len(self.recordings) and (stored := self.recordings[position].request).encoding == "json":
            self.expected = json_text.reformat(stored.json) if stored.json else b""

    def _in_turn(self, request: Request) -> Played | None:
        """No key is needed for a copy of the first recording that is unplayed: no other could come before it."""
        turn = self._turn
        stored = (recording := self.recordings[turn]).request
        if (
            bytes(request.json) != self.expected
            or (request.url, request.method, request.encoding) != (stored.url, stored.method, "json")
            or request.headers != stored.headers
            or (request.other_headers != stored.other_headers and recording.format > 1)
            or len(self.played) != turn
            or (self.last_resort or self.conflict)
            or self._may_be_retried(recording.response)
            or not recording.replayable
        ):
            return None
        self.played.add(turn)
        self._expect(turn + 1)
        return recording, (turn,), False

    def _may_be_retried(self, response: Response) -> bool:
        """Only then does a client need to know of a next answer. A function in `match_on` takes long to find one."""
        return response.status != 200 or bool(response.error or (response.delays and self._accepts is None))

    def play(self, request: Request, only_format: int | None = None) -> Played | None:
        """The answer, the positions it came from, and whether a retry would get another answer.

        Equal requests play in the order in which they were recorded, and then those that are only spelled otherwise.
        """
        if self.expected is not None:
            if not only_format and (in_turn := self._in_turn(request)):
                return in_turn
            self.expected = None
        key = self.matcher.key(request)
        positions = self.index.get(key, ())
        if len(positions) == 1 and not (key[3] or only_format or self._accepts or positions[0] in self.played):
            recording = self.recordings[positions[0]]
            if not self.conflict and not self.matcher.is_of_another_service(recording, request):
                self.played.add(positions[0])
                return recording, (positions[0],), False
        exact = self._next(request, self._ranked(key, request, only_format, respell=False))
        return exact or self._next(request, self._ranked(key, request, only_format, respell=True))

    def put_back(self, positions: Sequence[int]) -> None:
        self.played.difference_update(positions)
        self._tiers.clear()
        self.expected = None

    def candidates(self, request: Request, key: Key) -> list[int]:
        """The recordings of a request with this key, played or not, or else those of another spelling of it."""
        tiers = self._ranked(key, request, None, respell=False) or self._ranked(key, request, None, respell=True)
        return [position for _, tier in tiers for position in tier]

    def _next(self, request: Request, tiers: list[_Tier]) -> Played | None:
        def fits(position: int) -> bool:
            if self.conflict and self.conflict(request, self.recordings[position].request):
                return False
            return self._accepts is None or self._accepts(request, self.recordings[position].request)

        def unplayed(queue: deque[int]) -> int | None:
            while queue and queue[0] in self.played:
                queue.popleft()
            return next((at for at in queue if at not in self.played and fits(at)), None)

        only_the_best = self._repeats or self._is_folder
        for queue, tier in tiers:
            position = found = unplayed(queue)
            if position is None and only_the_best:
                position = next(filter(fits, reversed(tier)), None)
            if position is None:
                continue
            recording = self.recordings[position]
            if self._is_folder and recording.response.is_listing and len(listings := [*filter(fits, tier)]) > 1:
                self.played.update(listings)
                return _union([self.recordings[at] for at in listings]), listings, False
            if found is None:
                return (recording, (position,), False) if self._repeats else None
            self.played.add(position)
            queue.remove(position)
            rest = [queue] if only_the_best else [each for each, _ in tiers]
            has_next = self._may_be_retried(recording.response) and any(unplayed(each) is not None for each in rest)
            return recording, (position,), has_next
        return None

    def _ranked(self, key: Key, request: Request, only_format: int | None, *, respell: bool) -> list[_Tier]:
        asked = key, self.matcher.ties(request), only_format, respell
        if (tiers := self._tiers.get(asked)) is None:
            positions = self._respelled(key, request) if respell else self._exact(key, request)
            ranks = {
                at: self._rank(at, request) for at in positions if only_format in (None, self.recordings[at].format)
            }
            if self._accepts is None and ranks:
                # Once the answers to `Accept: text/csv` are used up, those to `Accept: text/html` are no substitute.
                best = min(ranks.values())
                ranks = {at: rank for at, rank in ranks.items() if rank[:3] != best[:3] or rank[:5] == best[:5]}
            groups = ([*group] for _, group in groupby(sorted(ranks, key=ranks.__getitem__), ranks.__getitem__))
            tiers = self._tiers[asked] = [(deque(group), group) for group in groups]
        return tiers

    def _exact(self, key: Key, request: Request) -> list[int]:
        return positions_of(key, request, self.index, self.recordings, self.matcher)

    def _respelled(self, key: Key, request: Request) -> list[int]:
        endpoint = request.llm_endpoint if self.index else None
        if endpoint is None or endpoint.spellings is None:
            return []
        found = positions_of(
            respelled_key(key, request), request, self.index.respelled(), self.recordings, self.matcher
        )
        return sorted({*found} - {*self._exact(key, request)})

    def _other_test(self, recording: Recording) -> int:
        is_others = recording.test_id != self._test_id
        if self._is_folder:
            return is_others and not recording.response.is_listing
        return (1 if is_others else -1) if recording.extra and recording.extra.get(FOR_ITS_TEST) else 0

    def _rank(self, position: int, request: Request) -> _Rank:
        recording = self.recordings[position]
        recorded, wanted = self.matcher.ties(recording.request), self.matcher.ties(request)
        return _Rank(
            position in self.last_resort,
            self._other_test(recording),
            recorded.site != wanted.site,
            recorded.scheme != wanted.scheme,
            recorded.headers != wanted.headers and (recording.format > 1 or bool(recording.request.headers)),
            recorded.form != wanted.form,
            recorded.port != wanted.port,
            recorded.other_headers != wanted.other_headers and recording.format > 1,
        )


def _union(listings: list[Recording]) -> Recording:
    items = {}
    for listing in listings:
        for payload in listing.response.payloads if listing.response.is_listing else ():
            data = payload.data if payload.json else None
            items[json_text.canonical(json_paths.first(data, "id") or data)] = payload
    response: Response = replace(listings[0].response, payloads=tuple(items.values()))
    return replace(listings[0], response=response)
