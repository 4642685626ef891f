"""Ollama's own API."""

from collections.abc import Iterator
from typing import Any

from ..json_paths import first, objects
from .base import Endpoint, Part, Provider, ToolIds, tool_call

_TYPES = "ollama._types."
_DURATIONS = dict.fromkeys(("total_duration", "load_duration", "prompt_eval_duration", "eval_duration"), 0)


def _parts(data: Any) -> Iterator[Part]:
    yield Part("reasoning", first(data, "message.thinking", "thinking"))
    yield Part("text", first(data, "message.content", "response"))
    for call in objects(data, "message.tool_calls.*.function"):
        yield from tool_call(call.get("name"), call.get("arguments"), object())


def _generation(path: str, label: str) -> Endpoint:
    return Endpoint(
        path,
        label=label,
        chunk_label=label,
        parts=_parts,
        input_tokens=("prompt_eval_count",),
        output_tokens=("eval_count",),
        tool_call_ids=("message.tool_calls.*.id",),
        constants={"created_at": "1970-01-01T00:00:00Z", **_DURATIONS},
        request_tool_ids=ToolIds("messages.*", ("tool_calls.*.id",), ("tool_call_id",)),
        # Ollama streams unless told not to.
        request_defaults={"stream": True, "tools": []},
    )


_ENDPOINTS = (
    _generation("/api/chat", f"{_TYPES}ChatResponse"),
    _generation("/api/generate", f"{_TYPES}GenerateResponse"),
    Endpoint("/api/embed", label=f"{_TYPES}EmbedResponse", input_tokens=("prompt_eval_count",), constants=_DURATIONS),
    Endpoint("/api/embeddings", label=f"{_TYPES}EmbeddingsResponse"),
    Endpoint("^/api/tags", label=f"{_TYPES}ListResponse", incidental=("models.*.modified_at",)),
    Endpoint("^/api/ps", label=f"{_TYPES}ProcessResponse", incidental=("models.*.expires_at",)),
    Endpoint("^/api/show", label=f"{_TYPES}ShowResponse", incidental=("modified_at",)),
    Endpoint("^/api/pull", chunk_label=f"{_TYPES}ProgressResponse", request_defaults={"stream": True}),
)

PROVIDER = Provider(
    _ENDPOINTS,
    lambda _, message: {"error": message},
    hosts={"ollama.com": ""},
    finish_reasons=("done_reason",),
    bookkeeping=(r"context|prompt_eval_\w+|message\.tool_calls\.function\.index",),
)
