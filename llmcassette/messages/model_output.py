"""What a model said, assembled from the JSON of a response's body or chunks."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from . import json_paths
from .providers.base import Endpoint


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens)


@dataclass(frozen=True)
class Choice:
    text: str = ""
    reasoning: str = ""
    tool_calls: list[str] = field(default_factory=list)  # each as `name(arguments)`


def choices(endpoint: Endpoint, documents: Iterable[Any]) -> list[Choice]:
    # A slot may be any JSON that a server sent, so it is keyed by its repr. `slots` keeps each one alive,
    # since the repr of an `object()` is unique only while that object lives.
    pieces: dict[str, dict[tuple[str, str], list[str]]] = {}
    slots = []
    for document in documents:
        for part in endpoint.parts(document):
            if part.text and isinstance(part.text, str):
                slots.append(part.slot)
                pieces.setdefault(repr(part.choice), {}).setdefault((part.kind, repr(part.slot)), []).append(part.text)
    return [_choice(pieces[index]) for index in sorted(pieces, key=lambda index: (len(index), index))]


def _choice(pieces: dict[tuple[str, str], list[str]]) -> Choice:
    def joined(kind: str, slot: str = "0") -> str:
        return "".join(pieces.get((kind, slot), ()))

    calls = [f"{each[0]}({joined('tool_arguments', at)})" for (kind, at), each in pieces.items() if kind == "tool_name"]
    return Choice(joined("text"), joined("reasoning"), calls)


def preview(endpoint: Endpoint, documents: Iterable[Any]) -> str:
    texts = ("\n".join(filter(None, [choice.text, *choice.tool_calls])) for choice in choices(endpoint, documents))
    return "\n\n".join(texts)


def usage(endpoint: Endpoint, documents: Iterable[Any]) -> Usage:
    """Streams report running totals, so the last count is the whole."""
    input_tokens = output_tokens = 0
    for document in documents:
        input_tokens = _count(document, endpoint.input_tokens) or input_tokens
        output_tokens = _count(document, endpoint.output_tokens) or output_tokens
    return Usage(input_tokens, output_tokens)


def _count(document: Any, paths: tuple[str, ...]) -> int:
    """The first count found, plus those whose path starts with `+`."""
    total = 0
    for path in paths:
        if not total or path[0] == "+":
            counts = json_paths.values(document, path.lstrip("+"))
            total += sum(int(count) for count in counts if type(count) in (int, float))
    return total
