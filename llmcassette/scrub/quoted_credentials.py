"""Requests that quote a credential of another call, such as a tool result that shows the key of a later search.

In replay, that other call may be yet to come. So the stored request says that it quotes one, and its marks show where.
It also says if it quotes the value of an environment variable, which the machine that replays it may not have.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from .. import lazy_re
from ..messages.groups import those_that
from ..messages.recording import Recording, Request, changed
from ..randomness import is_random
from .replace_text import Rewriter, Span, content_of
from .scrubber import finder_of
from .secret_patterns import MARKER, MIN_CREDENTIAL

_QUOTES = "quotes_credential"  # a key of the stored request
_QUOTES_VARIABLE = "quotes_variable"  # likewise
_LONG_WORD = lazy_re.compile(rf"[A-Za-z0-9_+%-]{{{MIN_CREDENTIAL},}}")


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
    revised = changed(recording, request=request, response=response)
    return Scrubbed(revised, rewriter.count - rewriter.masks)


def noting_variables(values: Collection[str], original: Recording, scrubbed: Request) -> Request:
    """Says so, if the client has sent one of these values in its URL, its body or its frames."""
    finder = Rewriter(finder_of(values, by_looks=False))
    finder.request(replace(original.request, headers={}))
    finder.value([content_of(frame) for frame in original.response.payloads if frame.is_sent_message])
    return replace(scrubbed, extra=(scrubbed.extra or {}) | {_QUOTES_VARIABLE: True}) if finder.count else scrubbed


def recording_without_variables(values: Collection[str], recording: Recording) -> Recording:
    rewriter = Rewriter(finder_of(values, by_looks=False))
    request, response = rewriter.request(recording.request), rewriter.response(recording.response)
    if not rewriter.count:
        return recording
    return changed(recording, request=noting_variables(values, recording, request), response=response)


def quotes_variable(recording: Recording) -> bool:
    return _QUOTES_VARIABLE in (recording.request.extra or ())


def quotes_credential(recording: Recording) -> bool:
    return _QUOTES in (recording.request.extra or ())


def _is_quoting(recording: Recording) -> tuple[bool]:
    return (quotes_credential(recording) or quotes_variable(recording),)


def without_suspects(request: Request, recordings: Sequence[Recording]) -> Request:
    """For a miss, which comes before the call that would tell which random word is the credential."""

    def find(text: str) -> list[Span]:
        return [Span(*word.span(), MARKER) for word in _LONG_WORD.finditer(text) if is_random(word[0])]

    return Rewriter(find).request(request) if those_that(_is_quoting, recordings) else request
