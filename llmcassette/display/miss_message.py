"""Why a request has no recording, in a screenful."""

import heapq
import os.path
from dataclasses import replace
from itertools import islice
from typing import Any

from ..matching.ignore_patterns import BY_NAME
from ..matching.replay_queue import Playlist
from ..matching.request_key import Key
from ..messages.recording import Request
from . import word_diff
from .json_diff import Difference, described, differences

_MOST_LINES = 8
_WORD_BUDGET = 1_500_000  # bytes of recorded requests that are compared word by word


def explanation(cassette: str, request: Request, playlist: Playlist, remedy: str) -> str:
    """`request` must be scrubbed."""
    lines = [f"no recording for {_title(request)}", f"  cassette: {word_diff.printable(cassette)}"]
    key = playlist.matcher.key(request)
    hint = None
    if positions := playlist.index.get(key):
        if all(position in playlist.played for position in positions):
            times = "once" if len(positions) == 1 else f"{len(positions)} times"
            lines.append(f"  The recording is used up: this request was recorded {times}, and played as often.")
            hint = "To replay the last answer again, pass allow_playback_repeats=True."
        else:
            lines.append("  An equal request is recorded, but a function in match_on refused it.")
    elif playlist.index:
        position = _nearest(key, playlist)
        recording = playlist.recordings[position]
        forms = (recording.request, *recording.aliases)
        stored = max(forms, key=lambda other: _likeness(key, playlist.matcher.key(other)))
        played = ", already played" if position in playlist.played else ""
        lines.append(f"  nearest:  recording {position + 1} of {len(playlist.recordings)}{played}, {_title(stored)}")
        found = list(islice(differences(_view(playlist, stored), _view(playlist, request)), 200))
        changes = list(islice((line for difference in found for line in described(difference)), _MOST_LINES + 1))
        lines += ["  differences, as [-recorded-]{+requested+}:", *(f"    {line}" for line in changes[:_MOST_LINES])]
        if len(changes) > _MOST_LINES:
            lines.append("    and more")
        hint = _ignore_hint(playlist, stored, request, found)
    else:
        lines.append(f"  The cassette {'has nothing to replay' if os.path.exists(cassette) else 'does not exist'}.")
    if unplayable := sum(not recording.replayable for recording in playlist.recordings):
        lines.append(f"  {unplayable} of its recordings have no HTTP form and are not replayable.")
    return "\n".join([*lines, remedy, *([hint] if hint else [])])


def _title(request: Request) -> str:
    return word_diff.one_line(f"{request.method} {request.url}", 160)


def _view(playlist: Playlist, request: Request) -> dict[str, Any]:
    """With the body's fields at the top, so that paths read as the `ignore` option takes them."""
    view = playlist.matcher.comparable(request)
    body = view.pop("body") if isinstance(view.get("body"), dict) else {}
    names = {"site": "URL host", "host": "URL host", "path": "URL path", "query": "URL query", "method": "HTTP method"}
    return {names.get(name, f"request {name}"): value for name, value in view.items() if value is not None} | body


def _shared(a: bytes, b: bytes) -> float:
    """The part of two byte strings that their common start and end make up."""
    start = word_diff.common_prefix(a, b)
    return 2 * (start + word_diff.common_prefix(a[start:][::-1], b[start:][::-1])) / (len(a) + len(b))


def _likeness(a: Key, b: Key) -> float:
    return (1.5 if a[0] == b[0] else word_diff.common_prefix(a[0], b[0]) / len(a[0])) + _shared(a[2], b[2])


def _words(body: bytes) -> set[bytes]:
    return set(body[:200_000].replace(b'"', b" ").split())


def _nearest(key: Key, playlist: Playlist) -> int:
    """A shortlist by common start and end, then the best of it by common words."""
    likeness = {other: _likeness(key, other) for other in playlist.index}
    words = _words(key[2])
    scores, spent = {}, 0
    for other in heapq.nlargest(3000, likeness, key=likeness.__getitem__):
        other_words = _words(other[2])
        unplayed = playlist.index[other][-1] not in playlist.played
        overlap = len(words & other_words) / (len(words | other_words) or 1)
        scores[other] = 2 * (key[0] == other[0]) + overlap + likeness[other] / 4 + 0.02 * unplayed
        spent += len(other[2])
        if spent > _WORD_BUDGET:
            break
    positions = playlist.index[max(scores, key=scores.__getitem__)]
    return next((position for position in positions if position not in playlist.played), positions[0])


def _ignore_hint(playlist: Playlist, stored: Request, request: Request, found: list[Difference]) -> str | None:
    texts = [(old, new) for _, old, new in found if isinstance(old, str) and isinstance(new, str)]
    if len(texts) < len(found) or sum(len(old) + len(new) for old, new in texts) > 500_000:
        return None
    names = [name for name, each in BY_NAME.items() if any(each.findall(a) != each.findall(b) for a, b in texts)]
    patterns = (*playlist.matcher.ignored_patterns, *map(BY_NAME.__getitem__, names))
    matcher = replace(playlist.matcher, ignored_patterns=patterns)
    if not names or matcher.key(stored) != matcher.key(request):
        return None
    option = ", ".join(f"llmcassette.{name}" for name in names)
    return f"Only a {' and a '.join(names).lower()} differs: to replay anyway, pass ignore=[{option}]."
