"""Anthropic's Messages API, also as Vertex AI serves it."""

from collections.abc import Iterator

from ..json_paths import first, objects
from ..json_text import Json, JsonObject
from .base import CallKind, Endpoint, Part, Provider, Route, Spellings, ToolIds, empty, text_at, tool_call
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
from .forms import AnswerShapes, Draft, Event, argument_pieces, merge, parsed_arguments, without, words

_EVENTS = [f"{part}_{phase}" for part in ("message", "content_block") for phase in ("start", "delta", "stop")]


def parts(data: Json) -> Iterator[Part]:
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


def label(data: Json, _event: str | None) -> str | None:
    kind = first(data, "type")
    if kind in _EVENTS:
        return f"anthropic.types.raw_{kind}_event.Raw{kind.title().replace('_', '')}Event"
    return "anthropic.types.message.Message" if kind == "message" else None


def side_usage(data: Json) -> list[JsonObject]:
    """The top-level counts are of the model that answers: not of compaction, an advisor, or a model that declined."""
    steps = objects(data, "usage.iterations.*") or objects(data, "message.usage.iterations.*")
    answering = [step for step in steps if step.get("type") in ("message", "fallback_message")]
    if fallback := next((step for step in answering if step["type"] == "fallback_message"), None):
        answering = [step for step in answering if step.get("model") == fallback.get("model")]
    return [{"usage": step} for step in steps if step not in answering]


def _compose(draft: Draft, _body: JsonObject) -> JsonObject:
    content: list[JsonObject] = []
    if draft.reasoning:
        content.append({"type": "thinking", "thinking": draft.reasoning, "signature": draft.id})
    if draft.text or not draft.tool_calls:
        content.append({"type": "text", "text": draft.text})
    for call in draft.tool_calls:
        content.append({"type": "tool_use", "id": f"toolu_{call.id}", "name": call.name, "input": call.value})
    return {
        "id": f"msg_{draft.id}",
        "type": "message",
        "role": "assistant",
        "model": draft.model,
        "content": content,
        "stop_reason": draft.reason("end_turn", "tool_use", "max_tokens", "refusal"),
        "stop_sequence": None,
        "usage": draft.usage("input_tokens", "output_tokens"),
    }


def _assemble(events: list[Event]) -> JsonObject:
    message: JsonObject = first([data for _, data in events], "*.message")
    blocks: dict[int, JsonObject] = {}
    arguments: dict[int, str] = {}
    for _, data in events:
        kind, index = data.get("type"), data.get("index")
        if kind == "content_block_start":
            blocks[index] = data["content_block"]
        elif kind == "content_block_delta":
            delta = without(data["delta"], "type")
            arguments[index] = arguments.get(index, "") + delta.pop("partial_json", "")
            if "citation" in delta:
                delta["citations"] = [delta.pop("citation")]
            merge(blocks[index], delta, ("text", "thinking", "citations", "content"))
        elif kind == "message_delta":
            merge(message, data["delta"] | without(data, "type", "delta", "usage"))
            message["usage"] |= {name: count for name, count in data.get("usage", {}).items() if count is not None}
    for index, text in arguments.items():
        if text:
            blocks[index]["input"] = parsed_arguments(text)
    return message | {"content": [*(message.get("content") or ()), *blocks.values()]}


def _split(message: JsonObject, _body: JsonObject) -> list[Event]:
    end = {name: message[name] for name in ("stop_reason", "stop_sequence", "stop_details") if name in message}
    begun: JsonObject = message | dict.fromkeys(end) | {"content": [], "usage": message["usage"] | {"output_tokens": 0}}
    chunks: list[JsonObject] = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(message["content"]):
        empty, deltas = _block_in_pieces(block)
        chunks.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        chunks += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        chunks.append({"type": "content_block_stop", "index": index})
    usage = without(message["usage"], "cache_creation", "service_tier", "inference_geo")
    chunks += [{"type": "message_delta", "delta": end, "usage": usage}, {"type": "message_stop"}]
    return [(chunk["type"], chunk) for chunk in chunks]


def _block_in_pieces(block: JsonObject) -> tuple[JsonObject, list[JsonObject]]:
    """The fields that a block starts without, and the deltas that fill them."""
    if "input" in block:
        pieces = argument_pieces(block["input"])
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    if (kind := block["type"]) not in ("text", "thinking"):
        return {}, []
    empty: JsonObject = {kind: ""}
    deltas = [{"type": f"{kind}_delta", kind: word} for word in words(block[kind])]
    if block.get("citations"):
        empty["citations"] = []
        deltas += [{"type": "citations_delta", "citation": each} for each in block["citations"]]
    if block.get("signature"):
        empty["signature"] = ""
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    return empty, deltas


def _error_body(status: int, message: str) -> JsonObject:
    kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


FORMS = AnswerShapes(_assemble, _split, _compose, paths=(":streamRawPredict", ":rawPredict"))
_ERRORS = {401: "authentication_error", 402: "billing_error", 403: "permission_error", 404: "not_found_error"}
_ERRORS |= {413: "request_too_large", 429: "rate_limit_error", 504: "timeout_error", 529: "overloaded_error"}
_CACHED = ("cache_creation_input_tokens", "cache_read_input_tokens")
INPUT_TOKENS = (
    *("usage.input_tokens", "message.usage.input_tokens"),
    *(f"+usage.{name}|message.usage.{name}" for name in _CACHED),
)
# What is read from the cache is missing from `input_tokens`, so that varies with it.
CACHE_COUNTS = tuple(
    f"{usage}.{name}"
    for usage in ("usage", "message.usage", "usage.iterations.*")
    for name in (*_CACHED, "cache_creation", "input_tokens")
)
OUTPUT_TOKENS = ("usage.output_tokens", "message.usage.output_tokens")
IDS = ("id", "message.id")
_BLOCKS = ("content.*", "content_block")
TOOL_CALL_IDS = tuple(f"{block}.{name}" for block in _BLOCKS for name in ("id", "tool_use_id"))
SIGNATURES = ("content.*.signature", "delta.signature", *(f"{block}.data" for block in _BLOCKS))  # redacted thinking
SERVER_IDS = (
    *SIGNATURES,
    *(
        f"{parent}{path}"
        for parent in ("", "message.", "delta.")
        for path in ("container.id", "stop_details.fallback_credit_token", "stop_details.resumption.token")
    ),
    *(
        f"{block}.{path}"
        for block in (*_BLOCKS, "incomplete_content.*")
        for path in ("caller.tool_id", "content.content.*.file_id")  # the latter are what its code has written
    ),
    "incomplete_content.*.tool_use_id",
)
REQUEST_TOOL_IDS = ToolIds("messages.*.content.*", ("id", "toolUse.toolUseId"), ("tool_use_id", "toolResult.toolUseId"))
SPELLINGS = Spellings(
    messages=(
        "messages.*",
        "messages.*.content.*",
        "messages.*.content.*.content.*",
        "system.*",
        "tools.*",
        "metadata",
        "output_config",
    ),
    texts=("messages.*.content.*.content", "messages.*.content", "system"),
    defaults={
        "messages.*.content.*.is_error": False,
        "tool_choice.disable_parallel_tool_use": False,
        "tool_choice": {"type": "auto"},
        **empty("system", "tools", "stop_sequences", "metadata", "output_config"),
    },
)
_REQUEST_MARKS = ("model messages", "anthropic_version messages")

_ENDPOINTS = (
    Endpoint(
        "/v1/messages|/anthropic/models/(?!count-tokens:)[^/]+:(?:streamR|r)awPredict",
        _REQUEST_MARKS,
        ("stop_reason", "delta.stop_reason", "usage.input_tokens", "message.usage", "content.*.type", "content_block"),
        label=label,
        chunk_label=label,
        parts=parts,
        forms=FORMS,
        input_tokens=INPUT_TOKENS,
        output_tokens=OUTPUT_TOKENS,
        side_usage=side_usage,
        ids=(*IDS, "request_id"),
        tool_call_ids=TOOL_CALL_IDS,
        server_ids=SERVER_IDS,
        incidental=("container.expires_at", *CACHE_COUNTS),
        state_field="thread",
        spellings=SPELLINGS,
        request_tool_ids=REQUEST_TOOL_IDS,
    ),
    Endpoint(
        "/v1/messages/count_tokens|/anthropic/models/count-tokens:rawPredict",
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
        asks_model=False,
    ),
    Endpoint("/v1/complete", ("model prompt",), ("completion",), parts=text_at("completion"), ids=("id", "log_id")),
)

_ROUTES = (
    Route(CallKind.STATEFUL_MODEL_CALL, ("/v1/sessions/{}/events",), ("events",)),
    Route(CallKind.STATEFUL_MODEL_CALL, ("/v1/sessions",), ("agent initial_events",), needs_marks=True),
    Route(CallKind.JOB, ("/v1/messages/batches", "/v1/dreams", "/v1/deployments/{}/run")),
    Route(
        CallKind.HOUSEKEEPING,
        (
            "/v1/(?:files|skills|vaults|memory_stores|environments|tunnels|user_profiles|organizations|compliance)(?:/.*)?",
            "/v1/(?:agents|sessions|deployments)(?:/{}(?:/archive)?)?",
            "/v1/sessions/{}/(?:resources(?:/{})?|threads/{}/archive)",
            "/v1/deployments/{}/(?:pause|unpause)",
            "/v1/dreams/{}/(?:archive|cancel)",
            "/v1/messages/batches/{}/cancel",
            "/v1/oauth/token",
        ),
    ),
)

_KEY: KeyVariables = {"ANTHROPIC_API_KEY": ("ANTHROPIC_AUTH_TOKEN",)}
_LOGIN = Login(
    tuple(_KEY),
    ("ANTHROPIC_PROFILE", "ANTHROPIC_FEDERATION_RULE_ID"),
    tuple(
        LoginFile("ANTHROPIC_CONFIG_DIR", folder, file)
        for folder in ("~/.config/anthropic", "%APPDATA%/Anthropic")
        for file in ("active_config", "configs/default.json")
    ),
)

PROVIDER = Provider(
    _ENDPOINTS,
    routes=_ROUTES,
    hosts=dict.fromkeys(("api.anthropic.com", "aws-external-anthropic.*.api.aws", "claude.googleapis.com"), ""),
    errors=ErrorShape(_error_body),
    failures=Failures(
        passing=("^(?:overloaded|api|timeout|rate_limit|authentication)_error$",),
        retry_at_once=(("retry-after-ms", "1"),),
    ),
    keys=Keys(
        variables=_KEY,
        by_url={
            "/v1/(?:models|files|skills|agents|sessions|environments|vaults|memory_stores)(?:/[^:]*)?$": _KEY,
            "/v1/(?:deployments|dreams)(?:/|$)": _KEY,
            "^[^/]*/anthropic/v1/": {"ANTHROPIC_FOUNDRY_API_KEY": ()},
            r"^aws-external-anthropic\.": {"ANTHROPIC_AWS_API_KEY": ("AWS_ACCESS_KEY_ID", "AWS_PROFILE")},
        },
        on_import=True,
    ),
    credentials=Credentials(
        logins=(_LOGIN,),
        token_urls=("/v1/oauth/token$",),
        account_headers=("anthropic-",),
        secret_fields=(
            SecretField("/v1/environments/[^/]+/work(?:/.+)?", "secret"),
            SecretField("/v1/environments/[^/]+/work", "data.*.secret"),
            *(
                SecretField("/claude_tag/bundles/[^/]+/credentials(?:/[^/]+)?", path)
                for path in ("auth.key", "auth.username", "auth.headers.*.value")
            ),
            SecretField("/v1/organizations/telemetry_destinations(?:/[^/]+)?", "headers.*"),
        ),
        secret_names=("tunnel_token", "secret_value", "signing_secret"),
        content_names=("fallback_credit_token", "resumption"),
    ),
    fields=Fields(
        server_tool_ids=("srvtoolu_", "mcptoolu_"),
        previous_ids=("thread.previous_message_id",),
        cache_marks=("cache_control",),
        effects=(
            Effect("mcp_servers", "use remote MCP tools"),
            Effect("tools.*.type", "use remote MCP tools", "mcp_toolset"),
            *(Effect(path, "change a stored container", ".+") for path in ("container", "container.id")),
            Effect("thread.previous_message_id", "add to a stored conversation"),
        ),
    ),
    headers=HeaderRules(
        arguments=("anthropic-.*",),
        incidental=("anthropic-(?:workspace-id|worker-id|dangerous-direct-browser-access)",),
        # The SDK adds that flag if it has a login in place of a key.
        defaults=(("anthropic-version", "2023-06-01"), ("anthropic-beta", "oauth-2025-04-20")),
        request_ids=("request-id",),
    ),
    display=Display(
        system_fields=("system",),
        attachments=(*(f"{block}.{name}" for block in _BLOCKS for name in ("citations", "content")), "delta.citation"),
        finish_reasons=("stop_reason", "message.stop_reason", "delta.stop_reason"),
        bookkeeping=(
            r"message\.(model|usage)|(delta\.)?container|content_block\.signature|.*\.(encrypted_\w+|page_age)",
            r".*type=(text|thinking|tool_use|direct|(text|thinking|signature|input_json|citations)_delta)",
        ),
    ),
)
