"""Why a request has no recording, in a screenful."""

import hashlib
import heapq
import os.path
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from .. import json_text
from ..core.playlist import Playlist
from ..matching.request_key import Key, Matcher, respelled_key
from ..messages.recording import Recording, Request
from . import word_diff
from .body_diff import as_they_count
from .hints import ignore_option, option_hint, tool_hint, without_times_and_ids
from .json_diff import MORE, Difference, as_text, field_of, listing

_WORD_BUDGET = 1_500_000  # bytes of recorded requests that are compared word by word


class Cause(NamedTuple):
    key: str  # equal for all misses that one edit brought about, in any process
    lines: list[str]  # to show once for all of them


class Explanation(str):
    cause: Cause


class _Reason(NamedTuple):
    lines: list[str]
    cause: Cause
    hint: str | None = None  # how to replay anyway


def explanation(
    forms: Sequence[Request],
    playlist: Playlist,
    objection: Callable[[Request, Request], str | None],
    *,
    cassette: str,
    remedy: str,
    shown: Callable[[Request], Request],
) -> Explanation:
    """`forms` and `objection` are those of `Transform`. `shown` takes out of a request what a message may not hold."""
    form = _likeliest(forms, playlist)
    request = shown(form)
    positions = playlist.candidates(form)
    unplayed = [position for position in positions if position not in playlist.played]
    if unplayed:
        reason = _refused(objection(request, shown(playlist.recordings[unplayed[0]].request)))
    elif positions:
        reason = _used_up(len(positions))
    elif elsewhere := _recorded_elsewhere(form, playlist):
        reason = _other_route(elsewhere, form, playlist.matcher)
    elif playlist.index:
        reason = _against_nearest(playlist.matcher.key(form), request, playlist, shown)
    else:
        state = "has nothing to replay" if os.path.exists(cassette) else "does not exist"
        reason = _Reason([f"The cassette {state}."], Cause(f"cassette {state}", [f"The cassette {state}."]))
    details = [*reason.lines]
    if unplayable := sum(not recording.replayable for recording in playlist.recordings):
        details.append(f"{unplayable} of its recordings have no HTTP form and are not replayable.")
    return explained(request, cassette, details, [remedy, *filter(None, [reason.hint])], reason.cause)


def explained(request: Request, cassette: str, details: list[str], advice: list[str], cause: Cause) -> Explanation:
    indented = (f"  {line}" for line in (f"cassette: {word_diff.printable(cassette)}", *details))
    text = Explanation("\n".join([f"no recording for {_title(request)}", *indented, *advice]))
    text.cause = cause
    return text


def _refused(objection: str | None) -> _Reason:
    if objection:
        rule, _, instance = objection.partition("\n")
        return _Reason([rule, word_diff.one_line(instance, 400)], Cause(rule, [rule]))
    line = "An equal request is recorded, but a function in match_on refused it."
    return _Reason([line], Cause("match_on", [line]))


def _recorded_elsewhere(form: Request, playlist: Playlist) -> Recording | None:
    """One with this request's key, which went to another server or had other headers."""
    key = playlist.matcher.key(form)
    positions = playlist.index.with_key(key) or playlist.index.respelled.with_key(respelled_key(key, form))
    return playlist.recordings[min(positions, key=playlist.played.__contains__)] if positions else None


def _other_route(recording: Recording, form: Request, matcher: Matcher) -> _Reason:
    route = matcher.other_route(recording, form)
    assert route
    lines, ignored = (
        [f"The header {name} has another value than it was recorded with." for name in route.headers],
        route.headers,
    )
    if route.server:
        servers = (word_diff.one_line(each.address.server, 80) for each in (recording.request, form))
        lines.insert(0, "It was recorded for another server: [-{}-]{{+{}+}}.".format(*servers))
        ignored = ["host", *ignored]
    lenient = replace(matcher, ignored_paths=(*matcher.ignored_paths, *ignored))
    if lenient.other_route(recording, form):
        return _Reason(lines, Cause(" ".join(lines), lines))
    hint = f"If that does not change the answer, as with a gateway or a dummy endpoint, pass {ignore_option(lenient)}."
    return _Reason(lines, Cause(" ".join(lines), [*lines, hint]), hint)


def _used_up(count: int) -> _Reason:
    times = "once" if count == 1 else f"{count} times"
    hint = "To replay the last answer again, pass allow_playback_repeats=True."
    return _Reason(
        [f"The recording is used up: this request was recorded {times}, and played as often."],
        Cause("used up", ["A request is made more often than it was recorded.", hint]),
        hint,
    )


def _likeliest(forms: Sequence[Request], playlist: Playlist) -> Request:
    """The form that is recorded, or else the one that is most like a recording."""
    by_key = {playlist.matcher.key(form): form for form in reversed(forms)}
    if len(by_key) == 1 or not playlist.index:
        return forms[0]

    def likeness(form: Request) -> tuple[bool, float]:
        key = playlist.matcher.key(form)
        return bool(playlist.candidates(form)), max(_likeness(key, other) for other in playlist.index)

    return max(reversed(by_key.values()), key=likeness)


def _against_nearest(key: Key, request: Request, playlist: Playlist, shown: Callable[[Request], Request]) -> _Reason:
    position = _nearest(key, playlist)
    recording = playlist.recordings[position]
    recorded = (recording.request, *recording.aliases)
    stored = shown(max(recorded, key=lambda other: _likeness(key, playlist.matcher.key(other))))
    played = ", already played" if position in playlist.played else ""
    if not recording.facts.knows_headers and "headers" not in playlist.matcher.aspects:  # then they are not the cause
        stored, request = (replace(each, headers={}) for each in (stored, request))
    before, now = _views(playlist.matcher, stored, request)
    found = listing(before, now)
    lines = [
        f"nearest:  recording {position + 1} of {len(playlist.recordings)}{played}, {_title(stored)}",
        "differences, as [-recorded-]{+requested+}:",
        *(f"  {line}" for line in found.lines),
    ]
    distinct = {edit.key: f"{field_of(edit.place.partition(', line ')[0])}: {edit.words}" for edit in found.edits}
    summary = list(distinct.values())
    if found.is_cut_short:
        summary.append(MORE)
    hints = [*filter(None, [tool_hint(stored, request, playlist.recordings)])]
    option = option_hint(playlist.matcher, stored, request, found.differences, playlist.recordings)
    if option and (not played or _would_play(playlist, option.matcher, request)):
        hints.append(option.text)
        return _Reason(lines, Cause(f"{option.what} {_digest(hints)}", [*summary, *hints]), "\n".join(hints))
    net_changes = {_net_change(difference) for difference in found.differences} - {""}
    return _Reason(lines, Cause(f"edit {_digest(sorted(net_changes))}", [*summary, *hints]), "".join(hints))


def _would_play(playlist: Playlist, matcher: Matcher, request: Request) -> bool:
    trial = Playlist(
        playlist.recordings, replace(playlist.rules, matcher=matcher), playlist.played, playlist.last_resort
    )
    return next(trial.choices(request), None) is not None


def _digest(value: Any) -> str:
    return hashlib.sha256(json_text.dumps(value)).hexdigest()[:12]


def _net_change(difference: Difference) -> str:
    """Empty if only times and ids differ."""
    path, old, new = difference
    if not (isinstance(old, str) and isinstance(new, str)):
        return repr([field_of(path), *(without_times_and_ids(as_text(value)[:100_000]) for value in (old, new))])
    start = max(0, word_diff.common_prefix(old, new) - 1000)
    end = max(0, word_diff.common_prefix(old[start:][::-1], new[start:][::-1]) - 1000)
    old, new = (without_times_and_ids(text[start : len(text) - end][:500_000]) for text in (old, new))
    net = word_diff.net_change(old, new)
    if any(net):
        return repr(net)
    if old == new:
        return ""
    return "white space" if old.split() == new.split() else "order"


def _title(request: Request) -> str:
    return word_diff.one_line(f"{request.method} {request.url}", 160)


def _views(matcher: Matcher, stored: Request, request: Request) -> Iterator[dict[str, Any]]:
    views = matcher.comparable(stored), matcher.comparable(request)
    for view, body in zip(views, as_they_count(views[0].get("body"), views[1].get("body"), request), strict=True):
        yield _flat(view | {"body": body})


def _flat(view: dict[str, Any]) -> dict[str, Any]:
    """With the body's fields at the top, so that paths read as the `ignore` option takes them."""
    body = view.pop("body") if isinstance(view.get("body"), dict) else {}
    names = {"site": "URL host", "host": "URL host", "path": "URL path", "query": "URL query", "method": "HTTP method"}
    return {names.get(name, f"request {name}"): value for name, value in view.items() if value is not None} | body


def _shared(a: bytes, b: bytes) -> float:
    """The part of two byte strings that their common start and end make up."""
    start = word_diff.common_prefix(a, b)
    return 2 * (start + word_diff.common_prefix(a[start:][::-1], b[start:][::-1])) / (len(a) + len(b))


def _likeness(a: Key, b: Key) -> float:
    of_head = 1.5 if a.head == b.head else word_diff.common_prefix(a.head, b.head) / len(a.head)
    return of_head + _shared(bytes(a.body), bytes(b.body))


def _words(body: bytes) -> set[bytes]:
    return set(body[:200_000].replace(b'"', b" ").split())


def _nearest(key: Key, playlist: Playlist) -> int:
    """A shortlist by common start and end, then the best of it by common words."""
    likeness = {other: _likeness(key, other) for other in playlist.index}
    words = _words(bytes(key.body))
    scores, spent = {}, 0
    for other in heapq.nlargest(3000, likeness, key=likeness.__getitem__):
        other_words = _words(bytes(other.body))
        unplayed = playlist.index[other][-1] not in playlist.played
        overlap = len(words & other_words) / (len(words | other_words) or 1)
        scores[other] = 2 * (key.head == other.head) + overlap + likeness[other] / 4 + 0.02 * unplayed
        spent += len(other.body)
        if spent > _WORD_BUDGET:
            break
    positions = playlist.index[max(scores, key=scores.__getitem__)]
    return next((position for position in positions if position not in playlist.played), positions[0])
