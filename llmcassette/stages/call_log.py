"""A session's calls as `cassette.calls` shows them. Nothing here is scrubbed, or ever stored."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from ..core.exchange import Answer, LiveCall, Sent, Unrecorded
from ..errors import CassetteError
from ..messages import capture
from ..messages.recording import FORMAT, Recording, Request, Response
from ..scrub.secret_patterns import is_secret_header

_MOST_SHARED = 512


def as_sent(sent: Sent) -> Request:
    """With all its headers but the credentials, which a failing assertion would print."""
    pairs = ((name.lower(), value) for name, value in sent.headers.items())
    texts = {name: value.decode("latin-1") if isinstance(value, bytes) else str(value) for name, value in pairs}
    headers = {name: value for name, value in texts.items() if not is_secret_header(name, value)}
    return replace(capture.capture_request(*sent.parts), headers=headers)


class Shared:
    """Calls mostly repeat their URL and headers, which in httpx take more memory than a prompt does."""

    def __init__(self, on_new: Callable[[str, Mapping[str, str]], None]) -> None:
        self._on_new = on_new
        self._copies: dict[tuple[object, ...], tuple[str, Mapping[str, str]]] = {}

    def __call__(self, sent: Sent) -> Sent:
        """An equal one, to keep."""
        headers: Any = sent.headers
        if type(raw := getattr(headers, "raw", None)) is not list:
            self._on_new(sent.url, headers)
            return sent
        if (copy := self._copies.get(key := (sent.url, *raw))) is None:
            if len(self._copies) >= _MOST_SHARED:
                self._copies.clear()
            self._on_new(*(copy := (sent.url, headers.copy())))
            self._copies[key] = copy
        return Sent(sent.method, *copy, sent.content)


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
