"""The patterns of `bind`: which value of this run stands for which recorded one, over all the calls of a block."""

import copy
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

from msgspec.structs import replace

from ... import json_paths, json_text
from ...json_text import Json
from ...matching.request_key import MASK, Matcher
from ...messages.recording import Recording, Request, Response, changed
from ...messages.shared_json import SharedJson, leaves_of
from .substitution import matches_in, substituted

Patterns = Sequence[re.Pattern[str]]
_BESIDE_THE_BODY: tuple[str, ...] = ("path", "query", "headers")
_MOST_REMEMBERED = 1024
_Matches = list[list[str]]  # of each pattern; empty for what holds no text
_Values = dict[tuple[str, int], list[str]]  # by the part of the request and the number of the pattern


class Pairs:
    """The pairs are one to one, so equal values stay equal and distinct ones distinct. Not thread-safe."""

    def __init__(self, patterns: Patterns, matcher: Matcher, outgoing: Sequence[Recording]) -> None:
        """`outgoing` are the recordings that will be dropped unless they play."""
        self._outgoing = outgoing
        self._patterns, self._matcher = patterns, replace(matcher, ignored_patterns=())
        self._question = object()  # under which a leaf knows its matches
        self._now: dict[str, str] = {}  # by the recorded value
        self._then: dict[str, str] = {}  # the reverse
        self._sent: dict[str, None] = {}  # in live calls, in their order, and so free to be paired later
        self._values: dict[int, tuple[Request, _Values]] = {}

    def copy(self) -> "Pairs":
        other = copy.copy(self)
        other._now, other._then = dict(self._now), dict(self._then)
        return other

    def _values_of(self, request: Request) -> _Values:
        if id(request) not in self._values:
            if len(self._values) >= _MOST_REMEMBERED:
                self._values.clear()
            view = self._matcher.comparable_without_body(request)
            found = {part: self._matches(content) for part, content in view.items() if part in _BESIDE_THE_BODY}
            found["body"] = self._matches_in_body(self._matcher.body_key(request))
            values = {
                (part, number): values for part, matches in found.items() for number, values in enumerate(matches)
            }
            self._values[id(request)] = request, values  # kept alive, so that its id stays its own
        return self._values[id(request)][1]

    def _matches(self, content: Json) -> _Matches:
        texts = [*_strings(content)]
        matches: _Matches = []
        for pattern in self._patterns if texts else ():
            matches.append([match[0] for text in texts for match in pattern.finditer(text)])
            if pattern is not self._patterns[-1]:
                texts = [pattern.sub(MASK, text) for text in texts]
        return matches

    def _matches_in_body(self, body: bytes | SharedJson) -> _Matches:
        if isinstance(body, bytes):
            return self._matches(json_text.loads(body))
        question = self._question
        of_leaves = [
            leaf.known.get(question) or leaf.remember(question, self._matches(json_text.loads(leaf.text)))
            for leaf in leaves_of(body.root)
        ]
        return [[*chain.from_iterable(each)] for each in zip(*filter(None, of_leaves), strict=True)]

    def _pairs(self, live: Request, stored: Request) -> Iterator[tuple[str, str]]:
        """A value that has no counterpart is paired with an empty string."""
        now, then = self._values_of(live), self._values_of(stored)
        for place in now:
            if place in then:  # a recording of format 1 may lack its headers
                count = max(len(now[place]), len(then[place]))
                padded = ([*values, *[""] * (count - len(values))] for values in (then[place], now[place]))
                yield from filter(any, zip(*padded, strict=True))

    def _unknown_pairs(self, live: Request, stored: Request) -> list[tuple[str, str]]:
        return [(old, new) for old, new in self._pairs(live, stored) if self._now.get(old) != new]

    def conflict(self, live: Request, stored: Request) -> str | None:
        """Why a recording cannot answer a request that differs from it in bound values alone."""
        now: dict[str, str] = {}
        then: dict[str, str] = {}
        for old, new in self._unknown_pairs(live, stored):
            if not (old and new):
                return f"{old or new!r} stands where the other request has no value of its pattern"
            if now.setdefault(old, self._now.get(old, new)) != new:
                return f"{new!r} stands in place of the recorded {old!r}, which elsewhere is another value of this run"
            if then.setdefault(new, self._then.get(new, old)) != old:
                return f"{new!r} stands in place of the recorded {old!r}, but elsewhere in place of another value"
        return None

    def pair(self, live: Request, stored: Request) -> None:
        """For requests without a `conflict`."""
        for old, new in self._unknown_pairs(live, stored):
            self._now[old], self._then[new] = new, old

    def with_free_values_of(self, stored: Request, live: Recording) -> Recording:
        """With the stored request's values in place of those that are not paired yet, which stay so."""
        values = {new: old for old, new in self._pairs(live.request, stored) if new not in self._then}
        return changed(live, request=substituted(live.request, values), response=substituted(live.response, values))

    def for_this_run(self, recording: Recording) -> Response:
        """A value that no request has held is the server's own, and a later request must quote it as it is."""
        for value in matches_in(_without_clocks(recording), self._patterns):
            self._fix(value)
        return substituted(recording.response, self._now)

    def note_live(self, recording: Recording) -> None:
        frames = tuple(frame for frame in recording.response.payloads if frame.direction == "send")
        self._sent |= dict.fromkeys(chain(*self._values_of(recording.request).values()))
        self._sent |= dict.fromkeys(matches_in(Response(payloads=frames), self._patterns) if frames else ())
        for value in matches_in(_without_clocks(recording), self._patterns):
            if value not in self._sent:
                self._fix(value)

    def _fix(self, value: str) -> None:
        if value not in self._now and value not in self._then:
            self._now[value] = self._then[value] = value

    def as_recorded(self, recording: Recording) -> Recording:
        """A live call with the recorded values, so that it agrees with the recordings that stay beside it."""
        values = self._inherited() | self._then
        for value in self._now.keys() - self._then.keys():
            # In this run it means something else, so it takes a name that has come free.
            values[value] = self._now[value]
            while values[value] in self._now:
                values[value] = self._now[values[value]]
        request = substituted(recording.request, values)
        response = substituted(recording.response, values)
        is_same = request is recording.request and response is recording.response
        return recording if is_same else changed(recording, request=request, response=response)

    def _inherited(self) -> dict[str, str]:
        """New values take the names of those that go. Or else an edit of the prompt would seem to change the answer."""
        inherited: dict[str, str] = {}
        for pattern, recorded in zip(self._patterns, self._outgoing_values, strict=True):
            free = (old for old in recorded if old not in self._now and old not in self._then and old not in self._sent)
            new = (
                each
                for each in self._sent
                if pattern.fullmatch(each) and each not in self._then and each not in recorded
            )
            inherited |= zip((each for each in new if each not in self._now), free, strict=False)
        return inherited

    @cached_property
    def _outgoing_values(self) -> list[dict[str, None]]:
        """For each pattern, in their order."""
        found: list[dict[str, None]] = [{} for _ in self._patterns]
        for recording in self._outgoing:
            for (_, number), values in self._values_of(recording.request).items():
                found[number] |= dict.fromkeys(values)
        return found


def _without_clocks(recording: Recording) -> Response:
    """That an answer is stamped with today's date does not make that date the server's own value."""
    endpoint, payloads = recording.request.address.endpoint, []
    for payload in recording.response.payloads:
        if endpoint and payload.json:
            data = payload.data
            for parent, key in (place for path in endpoint.constants for place in json_paths.places(data, path)):
                parent[key] = None
            payload = replace(payload, json=json_text.raw(data))
        payloads.append(payload)
    headers = {name: each for name, each in recording.response.headers.items() if name not in ("date", "last-modified")}
    return replace(recording.response, payloads=tuple(payloads), headers=headers)


def _strings(value: Json) -> Iterator[str]:
    return (parent[key] for parent, key in json_paths.all_places([value]) if isinstance(parent[key], str))
