"""Cohere's v2 chat API, and its embeddings."""

from collections.abc import Iterator
from typing import Any

from ..json_paths import first, objects
from .base import Endpoint, Part, Provider, Spellings, ToolIds, tool_call

_TYPES = "cohere.v2.types."
_EVENTS = (
    *(f"{part}-{phase}" for part in ("content", "tool-call") for phase in ("start", "delta", "end")),
    *(f"{part}-{phase}" for part in ("message", "citation") for phase in ("start", "end")),
    "tool-plan-delta",
    "debug",
)


def _parts(data: Any) -> Iterator[Part]:
    """Where a whole message has a list, a chunk has the one item that it continues."""
    yield Part("reasoning", first(data, "message.tool_plan", "delta.message.tool_plan"))
    for block in objects(data, "message.content.*") + objects(data, "delta.message.content"):
        yield Part("reasoning", block.get("thinking"))
        yield Part("text", block.get("text"))
    for call in objects(data, "message.tool_calls.*.function"):
        yield from tool_call(call.get("name"), call.get("arguments"), object())
    for call in objects(data, "delta.message.tool_calls.function"):
        yield from tool_call(call.get("name"), call.get("arguments"), data.get("index"))


def _event_label(data: Any, _event: str | None) -> str | None:
    if (kind := first(data, "type")) not in _EVENTS:
        return None
    return f"{_TYPES}v2chat_stream_response.{kind.title().replace('-', '')}V2ChatStreamResponse"


def _tokens(name: str) -> tuple[str, ...]:
    return tuple(f"{usage}.{kind}.{name}" for kind in ("tokens", "billed_units") for usage in ("usage", "delta.usage"))


_CHAT = Endpoint(
    "/v2/chat",
    ("model messages",),
    ("finish_reason", "message.role", "delta.message", "delta.finish_reason"),
    label=f"{_TYPES}v2chat_response.V2ChatResponse",
    chunk_label=_event_label,
    parts=_parts,
    input_tokens=_tokens("input_tokens"),
    output_tokens=_tokens("output_tokens"),
    ids=("id",),
    tool_call_ids=("message.tool_calls.*.id", "delta.message.tool_calls.id"),
    incidental=("usage.cached_tokens", "delta.usage.cached_tokens"),
    request_tool_ids=ToolIds("messages.*", ("tool_calls.*.id",), ("tool_call_id",)),
    spellings=Spellings(messages=("messages.*", "messages.*.content.*"), texts=("messages.*.content",)),
)
_EMBED = Endpoint(
    "/v[12]/embed",
    ("model texts", "model input_type"),
    ("embeddings",),
    input_tokens=("meta.billed_units.input_tokens",),
    server_ids=("id",),
)

PROVIDER = Provider(
    (_CHAT, _EMBED),
    lambda _, message: {"message": message},
    hosts=dict.fromkeys(("cohere.com", "cohere.ai"), "CO_API_KEY"),
    key_variables={"CO_API_KEY": ("COHERE_API_KEY",)},
    incidental_headers=("x-fern-.*",),
    error_places=("delta.error",),
    attachments=("message.citations", "delta.message.citations"),
    finish_reasons=("finish_reason", "delta.finish_reason"),
    bookkeeping=(r"delta\.usage|.*\.tool_calls\.type|.*\.citations\.(start|end|text)",),
)
