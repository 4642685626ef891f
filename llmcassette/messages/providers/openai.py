"""The OpenAI API, as OpenAI, Azure and compatible servers speak it."""

import re
from collections.abc import Iterator
from typing import Any

from ..json_paths import first, objects, strings
from .base import Endpoint, Part, Provider, ToolIds, text_at, tool_call

_TYPES = "openai.types."
_PAGE = "openai.pagination.SyncPage"
_CURSOR_PAGE = "openai.pagination.SyncCursorPage"
_ID = "/[^/]+"
# Names that other APIs use too count only under these prefixes.
_ROOT = "/(?:v1|openai)"


def _choice_parts(data: Any) -> Iterator[Part]:
    for choice in objects(data, "choices.*"):
        index = choice.get("index") or 0
        message = first(choice, "delta", "message")
        yield Part("reasoning", first(message, "reasoning_content", "reasoning"), choice=index)
        for text in strings(message, "content", "content.*.text", "refusal", "audio.transcript"):
            yield Part("text", text, choice=index)
        if message is None:
            yield Part("text", choice.get("text"), choice=index)
        for position, call in enumerate(objects(message, "tool_calls.*")):
            name = first(call, "function.name", "custom.name")
            slot = call.get("index", call.get("id") or position)
            yield from tool_call(name, first(call, "function.arguments", "custom.input"), slot, index)
        for call in objects(message, "function_call"):
            yield from tool_call(call.get("name"), call.get("arguments"), 0, index)


def _response_parts(data: Any) -> Iterator[Part]:
    calls = ("function_call", "custom_tool_call")
    event = first(data, "type")
    if event in ("response.output_text.delta", "response.refusal.delta"):
        yield Part("text", data.get("delta"))
    elif event in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
        yield Part("reasoning", data.get("delta"))
    elif event == "response.output_item.done" and first(data, "item.type") in calls:
        yield from tool_call(first(data, "item.name"), first(data, "item.arguments", "item.input"), object())
    for item in objects(data, "output.*"):
        if item.get("type") in calls:
            yield from tool_call(item.get("name"), first(item, "arguments", "input"), object())
        for text in strings(item, "summary.*.text", "content.*.text", "content.*.refusal"):
            yield Part("reasoning" if item.get("type") == "reasoning" else "text", text)


def _class_in_own_module(package: str, name: str) -> str:
    return f"{package}{name}.{name.title().replace('_', '')}"


def _response_event(data: Any, _event: str | None) -> str | None:
    kind = first(data, "type")
    if not isinstance(kind, str) or not re.fullmatch(r"error|response\.[a-z_.]+", kind):
        return None
    name = re.sub(r"output_text(?=\.d)", "text", kind.removeprefix("response.")).replace("generation", "gen")
    return _class_in_own_module(f"{_TYPES}responses.", f"response_{name.replace('.', '_')}_event")


def _image_event(data: Any, _event: str | None) -> str | None:
    kind = re.fullmatch(r"image_(gen|edit)(?:eration)?\.(partial_image|completed)", str(first(data, "type")))
    return kind and _class_in_own_module(_TYPES, f"image_{kind[1]}_{kind[2]}_event")


def _by_object(data: Any, _event: str | None) -> str | None:
    kind = first(data, "object")
    if kind == "list":
        return _CURSOR_PAGE if "has_more" in data else _PAGE
    name = {"model": "model", "file": "file_object", "batch": "batch"}.get(str(kind))
    if name and first(data, "deleted") is not None:
        name = f"{kind}_deleted"
    return name and _class_in_own_module(_TYPES, name)


def _response_object(data: Any, _event: str | None) -> str | None:
    return f"{_TYPES}responses.response.Response" if first(data, "object") == "response" else None


def _whole_or_streamed(*paths: str) -> tuple[str, ...]:
    return (*paths, *(f"response.{path}" for path in paths))


_COMPLETION: dict[str, Any] = {
    "parts": _choice_parts,
    "input_tokens": ("usage.prompt_tokens", "x_groq.usage.prompt_tokens"),
    "output_tokens": ("usage.completion_tokens", "x_groq.usage.completion_tokens"),
    "ids": ("id",),
    "constants": {"created": 0, "obfuscation": "", "timings.*": 0},
    "incidental": (
        *("system_fingerprint", "request_id", "time_info", "x_groq", "p"),
        *(f"usage.{name}_time" for name in ("queue", "prompt", "completion", "total")),
        *(f"usage.prompt_{name}" for name in ("tokens_details", "cache_hit_tokens", "cache_miss_tokens")),
    ),
}
_ITEM_IDS = ("id", "call_id", "encrypted_content")
_TIMES = ("created_at", "completed_at", "expires_at", "in_progress_at", "finalizing_at")

_ENDPOINTS = (
    Endpoint(
        "/chat/completions",
        label=f"{_TYPES}chat.chat_completion.ChatCompletion",
        chunk_label=f"{_TYPES}chat.chat_completion_chunk.ChatCompletionChunk",
        tool_call_ids=("choices.*.message.tool_calls.*.id", "choices.*.delta.tool_calls.*.id"),
        request_tool_ids=ToolIds("messages.*", ("tool_calls.*.id",), ("tool_call_id",)),
        **_COMPLETION,
    ),
    Endpoint(
        "/completions",
        label=f"{_TYPES}completion.Completion",
        chunk_label=f"{_TYPES}completion.Completion",
        **_COMPLETION,
    ),
    Endpoint(
        "(?<!/api)/embeddings",
        label=f"{_TYPES}create_embedding_response.CreateEmbeddingResponse",
        input_tokens=("usage.prompt_tokens", "usage.total_tokens"),
        ids=("id",),
        constants={"created": 0},
    ),
    # Every id here names state on the server, so all of them stay real.
    Endpoint(
        f"(?:^|{_ROOT})/responses(?:{_ID}(?:/cancel|/input_items)?)?",
        label=_response_object,
        chunk_label=_response_event,
        parts=_response_parts,
        input_tokens=_whole_or_streamed("usage.input_tokens"),
        output_tokens=_whole_or_streamed("usage.output_tokens"),
        constants={"obfuscation": "", **dict.fromkeys(_whole_or_streamed("created_at", "completed_at"), 0)},
        server_ids=(
            *_whole_or_streamed("id", "previous_response_id", *(f"output.*.{name}" for name in _ITEM_IDS)),
            *(f"item.{name}" for name in _ITEM_IDS),
            "item_id",
        ),
        incidental=_whole_or_streamed("usage.input_tokens_details"),
        request_tool_ids=ToolIds("input.*", (), ("call_id",), stateful=True),
    ),
    Endpoint("/audio/speech"),
    Endpoint(
        "/audio/transcriptions",
        label=f"{_TYPES}audio.transcription.Transcription",
        chunk_label=lambda data, _: (
            _class_in_own_module(f"{_TYPES}audio.", f"transcription_text_{kind.rpartition('.')[2]}_event")
            if (kind := str(first(data, "type"))).startswith("transcript.text.")
            else None
        ),
        parts=lambda data: text_at("delta" if first(data, "type") else "text")(data),
        input_tokens=("usage.input_tokens",),
        output_tokens=("usage.output_tokens",),
    ),
    Endpoint("/audio/translations", label=f"{_TYPES}audio.translation.Translation", parts=text_at("text")),
    Endpoint(
        "/images/(?:generations|edits|variations)",
        label=f"{_TYPES}images_response.ImagesResponse",
        chunk_label=_image_event,
        input_tokens=("usage.input_tokens",),
        output_tokens=("usage.output_tokens",),
        constants={"created": 0, "created_at": 0},
    ),
    Endpoint(f"{_ROOT}/moderations", label=f"{_TYPES}moderation_create_response.ModerationCreateResponse", ids=("id",)),
    Endpoint("/rerank(?:ing)?", server_ids=("id",)),  # not OpenAI's, but common on compatible servers
    Endpoint(f"{_ROOT}/files{_ID}/content"),
    Endpoint(f"(?:(?<!/api)/models|{_ROOT}/models(?:/[^:]+|/[^/]+:[^/A-Z]+)?)", label=_by_object),
    Endpoint(
        f"{_ROOT}/(?:files|batches|uploads|threads|assistants|vector_stores|conversations|fine_tuning)(?:/.*)?",
        label=_by_object,
        server_ids=("id", "input_file_id", "output_file_id", "error_file_id"),
        incidental=_TIMES,
    ),
)

PROVIDER = Provider(
    _ENDPOINTS,
    lambda _, message: {
        "error": {"message": message, "type": "invalid_request_error", "param": None, "code": "llmcassette"}
    },
    # Of compatible APIs, whose own clients and LiteLLM read these.
    hosts={
        **dict.fromkeys(("api.openai.com", "cognitiveservices.azure.com", "ai.azure.com", "together.ai"), ""),
        **dict.fromkeys(("router.huggingface.co", "api.perplexity.ai", "api.deepinfra.com", "api.nvidia.com"), ""),
        "cerebras.ai": "CEREBRAS_API_KEY",
        "deepseek.com": "DEEPSEEK_API_KEY",
        "fireworks.ai": "FIREWORKS_API_KEY",
        "groq.com": "GROQ_API_KEY",
        "mistral.ai": "MISTRAL_API_KEY",
        "openai.azure.com": "AZURE_OPENAI_API_KEY",
        "openrouter.ai": "OPENROUTER_API_KEY",
        "together.xyz": "TOGETHER_API_KEY",
        "voyageai.com": "VOYAGE_API_KEY",
        "x.ai": "XAI_API_KEY",
    },
    key_variables={"OPENAI_API_KEY": ()},
    key_variables_by_path={"/openai/deployments/": {"AZURE_OPENAI_API_KEY": ("AZURE_OPENAI_AD_TOKEN",)}},
    keys_on_import=True,
    key_shapes=(
        *(rf"{prefix}(?=[a-z0-9]{{0,23}}[A-Z])[A-Za-z0-9]{{24}}(?![A-Za-z0-9])" for prefix in ("org-", "proj_")),
        r"JQQJ9(?<=([A-Za-z0-9]{52})JQQJ9)[A-Za-z0-9]{27}(?![A-Za-z0-9])",  # Azure
    ),
    logprobs=(
        *("choices.*.logprobs", "logprobs", "part.logprobs", "item.content.*.logprobs"),
        *_whole_or_streamed("output.*.content.*.logprobs"),
    ),
    indexes=("index", "output_index", "content_index"),
    response_headers=("retry-after-ms", "x-should-retry", "openai-poll-after-ms"),
    system_fields=("instructions",),
    prompt_fields=("messages", "input", "prompt"),
    tool_names=("tools.*.name", "tools.*.function.name"),
    tool_call_fields=("function",),
    attachments=(
        *(
            f"choices.*.{part}.{name}"
            for part in ("message", "delta")
            for name in ("annotations", "images", "audio.data")
        ),
        *(f"{items}.{name}" for items in ("output.*", "item") for name in ("content.*.annotations", "result", "code")),
    ),
    finish_reasons=("choices.*.finish_reason", *_whole_or_streamed("status", "incomplete_details.reason")),
    refusals=(
        "choices.*.message.refusal",
        "choices.*.delta.refusal",
        *_whole_or_streamed("output.*.content.*.refusal"),
    ),
    bookkeeping=(
        r"(response\.)?(model|object|type|service_tier|provider|billing|usage|tool_usage|timings|sla_metrics)",
        r"(\w+_)?index|sequence_number|prompt_token_ids|(.*\.)?(role|(prompt_)?logprobs|(start|end)_index)",
        r"choices\.(index|seed|obfuscation|token_ids|native_finish_reason)|.*\.category_scores",
        r"choices\.\w+\.(tool_calls\.(index|type)|audio\.(id|expires_at)|reasoning_details|content\.thinking)",
        r"(.*\.)?(content_filter_results\.\w+\.severity|content_filter_offsets|prompt_index)",
        r"(item|(response\.)?output)\.(status|phase)",
        r".*type=(message|(output|summary|reasoning)_text|reasoning|refusal|(function|custom_tool)_call)",
        # The Responses API repeats the request.
        r"(response\.)?(instructions|tools|tool_choice|text\.(format|verbosity)|reasoning\.\w+|metadata|user|store)",
        r"(response\.)?(temperature|top_\w+|max_\w+|\w+_penalty|prompt(_cache_\w+)?|parallel_tool_calls|truncation)",
        r"(response\.)?(background|conversation|safety_identifier)",
    ),
)
