"""What a script or a fault can answer with. A string, a dict and a function of the request are steps too."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from .errors import CassetteError, unknown
from .messages.render import REASONS
from .providers.forms import FinishReason
from .stages.steps import responses

__all__ = ["disconnect", "error", "reply", "timeout", "tool_call"]

_FINISHES = ["stop", "length", "content_filter"]


def reply(
    text: str | Mapping[str, Any] = "",
    tool_calls: Iterable[responses.Reply | tuple[str, str | Mapping[str, Any]]] = (),
    reasoning: str | None = None,
    finish: FinishReason = "stop",
) -> responses.Reply:
    """A model's answer. Each of `tool_calls` is a `tool_call(...)` or a pair of its arguments."""
    if finish not in _FINISHES:
        raise unknown("finish", str(finish), _FINISHES)
    if not isinstance(reasoning, str | None):
        raise CassetteError(f"a reply's reasoning must be a string, not a {type(reasoning).__name__}")
    calls: list[tuple[str, str]] = []
    for call in tool_calls if isinstance(tool_calls, Iterable) else [tool_calls]:
        if isinstance(call, tuple | list) and len(call) == 2:
            call = tool_call(*call)
        if not isinstance(call, responses.Reply) or not call.tool_calls:
            raise CassetteError(f"tool_calls must be a list of steps.tool_call(name, arguments), but holds {call!r}")
        calls += call.tool_calls
    return responses.Reply(responses.as_text(text, "a reply's text"), tuple(calls), reasoning or "", finish)


def tool_call(name: str, arguments: str | Mapping[str, Any]) -> responses.Reply:
    """An answer that calls one tool. A string of arguments is sent as it is, valid or not."""
    if not isinstance(name, str):
        raise CassetteError(f"a tool's name must be a string, not a {type(name).__name__}")
    return responses.Reply(tool_calls=((name, responses.as_text(arguments, "a tool call's arguments")),))


def error(status: int, message: str | None = None, retry_after: float | None = None) -> responses.Error:
    """An HTTP error in the API's own shape. `retry_after` is in seconds."""
    if not isinstance(status, int) or not 400 <= status <= 599:
        raise CassetteError(f"an error's status must be from 400 to 599, not {status!r}")
    if not isinstance(message, str | None):
        raise CassetteError(f"an error's message must be a string, not a {type(message).__name__}")
    if retry_after is not None and not (type(retry_after) in (int, float) and 0 <= retry_after < math.inf):
        raise CassetteError(f"retry_after must be a number of seconds, 0 or more, not {retry_after!r}")
    return responses.Error(int(status), REASONS.get(status, "Error") if message is None else message, retry_after)


def timeout() -> responses.Timeout:
    """The client's own timeout, at once."""
    return responses.Timeout()


def disconnect(after: int = 0) -> responses.Disconnect:
    """A lost connection. A stream first delivers `after` events of the answer that the call would have had."""
    if type(after) is not int or after < 0:
        raise CassetteError(f"after must be a number of events, 0 or more, not {after!r}")
    return responses.Disconnect(after)
