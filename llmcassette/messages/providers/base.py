"""What a provider's file declares. Paths are those of `fields`, within one response body or chunk."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .. import json_paths, json_text

Label = str | Callable[[Any, str | None], str | None] | None


class Part(NamedTuple):
    """A piece of an answer. Pieces of one kind, choice and slot are joined."""

    kind: Literal["text", "reasoning", "tool_name", "tool_arguments"]
    text: Any
    slot: Any = 0
    choice: Any = 0


def tool_call(name: Any, arguments: Any, slot: Any, choice: Any = 0) -> tuple[Part, Part]:
    if arguments is not None and not isinstance(arguments, str):
        arguments = json_text.dumps(arguments).decode()
    return Part("tool_name", name, slot, choice), Part("tool_arguments", arguments, slot, choice)


def text_at(*paths: str) -> Callable[[Any], Iterable[Part]]:
    return lambda data: [Part("text", text) for text in json_paths.strings(data, *paths)]


@dataclass(frozen=True)
class ToolIds:
    """Where a request names tool calls and their results: `items` is a path, the rest are paths within an item."""

    items: str
    calls: tuple[str, ...]
    results: tuple[str, ...]
    # The server may hold the call, so a result without one keeps its id. Items whose `type` ends in "_call" are calls.
    stateful: bool = False


@dataclass(frozen=True, eq=False)
class Endpoint:
    path: str  # a regular expression for the end of the URL's path
    provider: str
    label: Label = None  # `__type__` of a whole body; a function gets the data and the event name
    chunk_label: Label = None
    parts: Callable[[Any], Iterable[Part]] = lambda _: ()
    input_tokens: tuple[str, ...] = ()
    output_tokens: tuple[str, ...] = ()

    # Volatile fields that `normalize` rewrites.
    ids: tuple[str, ...] = ()
    tool_call_ids: tuple[str, ...] = ()
    constants: dict[str, Any] = field(default_factory=dict)
    # Fields that stay real, and do not make a re-recorded answer a new one.
    server_ids: tuple[str, ...] = ()  # later requests may quote these
    incidental: tuple[str, ...] = ()

    request_tool_ids: ToolIds | None = None
    # A top-level request field with this value says nothing.
    request_defaults: dict[str, Any] = field(default_factory=lambda: {"stream": False})
    request_secrets: tuple[str, ...] = ()
