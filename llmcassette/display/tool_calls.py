"""The calls of tools and MCP servers, as a transcript tells them."""

from collections.abc import Iterator

from .. import json_paths, json_text
from ..json_text import Json, JsonObject
from ..messages import mcp
from ..messages.recording import Recording, Request
from .passages import Passage, data_text, of_messages

_ROLES_OF_EVENTS = {
    "returned": "tool result",
    "yielded": "tool result",
    "raised": "error",
    "sent": "sent",
    "thrown": "sent",
}


def is_tool_or_mcp(request: Request) -> bool:
    return request.address.protocol in ("tool", "mcp")


def title(request: Request) -> str:
    """Such as `tool book`, `MCP shop: stock` or `MCP shop: resources/read`."""
    if request.address.protocol == "tool":
        return f"tool {request.endpoint}"
    return f"MCP {request.address.server}: {_name_in(request)}"


def bare_name(request: Request) -> str:
    """As a model is likely to know it."""
    return request.endpoint.rpartition(".")[2] if request.address.protocol == "tool" else _name_in(request)


def asked(request: Request) -> list[Passage]:
    if request.address.protocol == "tool":
        return [Passage("tool call", f"{request.endpoint}({_members(request.body or {})})")]
    if mcp.method_of(request) == "tools/call":
        arguments = json_paths.first(request.body, "arguments")
        return [Passage("tool call", f"{_name_in(request)}({_members(arguments or {})})")]
    return [Passage("request", data_text(request.body))] if request.body else []


def answered(recording: Recording) -> Iterator[Passage]:
    events = [each.data for each in recording.response.payloads if each.json]
    for event in (each for each in events if isinstance(each, dict)):
        if recording.request.address.protocol == "tool":
            yield from _of_tool(event, is_generator=recording.response.is_streaming)
        else:
            yield from _of_mcp(event)


def _name_in(request: Request) -> str:
    method = mcp.method_of(request)
    return str(json_paths.first(request.body, "name")) if method == "tools/call" else method


def _of_tool(event: JsonObject, *, is_generator: bool) -> Iterator[Passage]:
    for kind, value in event.items():
        if not (is_generator and (kind, value) == ("returned", None)):
            text = value if isinstance(value, str) else data_text(_as_python(value))
            yield Passage(_ROLES_OF_EVENTS.get(kind, kind), text)


def _of_mcp(message: JsonObject) -> Iterator[Passage]:
    params, result = mcp.params_of(message), message.get("result")
    if "method" in message:
        said = json_paths.first(params, "message", "data") or params
        role = "server asks" if "id" in message else str(message["method"]).rpartition("/")[2]
        yield Passage(role, f"{message['method']} {data_text(said)}" if "id" in message else data_text(said))
    elif "id" in message:
        yield Passage("reply", data_text(result or message.get("error")))
    elif "error" in message:
        yield Passage("error", data_text(json_paths.first(message, "error.message", "error")))
    elif content := json_paths.first(result, "content", "contents", "messages"):
        yield from of_messages(content, "error" if json_paths.first(result, "isError") else "tool result")
    elif result is not None:
        yield Passage("tool result", data_text(json_paths.first(result, "structuredContent") or result))


def _members(value: Json) -> str:
    if not isinstance(value, dict):
        return _as_python(value)
    return ", ".join(f"{name}={_as_python(item)}" for name, item in value.items() if not name.startswith("$"))


def _as_python(value: Json) -> str:
    """`Ticket(id=7)` for `{"$type": "shop:Ticket", "id": 7}`."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_python, value))}]"
    if not isinstance(value, dict):
        return json_text.dumps(data_text(value) if isinstance(value, str) else value).decode()
    if "$type" not in value:
        return "{" + ", ".join(f"{_as_python(key)}: {_as_python(item)}" for key, item in value.items()) + "}"
    name = str(value["$type"]).rpartition(":")[2]
    if value.keys() == {"$type", "value"}:
        return f"{name}({_as_python(value['value'])})"
    if value.keys() == {"$type", "args"}:
        return f"{name}({_as_python(value['args'])[1:-1]})"
    return f"{name}({_members(value)})"
