"""The OpenAI API, as OpenAI, Azure and compatible servers speak it."""

import base64
import re
import struct
from collections.abc import Iterator

from msgspec.structs import replace

from .. import json_text, lazy_re
from ..json_paths import Slot, first, objects, places, strings
from ..json_text import Json, JsonObject
from . import decisions
from .base import (
    CallKind,
    Endpoint,
    Part,
    Provider,
    Route,
    Socket,
    Spellings,
    ToolIds,
    empty,
    no_parts,
    text_at,
    tool_call,
)
from .concerns import (
    Credentials,
    Display,
    Effect,
    ErrorShape,
    Failures,
    Fields,
    HeaderRules,
    Keys,
    KeyVariables,
    Login,
    LoginFile,
    SecretField,
)
from .forms import Vector
from .openai_chat import CHAT, COMPLETIONS
from .openai_responses import RESPONSES

_TYPES = "openai.types."
_PAGE = "openai.pagination.SyncPage"
_CURSOR_PAGE = "openai.pagination.SyncCursorPage"
_ID = "/[^/]+"
# Names that other APIs use too count only under these prefixes.
_ROOT = "/(?:v1|openai)"
_TOP = f"(?:^|{_ROOT})"  # or under none, as some gateways have it


def choice_parts(data: Json) -> Iterator[Part]:
    if type(data) is dict and type(choices := data.get("choices")) is list and len(choices) == 1:
        delta = choices[0].get("delta") if type(choices[0]) is dict else None
        if type(delta) is dict and len(delta) == 1 and type(delta.get("content")) is str:  # as most chunks are
            yield Part("text", delta["content"], 0, choices[0].get("index") or 0)
            return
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


def _response_parts(data: Json) -> Iterator[Part]:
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


def _response_event(data: Json, _event: str | None) -> str | None:
    kind = first(data, "type")
    if not isinstance(kind, str) or not re.fullmatch(r"error|response\.[a-z_.]+", kind):
        return None
    name = re.sub(r"output_text(?=\.d)", "text", kind.removeprefix("response.")).replace("generation", "gen")
    return _class_in_own_module(f"{_TYPES}responses.", f"response_{name.replace('.', '_')}_event")


def _image_event(data: Json, _event: str | None) -> str | None:
    kind = re.fullmatch(r"image_(gen|edit)(?:eration)?\.(partial_image|completed)", str(first(data, "type")))
    return kind and _class_in_own_module(_TYPES, f"image_{kind[1]}_{kind[2]}_event")


def _by_object(data: Json, _event: str | None) -> str | None:
    kind = first(data, "object")
    if kind == "list":
        return _CURSOR_PAGE if "has_more" in data else _PAGE
    name = {"model": "model", "file": "file_object", "batch": "batch"}.get(str(kind))
    if name and first(data, "deleted") is not None:
        name = f"{kind}_deleted"
    return name and _class_in_own_module(_TYPES, name)


def _response_object(data: Json, _event: str | None) -> str | None:
    return f"{_TYPES}responses.response.Response" if first(data, "object") == "response" else None


def _whole_or_streamed(*paths: str) -> tuple[str, ...]:
    return (*paths, *(f"response.{path}" for path in paths))


_ASKS_FOR_BASE64 = lazy_re.compile(rb'"encoding_format"\s*:\s*"base64"')


def _embeddings_as_asked(recorded: json_text.Text, answer: json_text.Text, asked: json_text.Text, exact: bool) -> Json:
    as_base64 = bool(_ASKS_FOR_BASE64.search(bytes(asked)))
    if as_base64 == bool(_ASKS_FOR_BASE64.search(bytes(recorded))):
        return None
    data = json_text.loads(answer)
    try:
        for item in objects(data, "data.*"):
            vector = item["embedding"]
            if as_base64 and isinstance(vector, list):
                packed = struct.pack(f"<{len(vector)}f", *vector)
                if exact and _floats(packed) != vector:
                    return None
                item["embedding"] = base64.b64encode(packed).decode()
            elif not as_base64 and isinstance(vector, str):
                item["embedding"] = _floats(base64.b64decode(vector))
    except (KeyError, ValueError, OverflowError, struct.error):  # these are no vectors
        return None
    return data


def _floats(packed: bytes) -> list[float]:
    return list(struct.unpack(f"<{len(packed) // 4}f", packed))


def _embed(body: JsonObject, model: str, vector: Vector) -> JsonObject:
    given = body["input"]
    inputs = given if isinstance(given, list) and not isinstance(first(given, "0"), int) else [given]  # ints are tokens
    size = first(body, "dimensions", "output_dimension")
    size = (3072 if model.endswith("3-large") else 1536) if size is None else size
    vectors: list[Json] = [vector(each, size) for each in inputs]
    if body.get("encoding_format") == "base64":
        vectors = [base64.b64encode(struct.pack(f"<{size}f", *each)).decode() for each in vectors]
    data = [{"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(vectors)]
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), len(str(given)) // 4 + 1)
    return {"object": "list", "data": data, "model": model, "usage": usage}


def _error_body(status: int, message: str) -> JsonObject:
    kind = "server_error" if status >= 500 else "requests" if status == 429 else "invalid_request_error"
    code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status, "llmcassette")
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


# Not `temperature` or `top_p`: compatible servers have defaults of their own for them.
_SAMPLING_DEFAULTS = {"n": 1, "frequency_penalty": 0, "presence_penalty": 0} | empty("logit_bias", "stop")
_TOOL_DEFAULTS = {"tool_choice": "auto", "parallel_tool_calls": True} | empty("tools")
_TIMINGS = ("ms", "per_token_ms", "per_second")  # llama.cpp's
_COMPLETION: JsonObject = {
    "reply_marks": ("choices", "usage.prompt_tokens", "usage.prompt_tokens_details"),
    "parts": choice_parts,
    "state_field": "store",
    "input_tokens": ("usage.prompt_tokens", "x_groq.usage.prompt_tokens"),
    "output_tokens": ("usage.completion_tokens", "x_groq.usage.completion_tokens"),
    "ids": ("id",),
    "constants": {"created": 0, "obfuscation": ""}
    | {f"timings.{phase}_{name}": 1000 for phase in ("prompt", "predicted") for name in _TIMINGS},
    "incidental": (
        *("system_fingerprint", "request_id", "time_info", "x_groq", "p", "timings", "usage.num_cached_tokens"),
        *("usage.cache_read_input_tokens", "usage.cache_creation_input_tokens"),
        *(f"usage.{name}_time" for name in ("queue", "prompt", "completion", "total")),
        *(f"usage.prompt_{name}" for name in ("tokens_details", "cache_hit_tokens", "cache_miss_tokens")),
    ),
}
_ITEM_IDS = (
    *("id", "call_id", "approval_request_id", "caller.caller_id", "pending_safety_checks.*.id", "fingerprint"),
    *("encrypted_content", "content.*.encrypted_content", "container_id", "environment.container_id"),
)
_TIMES = ("created_at", "completed_at", "expires_at", "in_progress_at", "finalizing_at")

# Every id here names state on the server, so all of them stay real.
_RESPONSES = Endpoint(
    f"{_TOP}/responses",
    ("model input", "model prompt", "prompt input", "model previous_response_id", "model conversation"),
    ("object", "output.*.type", "response.object", "response.output", "sequence_number", "item_id"),
    label=_response_object,
    chunk_label=_response_event,
    parts=_response_parts,
    forms=RESPONSES,
    input_tokens=_whole_or_streamed("usage.input_tokens"),
    output_tokens=_whole_or_streamed("usage.output_tokens"),
    constants={"obfuscation": "", **dict.fromkeys(_whole_or_streamed("created_at"), 0)}
    | dict.fromkeys(_whole_or_streamed("completed_at"), 1),
    server_ids=(
        *_whole_or_streamed("id", "previous_response_id", *(f"output.*.{name}" for name in _ITEM_IDS)),
        *(f"item.{name}" for name in _ITEM_IDS),
        *_whole_or_streamed("prompt_cache_options.comparison_response_id", "input_transformations.*.id"),
        *("item_id", "response_id", "buffer_id"),
    ),
    incidental=_whole_or_streamed("usage.input_tokens_details"),
    request_tool_ids=ToolIds("input.*", (), ("call_id",), stateful=True, call_types=("_call",)),
    spellings=Spellings(
        messages=("input.*", "input.*.content.*", "reasoning"),
        texts=("input.*.content", "input.*.output"),
        text_types=("text", "input_text"),
        prompt="input",
        defaults={"input.*.type": "message", "store": True, "background": False, "truncation": "disabled"}
        | {"text.format": {"type": "text"}, "text": {}, **_TOOL_DEFAULTS}
        | empty("include", "metadata", "reasoning", "input.*.content.*.annotations", "input.*.content.*.logprobs"),
    ),
)

_ENDPOINTS = (
    Endpoint(
        "/chat/completions",
        ("messages",),
        forms=CHAT,
        label=f"{_TYPES}chat.chat_completion.ChatCompletion",
        chunk_label=f"{_TYPES}chat.chat_completion_chunk.ChatCompletionChunk",
        tool_call_ids=("choices.*.message.tool_calls.*.id", "choices.*.delta.tool_calls.*.id"),
        server_ids=tuple(
            f"choices.*.{part}.{signature}"
            for part in ("message", "delta")
            for signature in (
                *("extra_content.google.thought_signature", "tool_calls.*.extra_content.google.thought_signature"),
                *("reasoning_details.*.signature", "reasoning_details.*.data", "thinking_blocks.*.signature"),
                "audio.id",
            )
        ),
        request_tool_ids=ToolIds("messages.*", ("tool_calls.*.id",), ("tool_call_id",)),
        spellings=Spellings(
            messages=("messages.*", "messages.*.content.*", "messages.*.tool_calls.*", "tools.*.function"),
            texts=("messages.*.content",),
            defaults=_SAMPLING_DEFAULTS
            | _TOOL_DEFAULTS
            | {"logprobs": False, "response_format": {"type": "text"}}
            | {"tools.*.function.strict": False}
            | empty("metadata"),
        ),
        **_COMPLETION,
    ),
    Endpoint(
        "/completions",
        ("model prompt", "prompt max_tokens"),
        forms=COMPLETIONS,
        spellings=Spellings(defaults=_SAMPLING_DEFAULTS | {"best_of": 1, "echo": False}),
        label=f"{_TYPES}completion.Completion",
        chunk_label=f"{_TYPES}completion.Completion",
        **_COMPLETION,
    ),
    Endpoint(
        "(?<!/api)/embeddings",
        ("model input", "input encoding_format"),
        ("data.0.embedding", "usage.prompt_tokens"),
        spellings=Spellings(defaults={"encoding_format": ("float", "base64")}),
        fit_answer=_embeddings_as_asked,
        embed=_embed,
        label=f"{_TYPES}create_embedding_response.CreateEmbeddingResponse",
        input_tokens=("usage.prompt_tokens", "usage.total_tokens"),
        ids=("id",),
        constants={"created": 0},
    ),
    _RESPONSES,
    replace(
        _RESPONSES,
        path=f"{_TOP}/responses/compact",
        request_marks=("model",),
        parts=no_parts,  # its output is the caller's own messages, and an encrypted summary
        forms=None,
    ),
    Endpoint(
        f"{_TOP}/responses/input_tokens",
        ("model", "input", "conversation", "previous_response_id"),
        ("input_tokens",),
        request_tool_ids=_RESPONSES.request_tool_ids,
        spellings=_RESPONSES.spellings,
    ),
    replace(_RESPONSES, path=f"{_TOP}/responses{_ID}(?:/cancel|/input_items)?", asks_model=False, forms=None),
    decisions.endpoint_at(f"{_TOP}/decisions"),
    Endpoint("/content_provenance_checks", ("file",), ("results",), constants={"created_at": 0}),
    Endpoint(
        "/fine_tuning/alpha/graders/run", ("grader model_sample",), ("reward",), incidental=("metadata.execution_time",)
    ),
    Endpoint(
        "/audio/speech", ("input voice",), input_tokens=("usage.input_tokens",), output_tokens=("usage.output_tokens",)
    ),
    Endpoint(
        "/audio/transcriptions",
        ("model file",),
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
    Endpoint(
        "/audio/translations", ("model file",), label=f"{_TYPES}audio.translation.Translation", parts=text_at("text")
    ),
    Endpoint(
        "/images/(?:generations|edits|variations)",
        ("prompt", "image"),
        ("data.*.b64_json", "data.*.url", "b64_json"),
        label=f"{_TYPES}images_response.ImagesResponse",
        chunk_label=_image_event,
        input_tokens=("usage.input_tokens",),
        output_tokens=("usage.output_tokens",),
        constants={"created": 0, "created_at": 0},
    ),
    Endpoint(
        f"{_ROOT}/moderations",
        ("input",),
        ("results.*.flagged",),
        label=f"{_TYPES}moderation_create_response.ModerationCreateResponse",
        ids=("id",),
    ),
    # Not OpenAI's, but common on compatible servers.
    Endpoint("/rerank(?:ing)?", ("query documents", "query texts"), server_ids=("id",)),
    Endpoint(f"{_ROOT}/files{_ID}/content", asks_model=False),
    Endpoint(
        f"(?:(?<!/api)/models|{_ROOT}/models(?:/[^:]+|/[^/]+:[^/A-Z]+)?)",
        reply_marks=("object", "owned_by", "data.*.object", "data.*.display_name", "models.*.inputTokenLimit"),
        asks_model=False,
        label=_by_object,
    ),
    Endpoint(
        f"{_ROOT}/threads(?:{_ID})?/runs(?:{_ID}/submit_tool_outputs)?",
        ("assistant_id", "tool_outputs"),
        ("assistant_id", "object"),
        asks_model=False,
        label=_by_object,
        parts=text_at("delta.content.*.text.value"),
        input_tokens=("usage.prompt_tokens",),
        output_tokens=("usage.completion_tokens",),
        server_ids=("id",),
        incidental=_TIMES,
    ),
    Endpoint(
        f"{_ROOT}/(?:files|batches|uploads|threads|assistants|vector_stores|conversations|fine_tuning)(?:/.*)?",
        ("file purpose", "input_file_id", "model training_file"),
        ("object", "downloadable", "data.*.downloadable"),
        asks_model=False,
        label=_by_object,
        server_ids=("id", "input_file_id", "output_file_id", "error_file_id"),
        incidental=_TIMES,
    ),
)


def _realtime_parts(data: Json) -> Iterator[Part]:
    if re.fullmatch(r"response\.(?:output_)?(?:text|audio_transcript)\.delta", str(first(data, "type"))):
        yield Part("text", data.get("delta"))
    elif first(data, "type") == "response.output_item.done":
        yield from _response_parts(data)


def _live_parts(data: Json) -> Iterator[Part]:
    """The voice model speaks. Of the models that it hands work to, the client gets the tool calls."""
    if first(data, "type") == "session.output_transcript.delta":
        yield Part("text", data.get("delta"))
    elif first(data, "event.type") == "response.output_item.done":
        yield from _response_parts(data["event"])


def _ends_live_turn(data: Json) -> bool:
    return first(data, "event.type") == "decision.completed" or bool(_SOCKET.ends_turn(first(data, "event")))


def _audio(data: Json) -> list[Slot]:
    kind = str(first(data, "type"))
    found = places(data, "audio" if kind.endswith(".append") else "delta" if kind.endswith("audio.delta") else "")
    return [(parent, key) for parent, key in found if isinstance(parent[key], str)]


_SOCKET = Socket(
    re.compile(r"/(?:v1|openai)/(?:realtime|responses)|[?&](?:model|deployment|intent|call_id)=| .*OpenAI").search,
    lambda data: first(data, "type") in [f"response.{end}" for end in ("done", "completed", "incomplete", "failed")],
    _audio,
    ("item", "input"),
    "event_id",
    "session.created",
)
_ENDPOINTS += (  # type: ignore[assignment]
    Endpoint(
        "/realtime(?:/translations)?",
        socket=_SOCKET,
        parts=_realtime_parts,
        input_tokens=("response.usage.input_tokens",),
        output_tokens=("response.usage.output_tokens",),
        ids=(
            *("event_id", "session.id", "conversation.id", "response.id", "response.conversation_id", "response_id"),
            *("item.id", "item_id", "previous_item_id", "response.output.*.id"),
        ),
        tool_call_ids=("call_id", "item.call_id", "response.output.*.call_id"),
        constants={"obfuscation": "", "session.expires_at": 4102444800},
        incidental=("rate_limits", "response.usage.input_token_details"),
    ),
    replace(_RESPONSES, path="/responses", socket=_SOCKET),
    # The voice is paid for by the second. The tokens are those of the models that it hands work to.
    Endpoint(
        f"/live/sessions(?:{_ID}/(?:attach|fork))?",
        socket=Socket(re.compile(f"{_ROOT}/live/| .*OpenAI").search, _ends_live_turn, _audio, ("item",), "event_id"),
        parts=_live_parts,
        input_tokens=("event.response.usage.input_tokens", "event.decision.usage.input_tokens"),
        output_tokens=("event.response.usage.output_tokens", "event.decision.usage.output_tokens"),
        ids=("event_id",),
        constants={"event.obfuscation": "", "session.expires_at": 4102444800},
        server_ids=(
            *("session.id", "delegation.id", "delegation.response_id", "delegation_id"),
            *(f"event.{path}" for path in _RESPONSES.server_ids),
        ),
        incidental=("usage", "context_window", "start_ms", "end_ms", "offset_ms"),
    ),
)


def _under_root(*paths: str) -> tuple[str, ...]:
    return tuple(f"{_ROOT}/{path}" for path in paths)


_ROUTES = (
    Route(
        CallKind.STATEFUL_MODEL_CALL,
        _under_root("threads(?:/{})?/runs(?:/{}/submit_tool_outputs)?", "agents/sessions/{}/events"),
        ("assistant_id", "tool_outputs", "events"),
    ),
    Route(CallKind.STATEFUL_MODEL_CALL, _under_root("videos(?:/edits|/extensions|/{}/remix)?"), ("prompt",)),
    Route(
        CallKind.STATEFUL_MODEL_CALL,
        _under_root("realtime/calls(?:/{}/accept)?", "live/sessions(?:/{}/(?:accept|fork))?"),
    ),
    Route(CallKind.STATEFUL_MODEL_CALL, _under_root("agents/sessions"), ("input", "events"), needs_marks=True),
    # Mistral's conversations answer, while OpenAI's only hold items.
    Route(CallKind.STATEFUL_MODEL_CALL, _under_root("conversations(?:/.*)?"), ("inputs",), needs_marks=True),
    Route(
        CallKind.JOB,
        _under_root("batches", "evals/{}/runs", "fine_tuning/jobs(?:/{}/resume)?", "agents/automations/{}/invocations"),
    ),
    Route(
        CallKind.HOUSEKEEPING,
        _under_root(
            "(?:files|uploads|assistants|vector_stores|conversations|containers|skills|vaults)(?:/.*)?",
            "(?:organization|webhook_endpoints|webhook_event_types|safety)(?:/.*)?",
            "(?:batches|responses|evals/{}/runs|threads/{}/runs|chatkit/sessions)/{}/cancel",
            "chat/completions/{}",
            "chatkit/sessions",
            "evals(?:/{})?",
            "threads(?:/{}(?:/messages(?:/{})?|/runs/{})?)?",
            "fine_tuning/(?:jobs/{}/(?:cancel|pause)|checkpoints/.*|alpha/graders/validate)",
            "projects/{}(?:/(?:groups|users)/{})?/roles(?:/{})?",
            "agents(?:/{})?",
            "agents/(?:sessions/{}|automations/{}(?:/pause|/resume)?|(?:environments|history_stores|memory_stores)/.*)",
            "audio/(?:voices|voice_consents(?:/{})?)",
            "videos/characters",
            "realtime/(?:(?:translations/)?client_secrets|(?:transcription_)?sessions)",
            "(?:realtime/calls|live/sessions)/{}/(?:hangup|refer|reject)",
        ),
    ),
)

_KEY: KeyVariables = {"OPENAI_API_KEY": ()}
_AZURE_KEY: KeyVariables = {"AZURE_OPENAI_API_KEY": ("AZURE_OPENAI_AD_TOKEN",)}
_AZURE_LOGINS = (
    # Beside a token, `openai`'s module-level client refuses either key, and LangChain passes it on as Azure's.
    Login((*_KEY, *_AZURE_KEY), ("AZURE_OPENAI_AD_TOKEN",)),
    # What LiteLLM and azure-identity look for.
    Login(
        (*_AZURE_KEY, "ANTHROPIC_FOUNDRY_API_KEY"),
        ("AZURE_AD_TOKEN", "AZURE_CLIENT_ID", "AZURE_FEDERATED_TOKEN_FILE", "IDENTITY_ENDPOINT"),
        (LoginFile("AZURE_CONFIG_DIR", "~/.azure", "azureProfile.json"),),
    ),
)

PROVIDER = Provider(
    _ENDPOINTS,
    routes=_ROUTES,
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
    errors=ErrorShape(_error_body, longest_retry_wait=120),
    failures=Failures(
        passing=(
            "^(?:server_error|internal_(?:server_)?error|service_unavailable(?:_error)?|slow_down|insufficient_quota)$",
            "overloaded|rate.limit(?:.exceeded|.reached|ed)|too.many.requests|capacity.exceeded|over capacity",
            r"(?:invalid|incorrect|wrong|missing|expired).api.?(?:key|token)",
            r"api.?key (?:\w+ ){0,3}(?:not valid|invalid|expired|leaked|revoked|disabled|blocked)",
            "^unauthori[sz]ed$|authorization failed|authentication failed",
            "credit balance is too low|insufficient (?:balance|credits)",
        ),
        places=("error", "response.error", "choices.*.error", "x_groq.error", "last_error"),
        retry_at_once=(("retry-after-ms", "1"),),
    ),
    keys=Keys(
        variables=_KEY,
        by_path={"/openai/deployments/": _AZURE_KEY},
        by_url={
            r"^[^/]*/openai/(?!v1/)|\.azure\.com/openai/": _AZURE_KEY,
            "/v1/(?:videos|evals|containers|realtime|live|agents|skills|vaults|chatkit|chat/completions)(?:/|$)": _KEY,
        },
        on_import=True,
    ),
    credentials=Credentials(
        logins=_AZURE_LOGINS,
        token_urls=(r"^(?:mtls\.)?auth\.openai\.com/oauth/token$", r"^login\.microsoftonline\.com/.*/token$"),
        key_shapes=(
            *(rf"{prefix}(?=[a-z0-9]{{0,23}}[A-Z])[A-Za-z0-9]{{24}}(?![A-Za-z0-9])" for prefix in ("org-", "proj_")),
            r"JQQJ9(?<=([A-Za-z0-9]{52})JQQJ9)[A-Za-z0-9]{27}(?![A-Za-z0-9])",  # Azure
        ),
        account_headers=("openai-",),
        secret_fields=(
            SecretField("/organization/(?:admin_api_keys|projects/.+/api_keys)", "value"),
            SecretField("/organization/projects/[^/]+/service_accounts", "api_key.value"),
            SecretField("/realtime/(?:translations/)?client_secrets", "value"),
        ),
        secret_names=("secret_value", "signing_secret"),
    ),
    fields=Fields(
        stream_arguments=("stream_options",),
        tools=("tools", "functions"),
        previous_ids=("previous_response_id",),
        cache_keys=("prompt_cache_key",),
        cache_marks=("prompt_cache_breakpoint",),
        effects=(
            # Tools also stand in namespaces, and in items of the input. Mistral has connectors.
            *(
                Effect(f"{at}.*.type", "use remote MCP tools", "mcp|connector")
                for at in ("tools", "tools.*.tools", "input.*.tools")
            ),
            Effect("input.*.type", "approve an action", "mcp_approval_response"),
            Effect("output.*.type", "use remote MCP tools", "mcp_.*"),
            Effect("tools.*.container", "change a stored container", ".+"),
            Effect("conversation", "add to a stored conversation"),
            *(Effect(path, "start a background job") for path in ("background", "deferred", "webhook_config")),
            Effect("tools.*.environment.type", "change a stored container", "container_reference"),
            *(
                Effect(f"tools.*.{at}.network_policy.type", "reach the network from a container", "allowlist")
                for at in ("environment", "container")
            ),
        ),
        logprobs=(
            *("choices.*.logprobs", "logprobs", "part.logprobs", "item.content.*.logprobs"),
            *_whole_or_streamed("output.*.content.*.logprobs"),
        ),
        indexes=("index", "output_index", "content_index"),
    ),
    headers=HeaderRules(
        arguments=("extra-parameters",),  # Azure's
        incidental=("x-stainless-.*", "x-title"),
        response=("retry-after-ms", "x-should-retry", "openai-poll-after-ms"),
        request_ids=("x-request-id",),
    ),
    display=Display(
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
            *(
                f"{items}.{name}"
                for items in ("output.*", "item")
                for name in ("content.*.annotations", "result", "code")
            ),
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
            r"(.*\.)?annotations?\.container_id",
            r".*type=(message|(output|summary|reasoning)_text|reasoning|refusal|(function|custom_tool)_call)",
            # The Responses API repeats the request.
            r"(response\.)?(instructions|tools|tool_choice|text\.(format|verbosity)|reasoning\.\w+|metadata|user|store)",
            r"(response\.)?(temperature|top_\w+|max_\w+|\w+_penalty|prompt(_cache_\w+)?|parallel_tool_calls|truncation)",
            r"(response\.)?(background|conversation|safety_identifier)",
            decisions.BOOKKEEPING,
        ),
    ),
)
