"""A session's calls as `cassette.calls` shows them. Nothing here is scrubbed, or ever stored."""

from contextlib import suppress
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from ..errors import CassetteError
from ..messages import capture
from ..messages.recording import FORMAT, Recording, Request, Response
from ..scrub.secret_patterns import is_secret_header
from .answers import Answer, LiveCall, Sent, Unrecorded


def as_sent(sent: Sent) -> Request:
    """With all its headers but the credentials, which a failing assertion would print."""
    pairs = ((name.lower(), value) for name, value in sent.headers.items())
    texts = {name: value.decode("latin-1") if isinstance(value, bytes) else str(value) for name, value in pairs}
    headers = {name: value for name, value in texts.items() if not is_secret_header(name, value)}
    return replace(capture.capture_request(*sent), headers=headers)


def as_received(call: LiveCall) -> Response:
    """Its status is 0 until it has ended."""
    if call.received is None:
        return Response(0)
    head, content, error = call.received
    headers = capture.grouped(head.headers)
    with suppress(CassetteError):
        headers, content = capture.plain_body(headers, content, partial=error is not None)
    return capture.capture_response(call.request, head.status, head.reason, headers, content, error)


class Replaying(Protocol):
    @property
    def response(self) -> Response: ...


class Replayed(Struct, gc=False):
    """Without the rendered body, which would double the memory that a block takes."""

    response: Response


def recording_of(sent: Sent, answer: Answer | Replaying, test_id: str | None) -> Recording:
    if isinstance(answer, LiveCall):
        response = as_received(answer)
    else:
        response = Response(0) if isinstance(answer, Unrecorded) else answer.response
    return Recording(as_sent(sent), response, test_id, format=FORMAT)
