"""The steps of a script as values, and each as the response to a request."""

import hashlib
import math
import struct
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from ... import json_text, providers
from ...errors import CassetteError
from ...messages import both_forms
from ...messages.recording import NO_REPLY, Break, Payload, Request, Response
from ...providers.forms import Draft, FinishReason, Inexpressible, ToolCall, words


class Reply(Struct, frozen=True):
    text: str = ""
    tool_calls: tuple[tuple[str, str], ...] = ()  # names and arguments
    reasoning: str = ""
    finish: FinishReason = "stop"


class Error(Struct, frozen=True):
    status: int
    message: str
    retry_after: float | None


class Timeout(Struct, frozen=True):
    pass


class Disconnect(Struct, frozen=True):
    after: int


Fixed: TypeAlias = Reply | Error | Timeout | Disconnect
Step: TypeAlias = Fixed | str | Mapping[str, Any] | Callable[[Request], "Step"]
Checked: TypeAlias = Fixed | Callable[[Request], Step]

RESET = Response(NO_REPLY, error=Break("reset", message="Server disconnected without sending a response."))


def as_text(value: object, what: str) -> str:
    """A string as it is, and a mapping as JSON."""
    if isinstance(value, str):
        return value
    if not isinstance(value, Mapping):
        raise CassetteError(f"{what} must be a string or a dict, not a {type(value).__name__}")
    try:
        return json_text.reformat(json_text.dumps(dict(value)), 0).decode()
    except (TypeError, ValueError) as error:
        raise CassetteError(f"{what} cannot be written as JSON: {error}") from None


def checked_step(step: object) -> Checked:
    if isinstance(step, str | Mapping):
        return Reply(as_text(step, "a step"))
    if getattr(step, "__module__", None) == "llmcassette.steps":
        raise CassetteError(f"steps.{getattr(step, '__name__', '')} is a step only once it is called: add parentheses")
    if isinstance(step, Fixed) or callable(step):
        return step
    raise CassetteError(
        f"a step must be a string, a dict, one of llmcassette.steps or a function, not a {type(step).__name__}"
    )


def resolved(step: Checked, request: Request) -> Fixed:
    while callable(step):
        step = checked_step(step(request))
    return step


def response_for(step: Fixed, request: Request, number: int) -> Response:
    """`number` tells the ids of equal replies apart. Raises `Inexpressible`."""
    if isinstance(step, Reply):
        return _reply(step, request, number)
    if isinstance(step, Error):
        return _error(step, request)
    return RESET if isinstance(step, Disconnect) else Response(NO_REPLY, error=Break("unanswered", message="timed out"))


def _reply(reply: Reply, request: Request, number: int) -> Response:
    forms = (endpoint := request.llm_endpoint) and endpoint.forms
    if not forms or not forms.compose:
        raise Inexpressible("replies cannot be scripted for this API")
    name = hashlib.sha256(ascii((number, reply)).encode()).hexdigest()[:20]
    calls = [ToolCall(f"{name}{index:02}", *call) for index, call in enumerate(reply.tool_calls)]
    said = [reply.text, reply.reasoning, *(text for call in reply.tool_calls for text in call)]
    tokens = _input_tokens(request), sum(len(words(text)) for text in said) or 1
    draft = Draft(name, request.model, reply.text, reply.reasoning, calls, reply.finish, *tokens)
    return both_forms.response_of(forms.compose(draft, both_forms.body_of(request)), forms, request)


def _input_tokens(request: Request) -> int:
    """Equal for a call and its streamed form."""
    prompt = [both_forms.body_of(request).get(name) for name in providers.DISPLAY.prompt_fields]
    return len(json_text.dumps([*filter(None, prompt)])) // 4 + 1


def _error(error: Error, request: Request) -> Response:
    address = request.address
    provider = (not address.endpoint and providers.provider_at(address.host)) or providers.provider_of(address.endpoint)
    shape = provider.errors
    headers = {name: [shape.names.get(error.status, usual)] for name, usual in shape.headers.items()}
    if error.retry_after is not None:
        headers["retry-after"] = [f"{error.retry_after:f}".rstrip("0").rstrip(".")]
    body = Payload(json=json_text.raw(shape.body(error.status, error.message)))
    return Response(error.status, (body,), headers=headers)


def cut(response: Response, after: int) -> Response:
    """The first events of a stream, and then a lost connection."""
    if not response.is_streaming:
        return RESET
    error = Break("disconnect", message="peer closed connection without sending complete message body")
    return replace(response, payloads=response.payloads[:after], done=False, tail="", error=error)


def embeddings_for(request: Request) -> Response | None:
    """None unless the request asks for embeddings."""
    embed = (endpoint := request.llm_endpoint) and endpoint.embed
    try:
        data = embed and embed(both_forms.body_of(request), request.model, _unit_vector)
    except (LookupError, TypeError, AttributeError):
        raise Inexpressible("the request does not have this API's shape") from None
    return Response(payloads=(Payload(json=json_text.raw(data)),)) if data else None


def _unit_vector(value: Any, size: int) -> list[float]:
    if type(size) is not int or not 0 < size <= 65536:
        raise Inexpressible(f"an embedding cannot have {size!r} dimensions")
    noise = hashlib.shake_256(json_text.dumps(value, sort_keys=True)).digest(2 * size)
    vector = [each + 0.5 for each in struct.unpack(f"<{size}h", noise)]
    length = math.sqrt(sum(each * each for each in vector))
    # In single precision, so that it is the same as floats and as base64.
    return list(struct.unpack(f"<{size}f", struct.pack(f"<{size}f", *(each / length for each in vector))))
