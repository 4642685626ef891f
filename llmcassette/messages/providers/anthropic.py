"""Anthropic's Messages API, also as Vertex AI serves it."""

from collections.abc import Iterator
from typing import Any

from ..json_paths import first, objects
from .base import Endpoint, Part, Provider, Spellings, ToolIds, text_at, tool_call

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


_CACHED = ("cache_creation_input_tokens", "cache_read_input_tokens")
INPUT_TOKENS = (
    *("usage.input_tokens", "message.usage.input_tokens"),
    *(f"+usage.{name}|message.usage.{name}" for name in _CACHED),
)
# What is read from the cache is missing from `input_tokens`, so that varies with it.
CACHE_COUNTS = tuple(
    f"{usage}.{name}" for usage in ("usage", "message.usage") for name in (*_CACHED, "cache_creation", "input_tokens")
)
OUTPUT_TOKENS = ("usage.output_tokens", "message.usage.output_tokens")
IDS = ("id", "message.id")
_BLOCKS = ("content.*", "content_block")
TOOL_CALL_IDS = tuple(f"{block}.{name}" for block in _BLOCKS for name in ("id", "tool_use_id"))
SIGNATURES = ("content.*.signature", "delta.signature", *(f"{block}.data" for block in _BLOCKS))  # redacted thinking
REQUEST_TOOL_IDS = ToolIds("messages.*.content.*", ("id", "toolUse.toolUseId"), ("tool_use_id", "toolResult.toolUseId"))
SPELLINGS = Spellings(
    messages=("messages.*", "messages.*.content.*", "messages.*.content.*.content.*", "system.*"),
    texts=("messages.*.content.*.content", "messages.*.content", "system"),
    defaults={
        "messages.*.content.*.is_error": False,
        "tool_choice.disable_parallel_tool_use": False,
        "tool_choice": {"type": "auto"},
    },
)
_REQUEST_MARKS = ("model messages", "anthropic_version messages")

_ENDPOINTS = (
    Endpoint(
        "/v1/messages|/anthropic/models/[^/]+:(?:streamR|r)awPredict",
        _REQUEST_MARKS,
        ("stop_reason", "delta.stop_reason", "usage.input_tokens", "message.usage", "content.*.type", "content_block"),
        label=label,
        chunk_label=label,
        parts=parts,
        input_tokens=INPUT_TOKENS,
        output_tokens=OUTPUT_TOKENS,
        ids=(*IDS, "request_id"),
        tool_call_ids=TOOL_CALL_IDS,
        server_ids=(*SIGNATURES, "container.id"),
        incidental=("container.expires_at", *CACHE_COUNTS),
        state_field="thread",
        spellings=SPELLINGS,
        request_tool_ids=REQUEST_TOOL_IDS,
    ),
    Endpoint(
        "/v1/messages/count_tokens",
        _REQUEST_MARKS,
        ("input_tokens",),
        label="anthropic.types.message_tokens_count.MessageTokensCount",
        spellings=SPELLINGS,
        request_tool_ids=REQUEST_TOOL_IDS,
    ),
    Endpoint(
        "/v1/messages/batches(?:/.*)?",
        reply_marks=("processing_status", "data.*.processing_status", "result.message"),
        server_ids=("id",),
        incidental=("created_at", "expires_at", "ended_at"),
        manages_state=True,
    ),
    Endpoint("/v1/complete", ("model prompt",), ("completion",), parts=text_at("completion"), ids=("id", "log_id")),
)

_KEY: dict[str, tuple[str, ...]] = {"ANTHROPIC_API_KEY": ("ANTHROPIC_AUTH_TOKEN",)}

PROVIDER = Provider(
    _ENDPOINTS,
    lambda _, message: {"type": "error", "error": {"type": "invalid_request_error", "message": message}},
    passing_errors=("^(?:overloaded|api|timeout|rate_limit|authentication)_error$",),
    hosts={"api.anthropic.com": "", "aws-external-anthropic.*.api.aws": ""},
    key_variables=_KEY,
    key_variables_by_url={
        "/v1/(?:models|files|skills|agents|sessions|environments|vaults|memory_stores)(?:/[^:]*)?$": _KEY,
        "^[^/]*/anthropic/v1/": {"ANTHROPIC_FOUNDRY_API_KEY": ()},
        r"^aws-external-anthropic\.": {"ANTHROPIC_AWS_API_KEY": ("AWS_ACCESS_KEY_ID", "AWS_PROFILE")},
    },
    argument_headers=("anthropic-.*",),
    incidental_headers=("anthropic-(?:workspace-id|worker-id|dangerous-direct-browser-access)",),
    default_headers=(("anthropic-version", "2023-06-01"),),
    request_id_headers=("request-id",),
    keys_on_import=True,
    system_fields=("system",),
    attachments=(*(f"{block}.{name}" for block in _BLOCKS for name in ("citations", "content")), "delta.citation"),
    finish_reasons=("stop_reason", "message.stop_reason", "delta.stop_reason"),
    bookkeeping=(
        r"message\.(model|usage)|(delta\.)?container|content_block\.signature|.*\.(encrypted_\w+|page_age)",
        r".*type=(text|thinking|tool_use|direct|(text|thinking|signature|input_json|citations)_delta)",
    ),
)
