"""Recordings that load, but that no request could ever match."""

import re
from collections.abc import Iterable

from ..messages.recording import Recording

_MASK = re.compile(r"\W*\w{0,20}\W*")


def warnings_for(path: str, recordings: Iterable[Recording]) -> list[str]:
    """One line for each cause."""
    numbers: dict[str, list[str]] = {}
    for number, recording in enumerate(recordings, 1):
        if cause := _cause(recording):
            numbers.setdefault(cause, []).append(str(number))
    return [
        f"{path}: recording{'s' * (len(each) > 1)} {', '.join(each)} can never replay: {cause}"
        for cause, each in numbers.items()
    ]


def _cause(recording: Recording) -> str | None:
    request, endpoint = recording.request, recording.request.address.endpoint
    if not request.url:  # with no body either, it only carries a vcrpy cassette's metadata
        return "the call was not made over HTTP" if request.json else None
    if request.address.scheme in ("ws", "wss", "mcp", "tool") and recording.replayable:
        return None
    if request.address.scheme not in ("http", "https") or "/" not in request.url:
        return "the URL is masked, or is not one of HTTP"
    if not re.fullmatch("[A-Z_-]+", request.method):
        return f"{request.method!r} is not a method of HTTP"
    if not recording.replayable:
        return "the call ended in an exception, with no HTTP reply"
    if recording.response.status == 101:
        return "the call opened a WebSocket"
    takes_prompt = endpoint and endpoint.input_tokens and request.method == "POST" and recording.response.status < 400
    has_no_body = not request.json or (request.encoding == "text" and _MASK.fullmatch(request.body))
    if takes_prompt and has_no_body and not request.endpoint.endswith("/cancel"):
        return "the request's body is missing or masked, and requests match by their body"
    return None
