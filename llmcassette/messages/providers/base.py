"""What a provider's file declares. Paths are those of `json_paths`, within one response body or chunk."""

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

    manages_state: bool = False  # it asks no model, but changes what the server keeps
    request_tool_ids: ToolIds | None = None
    # A top-level request field with this value says nothing.
    request_defaults: dict[str, Any] = field(default_factory=lambda: {"stream": False})


@dataclass(frozen=True, eq=False)
class Provider:
    endpoints: tuple[Endpoint, ...]
    error_body: Callable[[int, str], Any]  # the JSON of a refusal with this status and message
    error_headers: dict[str, str] = field(default_factory=dict)
    hosts: dict[str, str] = field(default_factory=dict)  # each domain, with `*`, and the key variable it adds, if any
    model_in_path: tuple[str, ...] = ()  # regular expressions whose group is the model's name

    # The variables that its SDK needs, each with those that may stand in for it.
    key_variables: dict[str, tuple[str, ...]] = field(default_factory=dict)
    key_variables_by_path: dict[str, dict[str, tuple[str, ...]]] = field(default_factory=dict)  # in their place
    # Other credentials, which a placeholder would hide: variables, and files with the variable that moves each.
    profile_variables: tuple[str, ...] = ()
    profile_files: dict[str, str] = field(default_factory=dict)
    keys_on_import: bool = False  # whether test modules see placeholders too, which could change a `skipif`

    # Regular expressions that start with a literal character. A group that looks behind it is part of the key.
    key_shapes: tuple[str, ...] = ()
    logprobs: tuple[str, ...] = ()  # where an answer spells its text again
    indexes: tuple[str, ...] = ()  # fields that say which choice or block a chunk continues
    response_headers: tuple[str, ...] = ()  # regular expressions for those that its SDK acts on

    # For transcripts and diffs.
    system_fields: tuple[str, ...] = ()
    prompt_fields: tuple[str, ...] = ()
    tool_names: tuple[str, ...] = ()
    tool_call_fields: tuple[str, ...] = ()  # within a message or a part of one
    tool_result_fields: tuple[str, ...] = ()
    attachments: tuple[str, ...] = ()
    finish_reasons: tuple[str, ...] = ()
    refusals: tuple[str, ...] = ()
    # What says nothing of an answer, or only follows from its wording: regular expressions for whole paths, written
    # without their positions in lists. One that ends in `type=name` is for a kind of block that `parts` reads.
    bookkeeping: tuple[str, ...] = ()
