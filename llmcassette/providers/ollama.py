"""Ollama's own API."""

from collections.abc import Iterator

from ..json_paths import first, objects
from ..json_text import Json, JsonObject
from .base import CallKind, Endpoint, Part, Provider, Route, Spellings, ToolIds, empty, tool_call
from .concerns import Display, ErrorShape, Failures
from .forms import AnswerShapes, Draft, Event, Vector, merge, without, words

_TYPES = "ollama._types."
_SECOND = 10**9
_DURATIONS = {f"{name}_duration": _SECOND for name in ("load", "prompt_eval", "eval")} | {"total_duration": 3 * _SECOND}


def _parts(data: Json) -> Iterator[Part]:
    yield Part("reasoning", first(data, "message.thinking", "thinking"))
    yield Part("text", first(data, "message.content", "response"))
    for call in objects(data, "message.tool_calls.*.function"):
        yield from tool_call(call.get("name"), call.get("arguments"), object())


def _compose(draft: Draft, body: JsonObject) -> JsonObject:
    said: JsonObject = {"thinking": draft.reasoning} if draft.reasoning else {}
    if "messages" not in body:
        draft.require_no_tools()
        said["response"] = draft.text
    else:
        calls = [{"id": each.id, "function": {"name": each.name, "arguments": each.value}} for each in draft.tool_calls]
        said = {
            "message": {"role": "assistant", "content": draft.text} | said | ({"tool_calls": calls} if calls else {})
        }
    end = {"done": True, "done_reason": draft.finish} | _DURATIONS | draft.usage("prompt_eval_count", "eval_count")
    return {"model": draft.model, "created_at": "1970-01-01T00:00:00Z"} | said | end


def _assemble(events: list[Event]) -> JsonObject:
    whole: JsonObject = {}
    for _, chunk in events:
        merge(whole, chunk, ("content", "response", "thinking", "tool_calls", "images", "logprobs"))
    return whole


def _split(whole: JsonObject, _body: JsonObject) -> list[Event]:
    is_chat = "message" in whole
    said, text = (whole["message"], "content") if is_chat else (whole, "response")
    pieces: list[JsonObject] = [{name: word} for name in ("thinking", text) for word in words(said.get(name) or "")]
    if said.get("tool_calls"):
        pieces.append({"tool_calls": said["tool_calls"]})
    head = {name: whole[name] for name in ("model", "created_at") if name in whole} | {"done": False}
    last = without(said, "thinking", "tool_calls") | {text: ""}
    if is_chat:
        chunks = [head | {"message": {"role": said["role"], text: ""} | piece} for piece in pieces]
        return [(None, chunk) for chunk in (*chunks, whole | {"message": last})]
    return [(None, chunk) for chunk in (*(head | {text: ""} | piece for piece in pieces), last)]


def _embed(body: JsonObject, model: str, vector: Vector) -> JsonObject:
    size = body.get("dimensions") or 768
    if "prompt" in body:
        return {"embedding": vector(body["prompt"], size)}
    inputs = body["input"] if isinstance(body["input"], list) else [body["input"]]
    return {"model": model, "embeddings": [vector(each, size) for each in inputs], "prompt_eval_count": len(inputs)}


def _generation(path: str, label: str) -> Endpoint:
    return Endpoint(
        path,
        ("model messages", "model prompt", "model stream", "model keep_alive"),
        ("done", "eval_count", "message.role"),
        label=label,
        chunk_label=label,
        parts=_parts,
        forms=AnswerShapes(_assemble, _split, _compose, "ndjson"),
        input_tokens=("prompt_eval_count",),
        output_tokens=("eval_count",),
        tool_call_ids=("message.tool_calls.*.id",),
        constants={"created_at": "1970-01-01T00:00:00Z", **_DURATIONS},
        request_tool_ids=ToolIds("messages.*", ("tool_calls.*.id",), ("tool_call_id",)),
        # Ollama streams unless told not to.
        request_defaults={"stream": True, "tools": []},
        spellings=Spellings(
            messages=("messages.*", "messages.*.tool_calls.*"),
            defaults=empty("options", "images", "messages.*.images", "messages.*.tool_calls"),
        ),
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
        embed=_embed,
    ),
    Endpoint("/api/embeddings", ("model prompt",), ("embedding",), label=f"{_TYPES}EmbeddingsResponse", embed=_embed),
    Endpoint(
        "^/api/tags",
        (),
        ("models",),
        asks_model=False,
        label=f"{_TYPES}ListResponse",
        incidental=("models.*.modified_at",),
    ),
    Endpoint(
        "^/api/ps",
        (),
        ("models",),
        asks_model=False,
        label=f"{_TYPES}ProcessResponse",
        incidental=("models.*.expires_at",),
    ),
    Endpoint(
        "^/api/show",
        ("model",),
        ("modelfile", "model_info", "details.family"),
        asks_model=False,
        label=f"{_TYPES}ShowResponse",
        incidental=("modified_at",),
    ),
    Endpoint(
        "^/api/pull",
        ("model",),
        chunk_label=f"{_TYPES}ProgressResponse",
        request_defaults={"stream": True},
        asks_model=False,
    ),
)

PROVIDER = Provider(
    _ENDPOINTS,
    routes=(Route(CallKind.HOUSEKEEPING, ("^/api/(?:show|pull)",)),),
    hosts={"ollama.com": "OLLAMA_API_KEY"},
    errors=ErrorShape(lambda _, message: {"error": message}),
    failures=Failures(passing=("server busy",)),
    display=Display(
        bookkeeping=(r"context|prompt_eval_\w+|message\.tool_calls\.function\.index",), finish_reasons=("done_reason",)
    ),
)
