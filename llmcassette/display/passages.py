"""What is said in a request, role by role, whatever the provider's shape of a message."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import json_paths, json_text
from ..messages.recording import Request
from ..providers import DISPLAY
from . import binary

_LONGEST_DATA = 2000
_CALLS, _RESULTS = DISPLAY.tool_call_fields, DISPLAY.tool_result_fields
ROLES = dict.fromkeys(DISPLAY.system_fields, "system") | dict.fromkeys(DISPLAY.prompt_fields, "user")  # by field


class Passage(NamedTuple):
    """What one role says at a stretch."""

    role: str
    text: str


def of_request(request: Request) -> list[Passage]:
    """Empty unless it is to an LLM API."""
    body = request.body if request.address.endpoint else None
    fields = body if isinstance(body, dict) else {}
    return [passage for name, role in ROLES.items() for passage in of_messages(fields.get(name), role)]


def data_text(value: Any) -> str:
    """Cut short, for what is no prose."""
    text = binary.described(value) if isinstance(value, bytes) else _text_of(binary.without_base64(value))
    return text if len(text) <= _LONGEST_DATA else f"{text[:_LONGEST_DATA]}… <{len(text):,} characters>"


def _text_of(value: Any) -> str:
    return value if isinstance(value, str) else json_text.dumps(value, sort_keys=True).decode()


def of_messages(node: Any, role: str) -> Iterator[Passage]:
    """Reads the message shapes of all providers, which differ mostly in their names."""
    if isinstance(node, list) and not any(isinstance(item, int | float) for item in node[:1]):
        for item in node:
            yield from of_messages(item, role)
    elif isinstance(node, dict):
        yield from _message_passages(node, role)
    elif node not in (None, ""):
        yield Passage(role, node if isinstance(node, str) else data_text(node))


def _message_passages(node: dict[str, Any], role: str) -> Iterator[Passage]:
    role = str(node.get("role") or role)
    role = {"model": "assistant", "tool": "tool result"}.get(role, role)
    kind = str(node.get("type", ""))
    call = node if kind.endswith(("tool_use", "_call")) else json_paths.first(node, *_CALLS)
    result = node if kind.endswith(("tool_result", "_call_output")) else json_paths.first(node, *_RESULTS)
    if isinstance(call, dict):
        arguments = json_paths.first(call, "arguments", "input", "args")
        yield Passage("tool call", f"{call.get('name', kind)}({'' if arguments is None else _text_of(arguments)})")
    elif isinstance(result, dict):
        content = json_paths.first(result, "content", "output") or data_text(result.get("response", ""))
        yield from of_messages(content, "tool result")
    elif {"content", "parts", "text", "tool_calls"} & node.keys():
        yield from of_messages([json_paths.first(node, "content", "parts", "text"), node.get("tool_calls")], role)
    elif kind in ("thinking", "reasoning"):
        yield from of_messages(json_paths.first(node, "thinking", "summary"), "reasoning")
    else:
        yield Passage(role, data_text(node["json"]) if "json" in node else f"<{kind or ', '.join(node)}>")
