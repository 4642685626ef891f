"""Google's Interactions API, as whole answers and as streams. Its first version has outputs where it now has steps."""

from ..json_paths import first, objects
from ..json_text import JsonObject
from .forms import AnswerShapes, Draft, Event, Inexpressible, argument_pieces, merge, parsed_arguments, without, words


def _compose(draft: Draft, _body: JsonObject) -> JsonObject:
    steps: list[JsonObject] = []
    if draft.reasoning:
        steps.append({"type": "thought", "summary": [{"type": "text", "text": draft.reasoning}], "signature": draft.id})
    if draft.text or not draft.tool_calls:
        steps.append({"type": "model_output", "content": [{"type": "text", "text": draft.text}]})
    for call in draft.tool_calls:
        steps.append({"type": "function_call", "id": call.id, "name": call.name, "arguments": call.value})
    return {
        "id": draft.id,
        "object": "interaction",
        "model": draft.model,
        "status": draft.reason("completed", "requires_action", "incomplete", "failed"),
        "steps": steps,
        "usage": draft.usage("total_input_tokens", "total_output_tokens", "total_tokens"),
    }


def _assemble(events: list[Event]) -> JsonObject:
    whole: JsonObject = {}
    items: dict[int, JsonObject] = {}
    arguments: dict[int, str] = {}
    name = "steps"
    for _, data in events:
        whole |= data.get("interaction") or {}
        if data["event_type"] in ("step.start", "content.start"):
            items[data["index"]], name = first(data, "step", "content"), "steps" if "step" in data else "outputs"
        elif first(data, "delta.type") == "arguments_delta":
            arguments[data["index"]] = arguments.get(data["index"], "") + (data["delta"].get("arguments") or "")
        elif "delta" in data:
            _add_delta(items[data["index"]], data["delta"])
    if whole["status"] == "in_progress":
        raise Inexpressible("the stream ends before its interaction does")
    for index, text in arguments.items():
        items[index]["arguments"] = parsed_arguments(text)
    return whole | {name: whole.get(name) or [*items.values()]}


def _add_delta(item: JsonObject, delta: JsonObject) -> None:
    if delta["type"] == "thought_summary":
        parts, delta = item.setdefault("summary", []), delta["content"]
    elif item["type"] == "model_output":
        parts = item.setdefault("content", [])
    else:
        merge(item, without(delta, "type"), ("text", "annotations"))
        return
    if delta["type"].startswith("text") and parts and parts[-1]["type"] == "text":
        merge(parts[-1], without(delta, "type"), ("text", "annotations"))
    else:
        parts.append(delta)


def _split(whole: JsonObject, _body: JsonObject) -> list[Event]:
    if whole["status"] == "in_progress":
        raise Inexpressible("the interaction is still in progress")
    kind, start, end = ("content", "start", "complete") if "outputs" in whole else ("step", "created", "completed")
    head = without(whole, "steps", "outputs")
    events = [(f"interaction.{start}", {"interaction": without(head, "usage") | {"status": "in_progress"}})]
    for index, item in enumerate(first(whole, "steps", "outputs") or ()):
        place: JsonObject = {"index": index}
        begun, deltas = _in_pieces(item) if kind == "step" or item["type"] in ("text", "thought") else _at_once(item)
        events.append((f"{kind}.start", place | {kind: begun}))
        events += [(f"{kind}.delta", place | {"delta": delta}) for delta in deltas]
        events.append((f"{kind}.stop", place))
    events.append((f"interaction.{end}", {"interaction": head}))
    return [(name, data | {"event_type": name}) for name, data in events]


def _at_once(item: JsonObject) -> tuple[JsonObject, list[JsonObject]]:
    return {"type": item["type"]}, [item]


def _in_pieces(item: JsonObject) -> tuple[JsonObject, list[JsonObject]]:
    """What an item starts as, and the deltas that fill it."""
    deltas: list[JsonObject]
    if item["type"] == "function_call":
        deltas = [{"type": "arguments_delta", "arguments": piece} for piece in argument_pieces(item["arguments"])]
        return item | {"arguments": {}}, deltas
    if item["type"] == "thought":
        deltas = [{"type": "thought_summary", "content": part} for part in objects(item, "summary.*")]
        deltas += [{"type": "thought_signature", "signature": item["signature"]}] if item.get("signature") else []
        return without(item, "summary", "signature"), deltas
    if item["type"] not in ("model_output", "text"):
        return item, []
    deltas = []
    for part in objects(item, "content.*") if item["type"] == "model_output" else [item]:
        deltas += [{"type": "text", "text": word} for word in words(part["text"])] if "text" in part else [part]
        if part.get("annotations"):
            deltas.append({"type": "text_annotation_delta", "annotations": part["annotations"]})
    return without(item, "content", "text", "annotations"), deltas


INTERACTIONS = AnswerShapes(_assemble, _split, _compose, ends_in_done=True)
