"""Requests that quote a credential of another call, such as a tool result that shows the key of a later search.

In replay, that other call may be yet to come. So the stored request is marked, and tells where to look.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from ..messages.groups import those_that
from ..messages.recording import Recording, Request, changed
from .encodings import within_base64
from .key_shapes import is_random
from .replace_text import Rewriter, Span
from .scrubber import Scrubber, finder_of
from .secret_patterns import MARKER, MIN_CREDENTIAL

_MARK = "quotes_credential"  # a key of the stored request
_LONG_WORD = re.compile(rf"[A-Za-z0-9_+%-]{{{MIN_CREDENTIAL},}}")


def request_without(credentials: Collection[str], request: Request) -> Request:
    return _request(Rewriter(finder_of(credentials, by_looks=False)), request) if credentials else request


def _request(rewriter: Rewriter, request: Request) -> Request:
    new = rewriter.request(request)
    return request if new is request else replace(new, extra=(request.extra or {}) | {_MARK: True})


def recording_without(credentials: Collection[str], recording: Recording) -> tuple[Recording, int]:
    """Also how often it quoted them."""
    rewriter = Rewriter(finder_of(credentials, by_looks=False))
    request, response = _request(rewriter, recording.request), rewriter.response(recording.response)
    return changed(recording, request=request, response=response) if rewriter.count else recording, rewriter.count


def scrubbed_together(recordings: Sequence[Recording]) -> list[tuple[Recording, int]]:
    """Each without its own secrets and those of the others, and how many it held."""
    scrubbers = [Scrubber() for _ in recordings]
    pairs = zip(scrubbers, recordings, strict=True)
    alone = [scrubber.recording(each) if each.replayable else each for scrubber, each in pairs]
    credentials = set[str]().union(*(scrubber.credentials for scrubber in scrubbers))
    results = []
    for scrubber, recording in zip(scrubbers, alone, strict=True):
        others = credentials - scrubber.credentials
        clean, quoted = recording_without(others, recording) if others and recording.replayable else (recording, 0)
        results.append((clean, scrubber.count + quoted))
    return results


def _lines(request: Request) -> list[str]:
    texts = [request.url.split("/", 3)[-1]]

    def note(text: str) -> list[Span]:
        texts.append(text)
        return []

    note_decoded = within_base64(note)
    Rewriter(note).value(request.body)
    for text in texts:  # which grows meanwhile
        note_decoded(text)
    return [line for text in texts for line in text.splitlines()]


def _marked(recordings: Sequence[Recording]) -> list[Request]:
    return [each.request for each in those_that(_is_marked, recordings)]


def _is_marked(recording: Recording) -> tuple[bool]:
    return (_MARK in (recording.request.extra or ()),)


def without_suspects(request: Request, recordings: Sequence[Recording]) -> Request:
    """For a miss, which comes before the call that would tell which random word is the credential."""

    def find(text: str) -> list[Span]:
        return [(*word.span(), MARKER) for word in _LONG_WORD.finditer(text) if is_random(word[0])]

    return Rewriter(find).request(request) if _marked(recordings) else request


def guesses(request: Request, recordings: Sequence[Recording]) -> Iterator[set[str]]:
    """For each marked recording, the words that `request` has where that one has had a credential."""
    marked = _marked(recordings)
    lines = _lines(request) if marked else []
    for stored in marked:
        known, words = set(_lines(stored)), set[str]()
        for first, *rest in (map(re.escape, line.split(MARKER)) for line in known if MARKER in line):
            rest[-1] += r"\Z"
            pattern = re.compile(first + "".join(rf"(?>(\S{{{MIN_CREDENTIAL},}}?){part})" for part in rest))
            matches = (pattern.fullmatch(line) for line in lines if line not in known)
            words.update(word for match in matches if match for word in match.groups())
        if words := words - {MARKER}:
            yield words
