"""A recording as the answer to a request."""

from collections.abc import Callable
from typing import NoReturn

from ..messages import render
from ..messages.recording import Recording, Request
from .answers import Head, Replay


def is_transient(status: int) -> bool:
    return status in (401, 408, 429) or status >= 500


def replay_of(
    recording: Recording, request: Request, has_next: bool, chunk_delay: float, fail: Callable[[str], NoReturn]
) -> Replay:
    response = recording.response
    headers, body = render.render_response(response)
    if has_next and is_transient(response.status):  # the openai and anthropic SDKs wait as long as this says
        headers = [*(each for each in headers if each[0] != "retry-after-ms"), ("retry-after-ms", "1")]
    return Replay(
        response, Head(response.status, render.reason_of(response), headers), body, chunk_delay, has_next, fail
    )
