"""All that counts of an answer, past volatile fields, token counts and chunk boundaries."""

import base64
import json
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from .. import json_paths, json_text
from ..messages.model_output import Choice
from ..messages.recording import Payload, Recording
from ..providers import DISPLAY
from ..providers.base import Endpoint, no_parts
from . import binary, transcript

# Under these names, a stream may say again in whole what it has said in pieces.
_REPEATED = ("text", "delta", "arguments", "input", "name", "transcript", "refusal", "message", "error")


class AnswerView(NamedTuple):
    status: int
    errors: list[str]
    ending: list[str]  # each choice's finish reason
    refused: bool
    choices: list[Choice]
    vectors: list[list[float]]
    rest: Any  # whatever is not understood, and is not known to be bookkeeping


def answer_view(recording: Recording) -> AnswerView:
    response, endpoint = recording.response, recording.request.address.endpoint
    errors = list(transcript.errors(recording))
    payloads = [payload for payload in response.payloads if payload.direction != "send"]
    media_type = "".join(response.headers.get("content-type", ()))
    contents = [_content(payload, media_type) for payload in payloads if payload.text != "[DONE]" or not endpoint]
    vectors: list[list[float]] = []
    if endpoint:
        for content in contents:
            _drop_volatile_fields(content, endpoint)
        choices = recording.choices
        if not choices:
            contents = _without_vectors(contents, vectors)
        if endpoint.parts is not no_parts:  # the model writes text here
            # A stream may also come as one JSON array.
            chunks = [each for content in contents for each in (content if isinstance(content, list) else [content])]
            refused = any(any(json_paths.strings(chunk, *DISPLAY.refusals)) for chunk in chunks)
            ending = _take_endings(chunks)
            said = [*errors, *(text for each in choices for text in (each.text, each.reasoning, *each.tool_calls))]
            rest = _unread(chunks, endpoint, "\n".join(said))
            choices = [Choice(each.text, each.reasoning, [*map(tidy_call, each.tool_calls)]) for each in choices]
            return AnswerView(response.status, errors, ending, refused, choices, vectors, rest)
    body = contents if response.is_streaming or response.is_listing else next(iter(contents), None)
    return AnswerView(response.status, errors, ending=[], refused=False, choices=[], vectors=vectors, rest=body)


def parsed(text: str) -> Any:
    """The object or array that `text` spells, or None."""
    data = text.encode("utf-8", "backslashreplace")
    return json_text.loads_comparable(data) if json_text.is_document(data) else None


def _content(payload: Payload, media_type: str) -> Any:
    if payload.binary is not None:
        return binary.described(payload.binary, media_type)
    return json_text.loads_comparable(payload.json) if payload.json else payload.text


def _drop_volatile_fields(content: Any, endpoint: Endpoint) -> None:
    for parent, key in endpoint.socket.audio(content) if endpoint.socket else ():
        parent[key] = "<audio>"  # the same words never sound the same twice
    counts = (path.lstrip("+") for path in (*endpoint.input_tokens, *endpoint.output_tokens))
    ids = (*endpoint.ids, *endpoint.tool_call_ids, *endpoint.server_ids)
    for path in (*ids, *endpoint.constants, *endpoint.incidental, *counts, "usage"):
        for chunk in content if isinstance(content, list) else [content]:
            for parent, key in json_paths.places(chunk, path):
                if isinstance(parent, dict):
                    del parent[key]
                else:
                    parent[key] = None


def _without_vectors(node: Any, vectors: list[list[float]], inside: bool = False) -> Any:
    """Moves each embedding, be it numbers or base64, to `vectors`."""
    if isinstance(node, dict):
        if isinstance(packed := node.get("embedding"), str):
            with suppress(ValueError, struct.error):
                floats = struct.iter_unpack("<f", base64.b64decode(packed, validate=True))
                node = node | {"embedding": [number for (number,) in floats]}
        return {key: _without_vectors(item, vectors, inside or "embedding" in key) for key, item in node.items()}
    if not isinstance(node, list):
        return node
    if inside and node and all(type(item) in (int, float) and abs(item) < 1e100 for item in node):
        vectors.append(node)
        return f"<{len(node)} numbers>"
    return [_without_vectors(item, vectors, inside) for item in node]


def _take_endings(chunks: list[Any]) -> list[str]:
    endings = {}
    for chunk in chunks:
        for path in DISPLAY.finish_reasons:
            for position, (parent, key) in enumerate(json_paths.places(chunk, path)):
                if parent[key] and isinstance(parent[key], str | int):
                    endings[str(parent.get("index", position)), key] = str(parent[key])
                    parent[key] = None
    return [endings[place] for place in sorted(endings)]


def tidy_call(call: str) -> str:
    """The order of keys and the white space in a tool's arguments mean nothing."""
    name, _, arguments = call.partition("(")
    value = parsed(arguments[:-1])
    return call if value is None else f"{name}({json.dumps(value, sort_keys=True, ensure_ascii=False)})"


def _unread(chunks: list[Any], endpoint: Endpoint, said: str) -> dict[str, Any]:
    """By path, the values that are no part of what was `said`."""
    found: dict[str, list[list[Any]]] = {}
    for chunk in chunks:
        parts = [part for part in endpoint.parts(chunk) if isinstance(part.text, str)]
        texts = {part.text for part in parts}
        arguments = [parsed(part.text) for part in parts if part.kind == "tool_arguments"]
        in_chunk: dict[str, list[Any]] = {}
        for path, value in _leaves(chunk, "", arguments):
            may_repeat = path.rpartition(".")[2] in _REPEATED
            if not (isinstance(value, str) and (value in texts or (may_repeat and value in said))):
                in_chunk.setdefault(path or "text", []).append(value)
        for path, values in in_chunk.items():
            found.setdefault(path, []).append(values)
    return {path: _joined(pieces) for path, pieces in found.items()}


def _leaves(node: Any, path: str, arguments: list[Any]) -> Iterator[tuple[str, Any]]:
    if node is None or node is False or node == "" or _is_bookkeeping(path):
        return
    if isinstance(node, dict):
        if node in arguments:
            return
        for key, item in node.items():
            yield from _leaves(item, f"{path}.{key}" if path else key, arguments)
    elif isinstance(node, list):
        for item in node:
            yield from _leaves(item, path, arguments)
    elif not (path.endswith("type") and _is_bookkeeping(f"{path}={node}")):
        yield path, node


@lru_cache(maxsize=2048)
def _is_bookkeeping(path: str) -> bool:
    return any(re.fullmatch(pattern, path) for pattern in DISPLAY.bookkeeping)


def _joined(pieces: list[list[Any]]) -> Any:
    """Chunks either repeat a value or continue it."""
    if all(piece == pieces[0] for piece in pieces):
        return pieces[0] if len(pieces[0]) > 1 else pieces[0][0]
    values = [value for piece in pieces for value in piece]
    return "".join(values) if all(isinstance(value, str) for value in values) else values
