"""OpenAI's Responses API, as whole answers and as streams."""

from collections.abc import Iterator

from ..json_paths import objects
from ..json_text import JsonObject
from .forms import AnswerShapes, Draft, Event, Inexpressible, words

_ENDS = ("completed", "incomplete", "failed")
# Of each kind of part: the name of its events, and the field that they fill.
_PARTS = {
    "output_text": ("output_text", "text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("reasoning_text", "text"),
    "summary_text": ("reasoning_summary_text", "text"),
}
_CALLS = {"function_call": "arguments", "custom_tool_call": "input"}
_Step = tuple[str, JsonObject]  # an event's type, after "response.", and its fields


def _compose(draft: Draft, body: JsonObject) -> JsonObject:
    status = "completed" if draft.finish == "stop" else "incomplete"
    output: list[JsonObject] = []
    if draft.reasoning:
        summary = [{"type": "summary_text", "text": draft.reasoning}]
        output.append({"id": f"rs_{draft.id}", "type": "reasoning", "summary": summary})
    if draft.text or not draft.tool_calls:
        content = [{"type": "output_text", "text": draft.text, "annotations": [], "logprobs": []}]
        output.append(
            {"id": f"msg_{draft.id}", "type": "message", "role": "assistant", "status": status, "content": content}
        )
    for call in draft.tool_calls:
        ids = {"id": f"fc_{call.id}", "call_id": f"call_{call.id}"}
        output.append(ids | {"type": "function_call", "status": status, "name": call.name, "arguments": call.arguments})
    reason = draft.reason("", "", "max_output_tokens", "content_filter")
    details = {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": len(words(draft.reasoning))},
    }
    return {
        "id": f"resp_{draft.id}",
        "object": "response",
        "created_at": 1,
        "model": draft.model,
        "status": status,
        "error": None,
        "incomplete_details": {"reason": reason} if reason else None,
        "output": output,
        "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
        "previous_response_id": body.get("previous_response_id"),
        "tool_choice": body.get("tool_choice") or "auto",
        "tools": [],
        "usage": draft.usage("input_tokens", "output_tokens", "total_tokens") | details,
    }


def _assemble(events: list[Event]) -> JsonObject:
    ends = [data["response"] for _, data in events if data.get("type") in [f"response.{end}" for end in _ENDS]]
    if not ends:
        raise Inexpressible("the stream ends before its response does")
    items = [data["item"] for _, data in events if data.get("type") == "response.output_item.done"]
    return {**ends[-1], "output": ends[-1].get("output") or items}


def _split(whole: JsonObject, _body: JsonObject) -> list[Event]:
    if (status := whole.get("status") or "completed") not in _ENDS:
        raise Inexpressible(f"the response is still {status}")
    begun: JsonObject = {
        "response": whole | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    }
    steps: list[_Step] = [("created", begun), ("in_progress", begun)]
    for index, item in enumerate(whole["output"]):
        steps += [(kind, {"output_index": index, **fields}) for kind, fields in _item_steps(item)]
    steps.append((status, {"response": whole}))
    return [
        (f"response.{kind}", {"type": f"response.{kind}", "sequence_number": number, **fields})
        for number, (kind, fields) in enumerate(steps)
    ]


def _item_steps(item: JsonObject) -> Iterator[_Step]:
    kind, place = item["type"], {"item_id": item.get("id")}
    lists = [name for name in ("summary", "content") if kind in ("message", "reasoning") and item.get(name)]
    empty: JsonObject = {name: [] for name in lists} | ({"status": "in_progress"} if item.get("status") else {})
    field = _CALLS.get(kind)
    yield "output_item.added", {"item": item | empty | ({field: ""} if field else {})}
    if field:
        yield from ((f"{kind}_{field}.delta", place | {"delta": word}) for word in words(item[field]))
        yield f"{kind}_{field}.done", place | {"name": item["name"], field: item[field]}
    for name in lists:
        event = "content_part" if name == "content" else "reasoning_summary_part"
        for index, part in enumerate(item[name]):
            yield from _part_steps(event, part, place | {f"{name}_index": index})
    yield "output_item.done", {"item": item}


def _part_steps(event: str, part: JsonObject, place: JsonObject) -> Iterator[_Step]:
    name, field = _PARTS[part["type"]]
    no_logprobs: JsonObject = {"logprobs": []} if name == "output_text" else {}
    annotations = objects(part, "annotations.*")
    yield f"{event}.added", place | {"part": part | {field: ""} | ({"annotations": []} if annotations else {})}
    yield from ((f"{name}.delta", place | no_logprobs | {"delta": word}) for word in words(part[field]))
    for index, annotation in enumerate(annotations):
        yield f"{name}.annotation.added", place | {"annotation_index": index, "annotation": annotation}
    yield f"{name}.done", place | no_logprobs | {field: part[field]}
    yield f"{event}.done", place | {"part": part}


RESPONSES = AnswerShapes(_assemble, _split, _compose)
