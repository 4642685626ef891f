"""Finds a recording that has a key where this machine has none, or has a made-up one.

Such a value is no secret by its looks, so only the recording can show where it stands: in a field that is named like a
secret, or wherever the request quoted an environment variable.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from .. import json_text, lazy_re
from ..json_text import Json
from ..messages.codecs.payload import encode_line
from ..messages.groups import positions_by
from ..messages.recording import Recording, Request
from . import environment
from .quoted_credentials import quotes_variable
from .replace_text import content_of
from .secret_patterns import MARKER, PLACEHOLDER_KEY, ends_like_a_secret, is_mask

_MADE_UP = lazy_re.compile(
    r"(?:(?:sk|my|your|no|not|un|a|an|api|key|token|secret|password|value|here|for|ci|set|real|needed|used"
    r"|none|null|empty|missing|test|testing|fake|dummy|mock|placeholder|changeme)(?:[-_ ]|(?=\d)|$))*+\d{0,6}+",
    re.IGNORECASE,
)
_SAYS_SO = lazy_re.compile(
    r"no|unset|null|empty|missing|test|fake|dummy|mock|placeholder|changeme|your|unused", re.IGNORECASE
)


class _Marked(Struct, frozen=True):
    """A text that has marks."""

    path: tuple[str | int, ...]  # within `_document`
    text: str


class _Template(Struct, frozen=True):
    texts: tuple[_Marked, ...]
    quotes_variable: bool


def is_stand_in(value: str) -> bool:
    """Whether a machine that has no key may have this in its place."""
    is_made_up = _MADE_UP.fullmatch(value) is not None and _SAYS_SO.search(value) is not None
    return not value or is_made_up or value.startswith(PLACEHOLDER_KEY) or is_mask(value)


def marked_frames(recording: Recording) -> list[Request]:
    """What the client has sent over a WebSocket, as far as it has marks."""
    frames = recording.response.payloads if recording.response.framing == "websocket" else ()
    sent = (each for each in frames if each.is_sent_message and each.binary is None)
    marked = (each for each in sent if MARKER.encode() in encode_line(each))
    return [Request("POST", "", json=json_text.raw(content_of(each))) for each in marked]


def forms_with_marks(request: Request, recordings: Sequence[Recording]) -> Iterator[Request]:
    """For each way in which the recordings are marked, the request with those marks in place of its stand-ins."""
    templates = positions_by(_templates, recordings)
    values = {*environment.key_variables().values()} if templates else set()
    tried: list[Json] = [_document(request)] if templates else []
    for template in templates:
        document = _document(request)
        if all(_put(marked, document, template, values) for marked in template.texts) and document not in tried:
            tried.append(document)
            url = request.url.removesuffix(_target(request.url)) + document["url"]
            yield replace(request, url=url, json=request.json and json_text.raw(document["body"]))


def _target(url: str) -> str:
    return "".join(url.split("/", 3)[3:])


def _document(request: Request) -> dict[str, Json]:
    return {"url": _target(request.url), "body": request.body}


def _templates(recording: Recording) -> Iterator[_Template]:
    is_quoting = quotes_variable(recording)
    for request in (recording.request, *marked_frames(recording)):
        if MARKER in request.url or MARKER.encode() in bytes(request.json):
            texts = _marked_texts(_document(request), (), "", anywhere=is_quoting)
            yield _Template(tuple(texts), is_quoting)


def _marked_texts(node: Json, path: tuple[str | int, ...], name: str, *, anywhere: bool) -> Iterator[_Marked]:
    if isinstance(node, dict):
        for key, item in node.items():
            label = str(node.get("name", key)) if key in ("text", "value") else key  # as in a form's part
            yield from _marked_texts(item, (*path, key), label, anywhere=anywhere)
    elif isinstance(node, list):
        for index, item in enumerate(node):
            yield from _marked_texts(item, (*path, index), name, anywhere=anywhere)
    elif isinstance(node, str) and MARKER in node:
        is_parameter = len(path) == 1 and f"={MARKER}" in node and " " not in node  # of a query or a form
        if anywhere or is_parameter or (node == MARKER and ends_like_a_secret(name)):
            yield _Marked(path, node)


def _put(marked: _Marked, document: Json, template: _Template, values: Collection[str]) -> bool:
    """Says whether the document has a text there. It gets the marked one, if it differs only by stand-ins."""
    parent = document
    try:
        for step in marked.path[:-1]:
            parent = parent[step]
        text = parent[marked.path[-1]]
    except (LookupError, TypeError):
        return False

    def may_stand_in(word: str) -> bool:
        if word in values or is_stand_in(unquote(word)):
            return True
        # The key may come from a file, on a machine that does not have it in its environment.
        return template.quotes_variable and MARKER not in word and environment.looks_like_a_key(word)

    words = words_in_place_of_marks(marked.text, text or "") if isinstance(text, str | None) else None
    if words is not None and all(map(may_stand_in, words)) and not isinstance(parent, str):
        parent[marked.path[-1]] = marked.text
    return True


def words_in_place_of_marks(marked: str, text: str) -> list[str] | None:
    """None if the two differ elsewhere too."""
    first, *between, last = marked.split(MARKER)
    if not (text.startswith(first) and text[len(first) :].endswith(last)):
        return None
    words, rest = [], text[len(first) : len(text) - len(last)]
    for piece in between:
        skip = len(MARKER) if rest.startswith(MARKER) else 0
        if (end := rest.find(piece, skip)) < 0:
            return None
        words.append(rest[:end])
        rest = rest[end + len(piece) :]
    return [*words, rest]
