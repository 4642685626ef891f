"""Google's Gemini API and Vertex AI."""

from collections.abc import Iterator
from typing import Any

from ..json_paths import first, objects
from .base import Endpoint, Part, Provider, ToolIds, text_at, tool_call

_RESPONSE = "google.genai.types.GenerateContentResponse"
_TOOL_IDS = ToolIds("contents.*.parts.*", ("functionCall.id",), ("functionResponse.id",))


def _parts(data: Any) -> Iterator[Part]:
    # Without `alt=sse`, a stream comes as one JSON array.
    for candidate in objects(data, "*.candidates.*" if isinstance(data, list) else "candidates.*"):
        index = candidate.get("index") or 0
        for part in objects(candidate, "content.parts.*"):
            yield Part("reasoning" if part.get("thought") else "text", part.get("text"), choice=index)
            for call in objects(part, "functionCall"):
                yield from tool_call(call.get("name"), first(call, "args"), object(), index)


_ENDPOINTS = (
    Endpoint(
        ":(?:streamG|g)enerateContent",
        label=lambda data, _: _RESPONSE if isinstance(data, dict) else None,
        chunk_label=_RESPONSE,
        parts=_parts,
        input_tokens=("usageMetadata.promptTokenCount",),
        output_tokens=("usageMetadata.candidatesTokenCount", "+usageMetadata.thoughtsTokenCount"),
        ids=("responseId",),
        tool_call_ids=("candidates.*.content.parts.*.functionCall.id",),
        constants={"createTime": "1970-01-01T00:00:00Z"},
        server_ids=("candidates.*.content.parts.*.thoughtSignature",),
        request_tool_ids=_TOOL_IDS,
    ),
    Endpoint(
        "/models/[^/]+:(?:countTokens|computeTokens|embedContent|batchEmbedContents|predict)",
        request_tool_ids=_TOOL_IDS,
    ),
    Endpoint(
        "/v1(?:beta|alpha)/interactions(?:/[^/]+)?",
        parts=text_at("outputs.*.text", "delta.text"),
        input_tokens=("usage.total_input_tokens", "interaction.usage.total_input_tokens"),
        output_tokens=("usage.total_output_tokens", "interaction.usage.total_output_tokens"),
        server_ids=("id", "interaction.id", "interaction_id", "event_id"),
        incidental=("created", "updated", "interaction.created", "interaction.updated"),
    ),
    Endpoint("/v1(?:beta|alpha)/(?:models|files|cachedContents)(?:/[^/]+)?"),
)

PROVIDER = Provider(
    _ENDPOINTS,
    lambda status, message: {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}},
    hosts=dict.fromkeys(("generativelanguage.googleapis.com", "*aiplatform.*googleapis.com"), ""),
    model_in_path=("/models/(?:.*/)?([^/:]*):[^/]*$",),
    key_variables={"GOOGLE_API_KEY": ("GEMINI_API_KEY",)},
    key_variables_by_path={"/projects/": {}},  # Vertex AI takes Google credentials, not a key
    keys_on_import=True,
    key_shapes=(
        r"AIza[A-Za-z0-9_-]{30,45}+(?![A-Za-z0-9_-])",
        r"AQ\.[A-Za-z0-9_-]{40,}+",
        r"ya29\.(?:[a-z]\.)?[A-Za-z0-9_-]{20,}+(?:\.[A-Za-z0-9_-]{20,}+)*+",
    ),
    logprobs=("candidates.*.logprobsResult", "*.candidates.*.logprobsResult"),
    response_headers=("x-goog-upload-.*",),
    system_fields=("systemInstruction", "system_instruction"),
    prompt_fields=("contents",),
    tool_names=("tools.*.functionDeclarations.*.name",),
    tool_call_fields=("functionCall",),
    tool_result_fields=("functionResponse",),
    attachments=tuple(
        f"candidates.*.content.parts.*.{name}" for name in ("inlineData", "executableCode", "codeExecutionResult")
    ),
    finish_reasons=("candidates.*.finishReason",),
    bookkeeping=(
        r"usageMetadata|modelVersion|event_type|interaction\.(model|object|service_tier|usage)|(outputs|delta)\.signature",
        r"candidates\.(index|avgLogprobs|logprobsResult|content\.parts\.thought|groundingMetadata\.groundingSupports)",
        r"candidates\.content\.parts\.tool(Call|Response)\.id",
        r".*\.safetyRatings\.(category|probability|severity)(Score)?|.*type=thought(_signature)?",
    ),
)
