"""What a model said, assembled from the JSON of a response's body or chunks."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec import Struct

from .. import json_paths
from ..json_text import Json
from ..providers.base import Endpoint, Socket


@dataclass(frozen=True)
class Usage:
    """Counts of tokens, as the provider reported them. `+` adds two."""

    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens)


class Choice(Struct, frozen=True):
    text: str = ""
    reasoning: str = ""
    tool_calls: list[str] = []  # each as `name(arguments)`


def turns(socket: Socket, documents: Iterable[Json]) -> list[list[Json]]:
    found: list[list[Json]] = [[]]
    for document in documents:
        found[-1].append(document)
        if socket.ends_turn(document):
            found.append([])
    return found


def choices(endpoint: Endpoint, documents: Iterable[Json]) -> list[Choice]:
    """A WebSocket has one, with a line for each of its answers."""
    if endpoint.socket is None:
        return _choices(endpoint, documents)
    said = [choice for turn in turns(endpoint.socket, documents) for choice in _choices(endpoint, turn)]
    text = "\n".join(each.text for each in said if each.text)
    reasoning = "\n".join(each.reasoning for each in said if each.reasoning)
    return [Choice(text, reasoning, [call for each in said for call in each.tool_calls])] if said else []


def _choices(endpoint: Endpoint, documents: Iterable[Json]) -> list[Choice]:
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


def preview(endpoint: Endpoint, documents: Iterable[Json]) -> str:
    texts = ("\n".join(filter(None, [choice.text, *choice.tool_calls])) for choice in choices(endpoint, documents))
    return "\n\n".join(texts)


def usage(endpoint: Endpoint, documents: Iterable[Json]) -> Usage:
    """Streams report running totals, so of each kind of token the last count is the whole."""
    chunks = [chunk for each in documents for chunk in (each if isinstance(each, list) else [each])][::-1]
    aside = next(filter(None, map(endpoint.side_usage, chunks)), [])
    groups = [chunks, *([each] for each in aside)]
    counts = (Usage(_total(group, endpoint.input_tokens), _total(group, endpoint.output_tokens)) for group in groups)
    return sum(counts, Usage())


def _total(chunks: list[Json], paths: tuple[str, ...]) -> int:
    terms = [[path for path in paths if path[0] != "+"], *(path[1:].split("|") for path in paths if path[0] == "+")]
    total = 0
    for term in terms:
        counts = (count for chunk in chunks for path in term for count in json_paths.values(chunk, path))
        total += next((int(count) for count in counts if type(count) in (int, float) and count), 0)
    return total
