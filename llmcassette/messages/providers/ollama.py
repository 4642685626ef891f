"""Ollama's own API."""

from collections.abc import Iterator
from typing import Any

from ..json_paths import first, objects
from .base import Endpoint, Part, Provider, Spellings, ToolIds, tool_call

_TYPES = "ollama._types."
_SECOND = 10**9
_DURATIONS = {f"{name}_duration": _SECOND for name in ("load", "prompt_eval", "eval")} | {"total_duration": 3 * _SECOND}


def _parts(data: Any) -> Iterator[Part]:
    yield Part("reasoning", first(data, "message.thinking", "thinking"))
    yield Part("text", first(data, "message.content", "response"))
    for call in objects(data, "message.tool_calls.*.function"):
        yield from tool_call(call.get("name"), call.get("arguments"), object())


def _generation(path: str, label: str) -> Endpoint:
    return Endpoint(
        path,
        ("model messages", "model prompt", "model stream", "model keep_alive"),
        ("done", "eval_count", "message.role"),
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
        spellings=Spellings(messages=("messages.*", "messages.*.tool_calls.*"), defaults={"options": {}}),
    )


_ENDPOINTS = (
    _generation("/api/chat", f"{_TYPES}ChatResponse"),
    _generation("/api/generate", f"{_TYPES}GenerateResponse"),
    Endpoint(
        "/api/embed",
        ("model input",),
        ("embeddings",),
        label=f"{_TYPES}EmbedResponse",
        input_tokens=("prompt_eval_count",),
        constants=_DURATIONS,
    ),
    Endpoint("/api/embeddings", ("model prompt",), ("embedding",), label=f"{_TYPES}EmbeddingsResponse"),
    Endpoint("^/api/tags", (), ("models",), label=f"{_TYPES}ListResponse", incidental=("models.*.modified_at",)),
    Endpoint("^/api/ps", (), ("models",), label=f"{_TYPES}ProcessResponse", incidental=("models.*.expires_at",)),
    Endpoint(
        "^/api/show",
        ("model",),
        ("modelfile", "model_info", "details.family"),
        manages_state=True,
        label=f"{_TYPES}ShowResponse",
        incidental=("modified_at",),
    ),
    Endpoint(
        "^/api/pull",
        ("model",),
        chunk_label=f"{_TYPES}ProgressResponse",
        request_defaults={"stream": True},
        manages_state=True,
    ),
)

PROVIDER = Provider(
    _ENDPOINTS,
    lambda _, message: {"error": message},
    bookkeeping=(r"context|prompt_eval_\w+|message\.tool_calls\.function\.index",),
    passing_errors=("server busy",),
    hosts={"ollama.com": "OLLAMA_API_KEY"},
    finish_reasons=("done_reason",),
)
