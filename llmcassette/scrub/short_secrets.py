"""Values that scrubbing has taken out of a tool's result by their field's name, and that are too short to trace.

A replay gives the program a mark in their place, so later calls must hold that mark too.
"""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from .. import lazy_re
from ..json_text import Json
from ..messages.recording import Recording, Request, Response, changed
from .encodings import occurrences
from .replace_text import Rewriter, Span
from .secret_patterns import MARKER, MIN_CREDENTIAL

_SHORTEST_WORD = 4
_WITHIN_A_WORD = lazy_re.compile(r"(?<=[^\W_])(?<!\\[nrt])(?<!%[0-9A-F]{2})[^\W_]")


class _Secret(Struct, frozen=True):
    name: str
    value: str
    is_content_too: bool = False  # so it is a secret only behind its name

    def find(self, text: str) -> list[Span]:
        return [Span(*place, MARKER) for place in occurrences(self.value, text) if self._stands_at(text, *place)]

    def _stands_at(self, text: str, start: int, end: int) -> bool:
        if _WITHIN_A_WORD.match(text, start) or _WITHIN_A_WORD.match(text, end):
            return False
        before = text[max(0, start - len(self.name) - 8) : start]
        return not self.is_content_too or re.search(rf"{re.escape(self.name)}\W+$", before) is not None


class ShortSecrets:
    def __init__(self) -> None:
        self._secrets: dict[tuple[str, str], _Secret] = {}
        self._earlier: list[Sequence[Recording]] = []

    def note_loaded(self, recordings: Sequence[Recording]) -> None:
        self._earlier.append(recordings)

    def request(self, request: Request) -> Request:
        return Rewriter(self._find).request_below_origin(request) if self._secrets else request

    def stored(self, scrubbed: Recording, received: Response) -> Recording:
        if scrubbed.request.address.protocol in ("tool", "mcp"):
            for secret in _taken_out(received, scrubbed.response):
                is_content_too = len(secret.value) < _SHORTEST_WORD or self._was_said(secret, scrubbed.request)
                self._secrets.setdefault((secret.name, secret.value), replace(secret, is_content_too=is_content_too))
        if self._secrets:
            response = Rewriter(self._find).response(scrubbed.response)
            scrubbed = changed(scrubbed, request=self.request(scrubbed.request), response=response)
        self._earlier.append([scrubbed])
        return scrubbed

    def _find(self, text: str) -> list[Span]:
        return [span for secret in [*self._secrets.values()] for span in secret.find(text)]

    def _was_said(self, secret: _Secret, asking: Request) -> bool:
        """Then the program has it from elsewhere, and will say it in a replay too."""
        finder = Rewriter(secret.find)
        finder.request_below_origin(asking)
        for recording in (each for recordings in self._earlier for each in recordings):
            finder.request_below_origin(recording.request)
            finder.response(recording.response)
        return finder.count > 0


def _taken_out(received: Response, scrubbed: Response) -> Iterator[_Secret]:
    for before, after in zip(received.payloads, scrubbed.payloads, strict=False):
        if MARKER.encode() in bytes(after.json):
            yield from _marked_in(before.data, after.data, "")


def _marked_in(before: Json, after: Json, name: str) -> Iterator[_Secret]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key, each in before.items():
            yield from _marked_in(each, after.get(key), key)
    elif isinstance(before, list) and isinstance(after, list):
        for each, other in zip(before, after, strict=False):
            yield from _marked_in(each, other, name)
    elif after == MARKER and isinstance(before, str) and 0 < len(before) < MIN_CREDENTIAL and before not in MARKER:
        yield _Secret(name, before)
