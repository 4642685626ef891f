"""Requests that quote a credential of another call, such as a tool result that shows the key of a later search.

In replay, that other call may be yet to come. So the stored request says that it quotes one, and its marks show where.
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ..messages.groups import those_that
from ..messages.recording import Recording, Request, changed
from .key_shapes import is_random
from .replace_text import Rewriter, Span
from .scrubber import finder_of
from .secret_patterns import MARKER, MIN_CREDENTIAL

_QUOTES = "quotes_credential"  # a key of the stored request
_LONG_WORD = re.compile(rf"[A-Za-z0-9_+%-]{{{MIN_CREDENTIAL},}}")


class Scrubbed(NamedTuple):
    recording: Recording
    secrets: int  # how many it held


def request_without(credentials: Collection[str], request: Request) -> Request:
    return without_quotes(Rewriter(finder_of(credentials, by_looks=False)), request) if credentials else request


def without_quotes(rewriter: Rewriter, request: Request) -> Request:
    """If `rewriter` finds any credential, the result says that it has quoted one."""
    new = rewriter.request(request)
    return request if new is request else replace(new, extra=(request.extra or {}) | {_QUOTES: True})


def recording_without(credentials: Collection[str], recording: Recording) -> Scrubbed:
    rewriter = Rewriter(finder_of(credentials, by_looks=False))
    request, response = without_quotes(rewriter, recording.request), rewriter.response(recording.response)
    if not rewriter.count:
        return Scrubbed(recording, 0)
    return Scrubbed(changed(recording, request=request, response=response), rewriter.count)


def quotes_credential(recording: Recording) -> bool:
    return _QUOTES in (recording.request.extra or ())


def _is_quoting(recording: Recording) -> tuple[bool]:
    return (quotes_credential(recording),)


def without_suspects(request: Request, recordings: Sequence[Recording]) -> Request:
    """For a miss, which comes before the call that would tell which random word is the credential."""

    def find(text: str) -> list[Span]:
        return [Span(*word.span(), MARKER) for word in _LONG_WORD.finditer(text) if is_random(word[0])]

    return Rewriter(find).request(request) if those_that(_is_quoting, recordings) else request
