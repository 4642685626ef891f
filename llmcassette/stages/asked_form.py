"""A recording as the answer to a request."""

from collections.abc import Callable, Sequence
from typing import NoReturn

from msgspec.structs import replace

from .. import json_text, providers
from ..core.exchange import Head, Replay
from ..messages import failures, render
from ..messages.recording import Recording, Request, Response
from .timing import pace_of


def response_for(recording: Recording, request: Request) -> Response:
    """The recorded one, unless the request asks for the same in another form, as embeddings in base64."""
    response, endpoint = recording.response, request.address.endpoint
    if endpoint is None or endpoint.fit_answer is None or len(response.payloads) != 1 or not response.payloads[0].json:
        return response
    # A file of SDK arguments holds what the SDK returned, and that is what it is to return again.
    data = endpoint.fit_answer(recording.request.json, response.payloads[0].json, request.json, bool(recording.aliases))
    if data is None:
        return response
    return replace(response, payloads=(replace(response.payloads[0], json=json_text.raw(data)),))


def replay_of(
    recording: Recording, request: Request, has_next: bool, chunk_delay: float, fail: Callable[[str], NoReturn]
) -> Replay:
    response = response_for(recording, request)
    headers, body = render.render_response(response)
    if response.framing and isinstance(body, bytes):  # a download, though stored line by line
        response = replace(response, framing=None)
    if has_next and failures.is_transient(response.status) and not failures.ends_retries(request, response):
        at_once = dict(providers.FAILURES.retry_at_once)
        headers = [*(each for each in headers if each[0] not in at_once), *at_once.items()]
    return Replay(
        response, Head(response.status, render.reason_of(response), headers), body, chunk_delay, has_next, fail
    )


def set_pace(replay: Replay, scale: float, positions: Sequence[int]) -> None:
    """The recorded delays take the place of `chunk_delay`. `positions` are those of the recording in the cassette."""
    replay.pace, replay.chunk_delay = pace_of(replay.response, scale, () if replay.has_next else (*positions,)), 0.0
    if replay.body and isinstance(replay.body, bytes) and any(replay.response.delays[1:]):
        replay.body = iter([replay.body])
