"""How a provider's file says that its API writes an answer: from a script, whole, and as a stream."""

import re
from collections.abc import Callable, Container
from typing import Literal

from msgspec import Struct

from .. import json_text
from ..json_text import Json, JsonObject

Event = tuple[str | None, Json]  # its name, where the framing has names, and its JSON
FinishReason = Literal["stop", "length", "content_filter"]
Vector = Callable[[Json, int], list[float]]  # the embedding of an input, with that many dimensions


class Inexpressible(Exception):
    """The answer cannot be given in this API or form. The message says why."""


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str

    @property
    def value(self) -> Json:
        """For an API that has arguments as an object. What is none stays the string that it is."""
        text = self.arguments.encode("utf-8", "backslashreplace")
        return (
            json_text.loads(text) if text.lstrip().startswith(b"{") and json_text.is_document(text) else self.arguments
        )


class Draft(Struct, frozen=True):
    """A scripted answer, before it is put in an API's terms."""

    id: str
    model: str
    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    finish: FinishReason
    input_tokens: int
    output_tokens: int

    def reason(self, stop: str, tool_use: str, length: str, content_filter: str) -> str:
        usual = tool_use if self.tool_calls else stop
        return {"stop": usual, "length": length, "content_filter": content_filter}[self.finish]

    def usage(self, *names: str) -> JsonObject:
        """Under an API's names for the input, the output and, if it has one, their sum."""
        counts = self.input_tokens, self.output_tokens, self.input_tokens + self.output_tokens
        return dict(zip(names, counts, strict=False))

    def require_no_tools(self) -> None:
        if self.tool_calls:
            raise Inexpressible("this API has no tool calls")


class AnswerShapes(Struct, frozen=True):
    assemble: Callable[[list[Event]], JsonObject]
    split: Callable[[JsonObject, JsonObject], list[Event]]  # from a whole answer and the request's body
    compose: Callable[[Draft, JsonObject], JsonObject] | None = None  # a whole answer; likewise with the request's body
    framing: Literal["sse", "ndjson", "eventstream"] = "sse"
    ends_in_done: bool = False  # `data: [DONE]`
    has_envelope: bool = False  # as in `Payload`
    # If the path asks for a stream, and not the body: how it then ends, and how it ends otherwise.
    paths: tuple[str, str] | None = None
    # The query parameter without which a stream comes as one JSON array.
    framing_parameter: tuple[str, str] | None = None
    # Whether a chunk is one that only other requests ask for. It gets the chunk and the request's body.
    is_unasked: Callable[[Json, JsonObject], bool] = lambda _chunk, _body: False


def words(text: str) -> list[str]:
    """The pieces in which a text is streamed."""
    return re.findall(r"\s*\S{1,16}|\s+", text)


def argument_pieces(arguments: Json) -> list[str]:
    return words(arguments if isinstance(arguments, str) else json_text.dumps(arguments).decode())


def parsed_arguments(text: str) -> Json:
    try:
        return json_text.loads(text.encode("utf-8", "backslashreplace")) if text else {}
    except ValueError:
        raise Inexpressible("the streamed arguments of a tool call are not whole JSON") from None


def without(data: JsonObject, *names: str) -> JsonObject:
    return {name: value for name, value in data.items() if name not in names}


def merge(whole: JsonObject, chunk: JsonObject, joined: Container[str] = ()) -> JsonObject:
    """Adds a chunk to `whole`. Strings and lists with these names grow; elsewhere the last true value stays."""
    for name, value in chunk.items():
        old = whole.get(name)
        if isinstance(old, dict) and isinstance(value, dict):
            merge(old, value, joined)
        elif name in joined and isinstance(value, str | list) and type(old) is type(value):
            whole[name] += value
        elif value or old is None:
            whole[name] = value
    return whole
