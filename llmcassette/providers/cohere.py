"""Cohere's v2 chat API, and its embeddings."""

from collections.abc import Iterator

from msgspec.structs import replace

from ..json_paths import first, objects
from ..json_text import Json, JsonObject
from .base import Endpoint, Part, Provider, Spellings, ToolIds, empty, tool_call
from .concerns import Display, ErrorShape, Failures, HeaderRules, Keys
from .forms import AnswerShapes, Draft, Event, Inexpressible, Vector, merge, without, words

_TYPES = "cohere.v2.types."
_EVENTS = (
    *(f"{part}-{phase}" for part in ("content", "tool-call") for phase in ("start", "delta", "end")),
    *(f"{part}-{phase}" for part in ("message", "citation") for phase in ("start", "end")),
    "tool-plan-delta",
    "debug",
)


def _parts(data: Json) -> Iterator[Part]:
    """Where a whole message has a list, a chunk has the one item that it continues."""
    yield Part("reasoning", first(data, "message.tool_plan", "delta.message.tool_plan"))
    for block in objects(data, "message.content.*") + objects(data, "delta.message.content"):
        yield Part("reasoning", block.get("thinking"))
        yield Part("text", block.get("text"))
    for call in objects(data, "message.tool_calls.*.function"):
        yield from tool_call(call.get("name"), call.get("arguments"), object())
    for call in objects(data, "delta.message.tool_calls.function"):
        yield from tool_call(call.get("name"), call.get("arguments"), data.get("index"))


def _event_label(data: Json, _event: str | None) -> str | None:
    if (kind := first(data, "type")) not in _EVENTS:
        return None
    return f"{_TYPES}v2chat_stream_response.{kind.title().replace('-', '')}V2ChatStreamResponse"


def _compose(draft: Draft, _body: JsonObject) -> JsonObject:
    content = [{"type": "thinking", "thinking": draft.reasoning}] if draft.reasoning else []
    if draft.text or not draft.tool_calls:
        content.append({"type": "text", "text": draft.text})
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in draft.tool_calls
    ]
    return {
        "id": draft.id,
        "message": {"role": "assistant", "content": content} | ({"tool_calls": calls} if calls else {}),
        "finish_reason": draft.reason("COMPLETE", "TOOL_CALL", "MAX_TOKENS", "ERROR"),
        "usage": dict.fromkeys(("billed_units", "tokens"), draft.usage("input_tokens", "output_tokens")),
    }


def _assemble(events: list[Event]) -> JsonObject:
    whole: JsonObject = {"message": {}}
    for _, data in events:
        delta = data.get("delta") or {}
        merge(whole, without(data, "type", "index", "delta", "logprobs") | without(delta, "message"))
        for name, value in (delta.get("message") or {}).items():
            if isinstance(value, str) and value:
                merge(whole["message"], {name: value}, ("tool_plan",))
            elif isinstance(value, dict) and data["type"].endswith("-start"):
                whole["message"].setdefault(name, []).append(value)
            elif isinstance(value, dict):
                merge(whole["message"][name][-1], value, ("text", "thinking", "arguments"))
    return whole


def _split(whole: JsonObject, _body: JsonObject) -> list[Event]:
    def chunk(kind: str, index: int, **said: Json) -> JsonObject:
        return {"type": kind, "index": index} | ({"delta": {"message": said}} if said else {})

    message = whole["message"]
    chunks = [{"type": "message-start", "id": whole["id"], "delta": {"message": {"role": message["role"]}}}]
    for word in words(message.get("tool_plan") or ""):
        chunks.append(without(chunk("tool-plan-delta", 0, tool_plan=word), "index"))
    for index, block in enumerate(objects(message, "content.*")):
        chunks.append(chunk("content-start", index, content=block | {block["type"]: ""}))
        chunks += [chunk("content-delta", index, content={block["type"]: each}) for each in words(block[block["type"]])]
        chunks.append(chunk("content-end", index))
    for index, call in enumerate(objects(message, "tool_calls.*")):
        function = call["function"]
        chunks.append(chunk("tool-call-start", index, tool_calls=call | {"function": function | {"arguments": ""}}))
        for word in words(function["arguments"]):
            chunks.append(chunk("tool-call-delta", index, tool_calls={"function": {"arguments": word}}))
        chunks.append(chunk("tool-call-end", index))
    for index, citation in enumerate(objects(message, "citations.*")):
        chunks += [chunk("citation-start", index, citations=citation), chunk("citation-end", index)]
    chunks.append({"type": "message-end", "delta": without(whole, "id", "message")})
    return [(each["type"], each) for each in chunks]


def embed(body: JsonObject, _model: str, vector: Vector) -> JsonObject:
    kinds = body.get("embedding_types")
    if kinds and kinds != ["float"]:
        raise Inexpressible("embeddings can be scripted only as floats")
    vectors = [vector(text, body.get("output_dimension") or 1024) for text in body["texts"]]
    kind = "embeddings_by_type" if kinds else "embeddings_floats"
    embeddings = {"float": vectors} if kinds else vectors
    return {"id": "scripted", "response_type": kind, "texts": body["texts"], "embeddings": embeddings}


def _tokens(name: str) -> tuple[str, ...]:
    return tuple(f"{usage}.{kind}.{name}" for kind in ("tokens", "billed_units") for usage in ("usage", "delta.usage"))


_CHAT = Endpoint(
    "/v2/chat",
    ("model messages",),
    ("finish_reason", "message.role", "delta.message", "delta.finish_reason"),
    label=f"{_TYPES}v2chat_response.V2ChatResponse",
    chunk_label=_event_label,
    parts=_parts,
    forms=AnswerShapes(_assemble, _split, _compose, ends_in_done=True),
    input_tokens=_tokens("input_tokens"),
    output_tokens=_tokens("output_tokens"),
    ids=("id",),
    tool_call_ids=("message.tool_calls.*.id", "delta.message.tool_calls.id"),
    incidental=("usage.cached_tokens", "delta.usage.cached_tokens"),
    request_tool_ids=ToolIds("messages.*", ("tool_calls.*.id",), ("tool_call_id",)),
    spellings=Spellings(
        messages=("messages.*", "messages.*.content.*"),
        texts=("messages.*.content",),
        defaults=empty("tools", "documents", "stop_sequences"),
    ),
)
_EMBED = Endpoint(
    "/v1/embed",
    ("model texts", "model input_type"),
    ("embeddings",),
    input_tokens=("meta.billed_units.input_tokens",),
    server_ids=("id",),
    embed=embed,
)
_EMBED_2 = replace(
    _EMBED, path="/v2/embed", embed=lambda body, *rest: embed({"embedding_types": ["float"]} | body, *rest)
)

PROVIDER = Provider(
    (_CHAT, _EMBED, _EMBED_2),
    hosts=dict.fromkeys(("cohere.com", "cohere.ai"), "CO_API_KEY"),
    errors=ErrorShape(lambda _, message: {"message": message}),
    failures=Failures(places=("delta.error",)),
    keys=Keys(variables={"CO_API_KEY": ("COHERE_API_KEY",)}),
    headers=HeaderRules(incidental=("x-fern-.*",)),
    display=Display(
        attachments=("message.citations", "delta.message.citations"),
        finish_reasons=("finish_reason", "delta.finish_reason"),
        bookkeeping=(r"delta\.usage|.*\.tool_calls\.type|.*\.citations\.(start|end|text)",),
    ),
)
