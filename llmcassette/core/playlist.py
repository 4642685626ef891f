"""Which recording is next in line for a request, and which have been played."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby

from msgspec import Struct
from msgspec.structs import replace

from .. import json_paths, json_text
from ..matching.index import Index
from ..matching.request_key import Key, Matcher, respelled_key
from ..messages.groups import joined, positions_by
from ..messages.recording import Recording, Request
from ..messages.shared_json import SharedJson

# Marks a recording in a file that holds another test's answer to the same request. Each test then gets its own.
FOR_ITS_TEST = "for_its_test"


class PlayRules(Struct, frozen=True):
    matcher: Matcher
    repeats: bool = False  # whether a request's last answer is given again once its recordings are used up
    is_folder: bool = False
    test_id: str | None = None
    accepts: Callable[[Request, Request], bool] | None = None  # the user's own test of a live and a recorded request


class Choice(Struct, frozen=True):
    recording: Recording
    positions: tuple[int, ...]  # one, unless it is made of several recordings
    is_repeat: bool = False  # so it may be given although it has been played


class _Rank(Struct, frozen=True, order=True):
    """In what a recording of an equal request is second best. The lowest plays first."""

    last_resort: bool
    other_test: int
    other_credential: bool
    other_site: bool
    other_scheme: bool
    other_headers: bool
    other_delivery: bool
    other_port: bool
    other_unlisted_headers: bool

    def is_no_substitute_for(self, best: "_Rank") -> bool:
        """Once the answers to `Accept: text/csv` are used up, those to `Accept: text/html` do not follow them."""
        if (self.last_resort, self.other_test, self.other_site) != (best.last_resort, best.other_test, best.other_site):
            return False
        return (self.other_scheme, self.other_headers) != (best.other_scheme, best.other_headers)


class _Tier(Struct):
    """Recordings that play in the order of the file, as do those of one request that have one rank."""

    positions: Sequence[int]
    _start: int = 0  # those before it are known to be played

    def first_unplayed(self, played: set[int]) -> int | None:
        start = self._start
        while start < len(self.positions) and self.positions[start] in played:
            start += 1
        self._start = start
        return self.positions[start] if start < len(self.positions) else None

    def unplayed(self, played: set[int]) -> Iterator[int]:
        self.first_unplayed(played)
        ahead = range(self._start, len(self.positions))
        return (self.positions[at] for at in ahead if self.positions[at] not in played)


class Playlist:
    """Any thread may ask for choices, so another may be quicker to one. `take` and `put_back` need a lock."""

    def __init__(
        self,
        recordings: Sequence[Recording],
        rules: PlayRules,
        played: set[int] | None = None,
        last_resort: set[int] | None = None,
    ) -> None:
        self.recordings, self.rules, self.matcher = recordings, rules, rules.matcher
        self.played = set() if played is None else played  # positions among the recordings
        self.last_resort = set() if last_resort is None else last_resort  # played only where no other answers
        self.index = Index(recordings, self.matcher)
        self._tiers: dict[object, list[_Tier]] = {}
        self._whole_file = _Tier(range(len(self.recordings)))
        # Whether a test's or a credential's own recordings play before earlier ones.
        self._has_favourites = self.rules.is_folder or True in positions_by(_is_someones_own, self.recordings)

    def choices(self, request: Request) -> Iterator[Choice]:
        """What may answer, the best first.

        Equal requests play in the order in which they were recorded, and then those that are only spelled otherwise.
        """
        in_turn = self._in_turn(request)
        if in_turn:
            yield in_turn
        yield from (choice for choice in self._by_key(request) if choice != in_turn)

    def _in_turn(self, request: Request) -> Choice | None:
        """The first unplayed recording, if the request is a copy of it. None could come before, so it needs no key."""
        if self._has_favourites or self.last_resort or self.rules.accepts:
            return None
        position = self._whole_file.first_unplayed(self.played)
        if position is None:
            return None
        recording = self.recordings[position]
        return Choice(recording, (position,)) if _is_copy(request, recording.request) and recording.replayable else None

    def _by_key(self, request: Request) -> Iterator[Choice]:
        key = self.matcher.key(request)
        for is_respelled in (False, True):
            for tier in self._ranked(key, request, is_respelled=is_respelled):
                if listing := self._joined_listing(request, tier):
                    yield listing
                    return
                for position in self._accepted(request, tier.unplayed(self.played)):
                    yield Choice(self.recordings[position], (position,))
                if not (self.rules.repeats or self.rules.is_folder):
                    continue
                # Here a request that has recordings of this rank gets none of a worse one.
                has_any = False
                for position in self._accepted(request, reversed(tier.positions)):
                    has_any = True
                    if not self.rules.repeats:
                        break
                    yield Choice(self.recordings[position], (position,), is_repeat=True)
                if has_any:
                    break

    def take(self, choice: Choice) -> bool:
        """False if it has been played meanwhile."""
        is_free = choice.is_repeat or self.played.isdisjoint(choice.positions)
        self.played.update(choice.positions)
        return is_free

    def with_one_more(self, recording: Recording) -> "Playlist":
        """One that also plays this recording. What either plays from now on is played in both."""
        return Playlist(joined(self.recordings, [recording]), self.rules, self.played, self.last_resort)

    def put_back(self, positions: Sequence[int]) -> None:
        self.played.difference_update(positions)
        self._tiers, self._whole_file = {}, _Tier(range(len(self.recordings)))

    def candidates(self, request: Request) -> list[int]:
        """The positions of this request's recordings, played or not, or else of another spelling's."""
        key = self.matcher.key(request)
        tiers = self._ranked(key, request, is_respelled=False) or self._ranked(key, request, is_respelled=True)
        return [*chain.from_iterable(tier.positions for tier in tiers)]

    def accepted_candidates(self, request: Request) -> list[int]:
        """It runs the user's matchers."""
        positions = self.candidates(request)
        return [*self._accepted(request, iter(positions))] if self.rules.accepts else positions

    def accepts(self, request: Request, position: int) -> bool:
        return self.rules.accepts is None or self.rules.accepts(request, self.recordings[position].request)

    def _accepted(self, request: Request, positions: Iterator[int]) -> Iterator[int]:
        return (position for position in positions if self.accepts(request, position))

    def _joined_listing(self, request: Request, tier: _Tier) -> Choice | None:
        """A folder may hold a listing, such as that of models, for each server that its tests were run against."""
        if not (self.rules.is_folder and self.recordings[tier.positions[0]].response.is_listing):
            return None
        positions = tuple(self._accepted(request, iter(tier.positions)))
        if len(positions) < 2:
            return None
        listings = [self.recordings[position] for position in positions]
        items = {}
        for item in (item for each in listings if each.response.is_listing for item in each.response.payloads):
            data = item.data if item.json else None
            items[json_text.canonical(json_paths.first(data, "id") or data)] = item
        response = replace(listings[0].response, payloads=tuple(items.values()))
        return Choice(replace(listings[0], response=response), positions, is_repeat=True)

    def _ranked(self, key: Key, request: Request, *, is_respelled: bool) -> list[_Tier]:
        known, asked = self._tiers, (key, self.matcher.tie_breakers(request), request.sender, is_respelled)
        if asked not in known:
            positions = self._respelled(key, request) if is_respelled else self.index.positions_of(key, request)
            ranks = {position: self._rank(position, request) for position in positions}
            if ranks and self.rules.accepts is None:
                best = min(ranks.values())
                ranks = {position: rank for position, rank in ranks.items() if not rank.is_no_substitute_for(best)}
            ordered = sorted(ranks, key=ranks.__getitem__)
            known[asked] = [_Tier([*positions]) for _, positions in groupby(ordered, ranks.__getitem__)]
        return known[asked]

    def _respelled(self, key: Key, request: Request) -> list[int]:
        endpoint = request.llm_endpoint if self.index else None
        if endpoint is None or endpoint.spellings is None:
            return []
        alike = self.index.respelled.positions_of(respelled_key(key, request), request)
        return sorted({*alike} - {*self.index.positions_of(key, request)})

    def _rank(self, position: int, request: Request) -> _Rank:
        recording = self.recordings[position]
        recorded, wanted = self.matcher.tie_breakers(recording.request), self.matcher.tie_breakers(request)
        knows_headers = recording.facts.knows_headers
        if recording.facts.digests_each_header:
            other_unlisted_headers = recorded.header_digests != wanted.header_digests
        else:
            other_unlisted_headers = knows_headers and recorded.other_headers != wanted.other_headers
        return _Rank(
            last_resort=position in self.last_resort,
            other_test=self._other_test(recording),
            other_credential=not request.sender or recorded.credential != request.sender,
            other_site=(recorded.site, recorded.region) != (wanted.site, wanted.region),
            other_scheme=recorded.scheme != wanted.scheme,
            other_headers=recorded.headers != wanted.headers and (knows_headers or bool(recording.request.headers)),
            other_delivery=recorded.delivery != wanted.delivery,
            other_port=(recorded.host, recorded.port) != (wanted.host, wanted.port),
            other_unlisted_headers=other_unlisted_headers,
        )

    def _other_test(self, recording: Recording) -> int:
        is_others = recording.test_id != self.rules.test_id
        if self.rules.is_folder:
            return is_others and not recording.response.is_listing
        if recording.extra and recording.extra.get(FOR_ITS_TEST):
            return 1 if is_others else -1
        return 0


def _is_someones_own(recording: Recording) -> tuple[bool]:
    return (bool(recording.request.credential or (recording.extra and recording.extra.get(FOR_ITS_TEST))),)


def _is_copy(live: Request, stored: Request) -> bool:
    return (
        (live.method, live.url, live.encoding) == (stored.method, stored.url, stored.encoding)
        and (live.headers, live.header_digests) == (stored.headers, stored.header_digests)
        and stored.other_headers in ("", live.other_headers)
        and _has_same_text(live, stored)
    )


def _has_same_text(live: Request, stored: Request) -> bool:
    """A file indents the body, which most clients send without white space."""
    if isinstance(stored.json, SharedJson):
        return live.json == stored.json
    return bytes(live.json) == (json_text.reformat(stored.json) if stored.json else b"")
