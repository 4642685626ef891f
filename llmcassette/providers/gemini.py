"""Google's Gemini API and Vertex AI."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from ..json_paths import Slot, first, objects, strings
from ..json_text import Json, JsonObject
from . import decisions
from .base import CallKind, Endpoint, Part, Provider, Route, Socket, Spellings, ToolIds, empty, tool_call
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
from .forms import AnswerShapes, Draft, Event, Inexpressible, Vector, merge, without, words
from .gemini_interactions import INTERACTIONS

_RESPONSE = "google.genai.types.GenerateContentResponse"
_JOINED = ("parts", "citations", "citationSources", "chosenCandidates", "topCandidates")
_ERRORS = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
_ERRORS |= {503: "UNAVAILABLE", 504: "DEADLINE_EXCEEDED"}
_TOOL_IDS = ToolIds("contents.*.parts.*", ("functionCall.id",), ("functionResponse.id",))


def _parts(data: Json) -> Iterator[Part]:
    # Without `alt=sse`, a stream comes as one JSON array.
    for candidate in objects(data, "*.candidates.*" if isinstance(data, list) else "candidates.*"):
        index = candidate.get("index") or 0
        for part in objects(candidate, "content.parts.*"):
            yield Part("reasoning" if part.get("thought") else "text", part.get("text"), choice=index)
            for call in objects(part, "functionCall"):
                yield from tool_call(call.get("name"), first(call, "args"), object(), index)


def _compose(draft: Draft, _body: JsonObject) -> JsonObject:
    parts: list[JsonObject] = [{"text": draft.reasoning, "thought": True}] if draft.reasoning else []
    if draft.text or not draft.tool_calls:
        parts.append({"text": draft.text})
    parts += [{"functionCall": {"id": call.id, "name": call.name, "args": call.value}} for call in draft.tool_calls]
    reason = draft.reason("STOP", "STOP", "MAX_TOKENS", "SAFETY")
    return {
        "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": reason}],
        "usageMetadata": draft.usage("promptTokenCount", "candidatesTokenCount", "totalTokenCount"),
        "modelVersion": draft.model,
        "responseId": draft.id,
    }


def _assemble(events: list[Event]) -> JsonObject:
    whole: JsonObject = {}
    candidates: dict[int, JsonObject] = {}
    for _, chunk in events:
        whole |= without(chunk, "candidates")
        for candidate in objects(chunk, "candidates.*"):
            merge(candidates.setdefault(candidate.get("index") or 0, {}), candidate, _JOINED)
    for content in objects(candidates, "*.content"):
        if "parts" in content:
            content["parts"] = _with_texts_joined(content["parts"])
    return whole | ({"candidates": [candidates[index] for index in sorted(candidates)]} if candidates else {})


def _with_texts_joined(parts: list[JsonObject]) -> list[JsonObject]:
    joined: list[JsonObject] = []
    for part in parts:
        if first(part, "functionCall.willContinue", "functionCall.partialArgs"):
            raise Inexpressible("the arguments of a tool call are streamed in parts")
        last = joined[-1] if joined else {}
        is_same_kind = "text" in last and "text" in part and last.get("thought") == part.get("thought")
        if is_same_kind and "thoughtSignature" not in last:
            merge(last, part, ("text",))
        elif part != {"text": ""} or not joined:
            joined.append(part)
    return joined


def _split(whole: JsonObject, _body: JsonObject) -> list[Event]:
    pieces: list[JsonObject] = []
    for candidate in objects(whole, "candidates.*"):
        parts: list[JsonObject] = []
        for part in objects(candidate, "content.parts.*"):
            texts = words(part.get("text") or "")
            parts += [without(part, "thoughtSignature") | {"text": text} for text in texts[:-1]]
            parts.append(part | {"text": texts[-1]} if texts else part)
        contents = [{"content": candidate["content"] | {"parts": [part]}} for part in parts]
        pieces += [{"index": candidate.get("index") or 0} | content for content in contents[:-1]]
        pieces.append(candidate | contents[-1] if contents else candidate)
    chunks = [without(whole, "usageMetadata") | {"candidates": [piece]} for piece in pieces[:-1]]
    return [(None, chunk) for chunk in (*chunks, whole | {"candidates": pieces[-1:]} if pieces else whole)]


def _embed(body: JsonObject, model: str, vector: Vector) -> JsonObject | None:
    def embedding(asked: JsonObject) -> JsonObject:
        text = (
            asked["content"] if isinstance(asked["content"], str) else "".join(strings(asked, "content.parts.*.text"))
        )
        size = first([asked, body], "0.outputDimensionality", "1.*.outputDimensionality")
        usual = 3072 if model.startswith("gemini") else 768
        return {"values": vector(text or asked["content"], usual if size is None else size)}

    if "requests" in body:
        return {"embeddings": [*map(embedding, body["requests"])]}
    if first(body, "instances.0.content") is not None:
        statistics = {"statistics": {"truncated": False, "token_count": 1}}
        return {"predictions": [{"embeddings": embedding(each) | statistics} for each in body["instances"]]}
    return {"embedding": embedding(body)} if "content" in body else None


def _error_body(status: int, message: str) -> JsonObject:
    name = _ERRORS.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
    return {"error": {"code": status, "message": message, "status": name}}


def _alone_or_in_array(*paths: str) -> tuple[str, ...]:
    return (*paths, *(f"*.{path}" for path in paths))


def _interaction_parts(data: Json) -> Iterator[Part]:
    """Of a whole interaction, the text is what the SDK gives as `output_text`: the last run of it."""
    texts: list[str] = []
    is_interrupted = False
    for step in objects(data, "steps.*"):
        kind = step.get("type")
        if kind == "thought":
            yield from (Part("reasoning", text) for text in strings(step, "summary.*.text"))
            continue
        if kind == "function_call":
            yield from tool_call(step.get("name"), step.get("arguments"), object())
        for item in objects(step, "content.*") if kind == "model_output" else [{}]:
            if kind == "user_input" or (is_interrupted and "text" in item):
                texts.clear()
            is_interrupted = "text" not in item
            texts += strings(item, "text")
    started = ("step.content.*.text",) if first(data, "step.type") == "model_output" else ()
    for text in (*texts, *strings(data, "outputs.*.text", "delta.text", *started)):
        yield Part("text", text)
    if first(data, "delta.type") == "thought_summary":
        yield Part("reasoning", first(data, "delta.content.text"))
    if first(data, "step.type") == "function_call" or first(data, "delta.type") == "arguments_delta":
        arguments = first(data, "step.arguments", "delta.arguments") or None
        yield from tool_call(first(data, "step.name"), arguments, data.get("index"))


def _interaction_tokens(main: str, extra: str) -> tuple[str, ...]:
    usages = ("usage", "interaction.usage")
    return (*(f"{usage}.{main}" for usage in usages), "+" + "|".join(f"{usage}.{extra}" for usage in usages))


_KEY: KeyVariables = {"GOOGLE_API_KEY": ("GEMINI_API_KEY",)}
_SPELLINGS = Spellings(
    messages=("contents.*", "contents.*.parts.*", "systemInstruction", "systemInstruction.parts.*", "generationConfig"),
    defaults={
        "generationConfig.candidateCount": 1,
        **empty("generationConfig.stopSequences", "generationConfig.responseModalities", "generationConfig"),
        **empty("tools", "safetySettings", "labels"),
        "toolConfig.functionCallingConfig": {"mode": "AUTO"},
        "toolConfig": {},
    },
)

_ROOT = "/v1(?:beta1?|alpha)?(?:/projects/[^/]+/locations/[^/]+)?"
_INTERACTIONS = Endpoint(
    f"{_ROOT}/interactions",
    ("model input", "agent input"),
    ("steps.*.type", "outputs.*.type", "usage.total_input_tokens", "interaction.status", "delta.type", "model"),
    parts=_interaction_parts,
    forms=INTERACTIONS,
    input_tokens=_interaction_tokens("total_input_tokens", "total_tool_use_tokens"),
    output_tokens=_interaction_tokens("total_output_tokens", "total_thought_tokens"),
    server_ids=(
        *("id", "interaction.id", "interaction_id", "event_id", "previous_interaction_id", "delta.signature"),
        *(f"{step}.{name}" for step in ("steps.*", "step") for name in ("id", "call_id", "signature")),
        *(f"{parent}{name}" for parent in ("", "interaction.") for name in ("environment_id", "continuation_token")),
        *(f"{step}.result.*.widget_context_token" for step in ("steps.*", "step", "delta")),
        *("interaction.previous_interaction_id", "transcript_id"),
    ),
    incidental=tuple(
        f"{parent}{name}"
        for parent in ("", "interaction.")
        for name in ("created", "updated", "usage.total_cached_tokens", "usage.cached_tokens_by_modality")
    ),
)

_PART_IDS = ("thoughtSignature", "executableCode.id", "codeExecutionResult.id", "toolCall.id", "toolResponse.id")
_WIDGET = "groundingMetadata.googleMapsWidgetContextToken"

_ENDPOINTS = (
    Endpoint(
        ":(?:streamG|g)enerateContent",
        ("contents",),
        _alone_or_in_array("candidates", "usageMetadata", "promptFeedback"),
        label=lambda data, _: _RESPONSE if isinstance(data, dict) else None,
        chunk_label=_RESPONSE,
        parts=_parts,
        forms=AnswerShapes(
            _assemble,
            _split,
            _compose,
            paths=(":streamGenerateContent", ":generateContent"),
            framing_parameter=("alt", "sse"),
        ),
        input_tokens=("usageMetadata.promptTokenCount", "+usageMetadata.toolUsePromptTokenCount"),
        output_tokens=("usageMetadata.candidatesTokenCount", "+usageMetadata.thoughtsTokenCount"),
        ids=_alone_or_in_array("responseId"),
        tool_call_ids=_alone_or_in_array("candidates.*.content.parts.*.functionCall.id"),
        constants=dict.fromkeys(_alone_or_in_array("createTime"), "1970-01-01T00:00:00Z"),
        server_ids=_alone_or_in_array(
            *(f"candidates.*.content.parts.*.{path}" for path in _PART_IDS),
            *("candidates.*.continuationToken", f"candidates.*.{_WIDGET}"),
        ),
        incidental=_alone_or_in_array("usageMetadata.cachedContentTokenCount", "usageMetadata.cacheTokensDetails"),
        spellings=_SPELLINGS,
        request_tool_ids=_TOOL_IDS,
    ),
    Endpoint(
        "/(?:models|tunedModels|endpoints)/[^/]+:(?:countTokens|computeTokens|embedContent|batchEmbedContents|predict)",
        ("contents", "content", "requests", "instances", "generateContentRequest"),
        ("totalTokens", "tokensInfo", "embedding", "embeddings", "predictions"),
        embed=_embed,
        spellings=_SPELLINGS,
        request_tool_ids=_TOOL_IDS,
    ),
    _INTERACTIONS,
    replace(_INTERACTIONS, path=f"{_ROOT}/interactions/[^/]+(?:/cancel)?", asks_model=False, forms=None),
    decisions.endpoint_at(f"(?!/v1/decisions){_ROOT}/decisions"),
    Endpoint(
        "(?:/v1(?:beta|alpha)/(?:models|files)|/v1(?:beta|alpha)?/cachedContents)(?:/[^/]+)?",
        reply_marks=("models.*.inputTokenLimit", "inputTokenLimit", "cachedContents", "usageMetadata", "sha256Hash"),
        asks_model=False,
    ),
)


def _live_parts(data: Json) -> Iterator[Part]:
    yield from _parts({"candidates": [{"content": first(data, "serverContent.modelTurn")}]})
    yield Part("text", first(data, "serverContent.outputTranscription.text"))
    for call in objects(data, "toolCall.functionCalls.*"):
        yield from tool_call(call.get("name"), first(call, "args"), object())


def _live_audio(data: Json) -> list[Slot]:
    sent = first(data, "realtimeInput", "realtime_input")
    blobs = [blob for path in ("audio", "mediaChunks.*", "media_chunks.*") for blob in objects(sent, path)]
    blobs += objects(data, "serverContent.modelTurn.parts.*.inlineData") + objects(data, "serverContent.audioChunks.*")
    sounds = (blob for blob in blobs if str(first(blob, "mimeType", "mime_type") or "audio").startswith("audio"))
    return [(blob, "data") for blob in sounds if isinstance(blob.get("data"), str)]


_LIVE = Endpoint(
    r"[./]BidiGenerate(?:Content\w*|Music)",
    socket=Socket(
        re.compile("BidiGenerate").search,
        lambda data: first(data, "serverContent.turnComplete"),
        _live_audio,
        ("clientContent.turns", "client_content.turns", "realtimeInput.text", "realtime_input.text"),
    ),
    parts=_live_parts,
    input_tokens=("usageMetadata.promptTokenCount", "+usageMetadata.toolUsePromptTokenCount"),
    output_tokens=(
        *("usageMetadata.responseTokenCount", "usageMetadata.candidatesTokenCount"),
        "+usageMetadata.thoughtsTokenCount",
    ),
    ids=("setupComplete.sessionId",),
    tool_call_ids=(
        *("toolCall.functionCalls.*.id", "toolCallCancellation.ids.*", "toolResponse.functionResponses.*.id"),
        *("tool_response.functionResponses.*.id", "tool_response.function_responses.*.id"),
    ),
    server_ids=(
        *("sessionResumptionUpdate.newHandle", f"serverContent.{_WIDGET}"),
        *(f"serverContent.modelTurn.parts.*.{path}" for path in _PART_IDS),
    ),
)


def _interaction_audio(data: Json) -> list[Slot]:
    items = (item for path in ("content.*", "events.*.content.*", "delta") for item in objects(data, path))
    return [(item, "data") for item in items if item.get("type") == "audio" and isinstance(item.get("data"), str)]


_LIVE_INTERACTIONS = replace(
    _INTERACTIONS,
    path=f"{_ROOT}/interactions/live",
    forms=None,
    socket=Socket(
        re.compile("/interactions/live").search,
        lambda data: first(data, "event_type") == "interaction.completed",
        _interaction_audio,
        ("content",),
    ),
)

_ROUTES = (
    Route(CallKind.STATEFUL_MODEL_CALL, (":predictLongRunning",), ("instances",)),
    Route(
        CallKind.JOB,
        (
            ":(?:batchGenerateContent|asyncBatchEmbedContent)",
            _ROOT + "/(?:batchPredictionJobs|tuningJobs|tunedModels|triggers/{}/executions)",
            "/tuningJobs:validateReinforcementTuningReward",
        ),
    ),
    Route(
        CallKind.HOUSEKEEPING,
        (
            _ROOT + "/(?:files|fileSearchStores|cachedContents|credentials|webhooks|environments)(?:[/:].*)?",
            _ROOT + "/(?:agents(?:/templates)?|triggers|voices|auth_tokens)",
            _ROOT + "/interactions/{}/(?:cancel|auth_tokens)",
            _ROOT + "/(?:batches|batchPredictionJobs|tuningJobs|tunedModels)/[^:]+:cancel",
            ":fetchPredictOperation",
        ),
    ),
)

# With a key in its environment, a client for Vertex AI that is given no project uses that key.
_LOGIN = Login(
    tuple(_KEY),
    ("GOOGLE_APPLICATION_CREDENTIALS",),
    tuple(
        LoginFile("CLOUDSDK_CONFIG", folder, "application_default_credentials.json")
        for folder in ("~/.config/gcloud", "%APPDATA%/gcloud")
    ),
)

PROVIDER = Provider(
    (*_ENDPOINTS, _LIVE, _LIVE_INTERACTIONS),
    routes=_ROUTES,
    hosts=dict.fromkeys(("generativelanguage.googleapis.com", "*aiplatform.*googleapis.com"), ""),
    errors=ErrorShape(_error_body),
    failures=Failures(
        passing=("^(?:UNAUTHENTICATED|UNAVAILABLE|RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED)$", "unregistered callers"),
        passing_in_cloud=(r"API_KEY_\w+|ACCESS_TOKEN_EXPIRED|CONSUMER_SUSPENDED|(?-i:(?:userR|r)ateLimitExceeded)",),
    ),
    keys=Keys(
        variables=_KEY,
        by_url={
            "/v1(?:beta|alpha)?/(?:models|files|batches|tunedModels|fileSearchStores)(?:[/:]|$)(?!.*/content$)": _KEY,
            "/v1(?:beta|alpha)?/(?:decisions|agents|environments|triggers|voices|auth_tokens)(?:/|$)": _KEY,
            r"/google\.ai\.generativelanguage\.": _KEY,
        },
        # Vertex AI takes Google credentials, not a key.
        by_path={"/projects/": {}, "/google.cloud.aiplatform.": {}},
        on_import=True,
    ),
    credentials=Credentials(
        logins=(_LOGIN,),
        token_urls=(r"^(?:oauth2|sts)\.googleapis\.com/(?:v1/)?token$", r"^iamcredentials\.googleapis\.com/.*Token$"),
        key_shapes=(
            r"AIza[A-Za-z0-9_-]{30,45}+(?![A-Za-z0-9_-])",
            r"AQ\.[A-Za-z0-9_-]{40,}+",
            r"ya29\.(?:[a-z]\.)?[A-Za-z0-9_-]{20,}+(?:\.[A-Za-z0-9_-]{20,}+)*+",
        ),
        secret_fields=(
            SecretField(f"{_ROOT}/credentials(?:/[^/]+)?", "value"),
            SecretField(f"{_ROOT}/credentials(?:/[^/]+)?", "token"),
            SecretField(f"{_ROOT}/auth_tokens", "name", prefix="auth_tokens/"),
            SecretField("/webhooks/[^/]+:rotateSigningSecret", "secret"),
            SecretField(f"{_ROOT}/voices", "key", prefix="voicekey_"),
        ),
        secret_names=("new_signing_secret", "environment_key", "api_key_string"),
    ),
    fields=Fields(
        previous_ids=("previous_interaction_id",),
        upload_types=("file.mimeType", "file.mime_type"),
        effects=(
            *(Effect(f"tools.*.{name}", "use remote MCP tools") for name in ("mcpServers", "mcp_servers")),
            Effect("tools.*.type", "use remote MCP tools", "mcp_server"),
            *(Effect(path, "set a hosted agent to work") for path in ("agent", "environment")),
        ),
        model_in_path=("/models/(?:.*/)?([^/:]*):[^/]*$",),
        logprobs=("candidates.*.logprobsResult", "*.candidates.*.logprobsResult"),
    ),
    headers=HeaderRules(
        arguments=("x-goog-.*", "x-vertex-ai-.*"),
        incidental=("x-goog-(?:request-params|request-reason|upload-file-name|quota-user)",),
        response=("x-goog-upload-.*",),
    ),
    display=Display(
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
            r".*\.safetyRatings\.(category|probability|severity)(Score)?|.*type=thought(_signature)?",
        ),
    ),
)
