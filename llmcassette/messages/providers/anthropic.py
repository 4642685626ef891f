"""Anthropic's Messages API, also as Vertex AI serves it."""

from collections.abc import Iterator
from typing import Any

from ..json_paths import first, objects
from .base import Endpoint, Part, Provider, ToolIds, text_at, tool_call

_EVENTS = [f"{part}_{phase}" for part in ("message", "content_block") for phase in ("start", "delta", "stop")]


def parts(data: Any) -> Iterator[Part]:
    for block in objects(data, "content.*"):
        yield Part("text", block.get("text"))
        yield Part("reasoning", block.get("thinking"))
        if "input" in block:
            yield from tool_call(block.get("name"), block["input"], object())
    for block in objects(data, "content_block") + objects(data, "delta"):
        yield Part("text", block.get("text"))
        yield Part("reasoning", block.get("thinking"))
        arguments = block.get("partial_json") or block.get("input") or None
        yield from tool_call(block.get("name"), arguments, data.get("index"))


def label(data: Any, _event: str | None) -> str | None:
    kind = first(data, "type")
    if kind in _EVENTS:
        return f"anthropic.types.raw_{kind}_event.Raw{kind.title().replace('_', '')}Event"
    return "anthropic.types.message.Message" if kind == "message" else None


INPUT_TOKENS = ("usage.input_tokens", "message.usage.input_tokens")
OUTPUT_TOKENS = ("usage.output_tokens", "message.usage.output_tokens")
IDS = ("id", "message.id")
_BLOCKS = ("content.*", "content_block")
TOOL_CALL_IDS = tuple(f"{block}.{name}" for block in _BLOCKS for name in ("id", "tool_use_id"))
SIGNATURES = ("content.*.signature", "delta.signature")
REQUEST_TOOL_IDS = ToolIds("messages.*.content.*", ("id", "toolUse.toolUseId"), ("tool_use_id", "toolResult.toolUseId"))

_ENDPOINTS = (
    Endpoint(
        "/v1/messages|/anthropic/models/[^/]+:(?:streamR|r)awPredict",
        label=label,
        chunk_label=label,
        parts=parts,
        input_tokens=INPUT_TOKENS,
        output_tokens=OUTPUT_TOKENS,
        ids=(*IDS, "request_id"),
        tool_call_ids=TOOL_CALL_IDS,
        server_ids=(*SIGNATURES, "container.id"),
        incidental=("container.expires_at",),
        request_tool_ids=REQUEST_TOOL_IDS,
    ),
    Endpoint(
        "/v1/messages/count_tokens",
        label="anthropic.types.message_tokens_count.MessageTokensCount",
        request_tool_ids=REQUEST_TOOL_IDS,
    ),
    Endpoint("/v1/messages/batches(?:/.*)?", server_ids=("id",), incidental=("created_at", "expires_at", "ended_at")),
    Endpoint("/v1/complete", parts=text_at("completion"), ids=("id", "log_id")),
)

PROVIDER = Provider(
    _ENDPOINTS,
    lambda _, message: {"type": "error", "error": {"type": "invalid_request_error", "message": message}},
    hosts={"api.anthropic.com": ""},
    key_variables={"ANTHROPIC_API_KEY": ("ANTHROPIC_AUTH_TOKEN",)},
    keys_on_import=True,
    system_fields=("system",),
    attachments=(*(f"{block}.{name}" for block in _BLOCKS for name in ("citations", "content")), "delta.citation"),
    finish_reasons=("stop_reason", "message.stop_reason", "delta.stop_reason"),
    bookkeeping=(
        r"message\.(model|usage)|(delta\.)?container|content_block\.signature|.*\.(encrypted_\w+|page_age)",
        r".*type=(text|thinking|tool_use|direct|(text|thinking|signature|input_json|citations)_delta)",
    ),
)
