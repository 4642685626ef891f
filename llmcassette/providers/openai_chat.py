"""OpenAI's chat completions and completions, as whole answers and as streams."""

from ..json_paths import first, objects
from ..json_text import Json, JsonObject
from .forms import AnswerShapes, Draft, Event, merge, without, words

_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")
_JOINED = (
    *(*_TEXTS, "text", "arguments", "input", "transcript", "data", "summary", "annotations", "images", "token_ids"),
    *("tokens", "token_logprobs", "top_logprobs", "text_offset", "thinking_blocks", "executed_tools"),
)
_PADDING = ("obfuscation", "p")


def _whole(draft: Draft, body: JsonObject, kind: str, prefix: str, said: JsonObject) -> JsonObject:
    choice = said | {"logprobs": None, "finish_reason": draft.reason("stop", "tool_calls", "length", "content_filter")}
    return {
        "id": f"{prefix}-{draft.id}",
        "object": kind,
        "created": 1,
        "model": draft.model,
        "choices": [{"index": index, **choice} for index in range(body.get("n") or 1)],
        "usage": draft.usage("prompt_tokens", "completion_tokens", "total_tokens"),
    }


def _compose_chat(draft: Draft, body: JsonObject) -> JsonObject:
    message: JsonObject = {"role": "assistant", "content": draft.text or (None if draft.tool_calls else "")}
    if draft.reasoning:
        message["reasoning_content"] = draft.reasoning
    if draft.tool_calls:
        message["tool_calls"] = [
            {"id": f"call_{call.id}", "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in draft.tool_calls
        ]
    return _whole(draft, body, "chat.completion", "chatcmpl", {"message": message})


def _compose_text(draft: Draft, body: JsonObject) -> JsonObject:
    draft.require_no_tools()
    return _whole(draft, body, "text_completion", "cmpl", {"text": draft.text})


def _assemble(events: list[Event]) -> JsonObject:
    whole: JsonObject = {}
    choices: dict[int, JsonObject] = {}
    for _, chunk in events:
        merge(whole, without(chunk, "choices", "usage", *_PADDING))
        if usage := first(chunk, "usage", "x_groq.usage"):
            whole["usage"] = usage
        for part in objects(chunk, "choices.*"):
            index = part.get("index") or 0
            choice = choices.setdefault(index, {"index": index, "finish_reason": None})
            merge(choice, without(part, "delta", "message", *_PADDING), _JOINED)
            if isinstance(part.get("delta"), dict):
                _add_delta(choice.setdefault("message", {"role": "assistant", "content": None}), part["delta"])
    for call in (call for choice in choices.values() for call in objects(choice, "message.tool_calls.*")):
        call.pop("index", None)
        call["type"] = call.get("type") or "function"
    return whole | {"choices": [choices[index] for index in sorted(choices)]}


def _add_delta(message: JsonObject, delta: JsonObject) -> None:
    indexed = ("tool_calls", "reasoning_details")
    if isinstance(message["content"], list) or isinstance(delta.get("content"), list):  # Mistral mixes the two
        message["content"], delta["content"] = _as_parts(message["content"]), _as_parts(delta.get("content"))
    merge(message, without(delta, *indexed), _JOINED)
    for name in indexed:
        for item in objects(delta, f"{name}.*"):
            items = message.setdefault(name, [])
            if begun := next((each for each in reversed(items) if _continues(each, item)), None):
                merge(begun, item, _JOINED)
            else:
                items.append(item)


def _as_parts(content: Json) -> list[Json]:
    return content if isinstance(content, list) else [{"type": "text", "text": content}] if content else []


def _continues(begun: JsonObject, item: JsonObject) -> bool:
    """Some servers give all calls one index, or none, and some give each piece of a call an id of its own."""
    is_new = first(item, "function.name") and item.get("id") and begun.get("id") not in (None, "", item["id"])
    is_other_kind = item.get("type") and begun.get("type") and item["type"] != begun["type"]
    return begun.get("index") == item.get("index") and not is_new and not is_other_kind


def _deltas(message: JsonObject) -> list[JsonObject]:
    texts = [name for name in reversed(_TEXTS) if isinstance(message.get(name), str)]
    deltas = [without(message, "tool_calls") | dict.fromkeys(texts, "")]
    deltas += [{name: word} for name in texts for word in words(message[name])]
    for index, call in enumerate(objects(message, "tool_calls.*")):
        arguments = first(call, "function.arguments")
        if not isinstance(arguments, str):
            deltas.append({"tool_calls": [call | {"index": index}]})
            continue
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": word}}]} for word in words(arguments)]
    return deltas


def _split(whole: JsonObject, body: JsonObject) -> list[Event]:
    head, parts = without(whole, "choices", "usage"), []
    for choice in whole["choices"]:
        if "text" in choice and "message" not in choice:
            parts.append(choice)  # in one chunk, since the SDK's type wants a finish reason in each
            continue
        head["object"], begun = "chat.completion.chunk", {"index": choice.get("index", 0), "finish_reason": None}
        parts += [begun | {"delta": delta} for delta in _deltas(choice["message"])]
        parts.append(without(choice, "message") | {"delta": {}})
    chunks = [head | {"choices": [part]} for part in parts]
    if whole.get("usage") and _asks_for_usage(body):
        chunks.append(head | {"choices": [], "usage": whole["usage"]})
    return [(None, chunk) for chunk in chunks]


def _asks_for_usage(body: JsonObject) -> bool:
    return bool(first(body, "stream_options.include_usage"))


def _is_unasked(chunk: Json, body: JsonObject) -> bool:
    return bool(first(chunk, "usage")) and not first(chunk, "choices") and not _asks_for_usage(body)


def _assemble_chat(events: list[Event]) -> JsonObject:
    return _assemble(events) | {"object": "chat.completion"}


CHAT = AnswerShapes(_assemble_chat, _split, _compose_chat, ends_in_done=True, is_unasked=_is_unasked)
COMPLETIONS = AnswerShapes(_assemble, _split, _compose_text, ends_in_done=True, is_unasked=_is_unasked)
