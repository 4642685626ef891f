"""Giving ids other names in every place where they stand, and finding the places where that cannot be done."""

import base64
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote

from msgspec import Raw, Struct
from msgspec.structs import replace

from .. import lazy_re, providers
from ..messages.recording import NO_JSON, Recording, Request, Response, changed
from ..messages.shared_json import Leaf, SharedJson, leaf_of, leaves_of, mapped, names_in

CHECKSUM_HEADER = lazy_re.compile("|".join(providers.HEADERS.checksums))
_ESCAPE = lazy_re.compile(rb"\\u[0-9a-fA-F]{4}|\\.|%[0-9a-fA-F]{2}")
_WORDS_ONLY = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in range(256))
_FEW_IDS = 16  # to search a text for each of these is quicker than to split it into words
_REQUESTS_REMEMBERED, _LEAVES_REMEMBERED = 8, 256  # each new id is searched in all of their leaves
_DISTINCTIVE = lazy_re.compile(r"(?=.*[A-Za-z])(?=.*(?:[\d_-]|[a-z][A-Z]))[\w.:/+=~-]{9,}", re.ASCII)


@lru_cache(maxsize=8192)
def is_distinctive(id_: str) -> bool:
    """Whether text that holds it must mean this id, which cannot be said of "call_0" or "42"."""
    return _DISTINCTIVE.fullmatch(id_) is not None


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _words(data: bytes) -> list[bytes]:
    return _ESCAPE.sub(b" ", data).translate(_WORDS_ONLY).split()


@lru_cache(maxsize=8192)
def _rarest_word(id_: str) -> bytes:
    return max(_words(_encoded(id_)), key=lambda word: (not word.isalpha(), len(word)), default=b"")


class _RenamedLeaf(Struct, frozen=True):
    leaf: Leaf
    found: set[str]


class Renames:
    """Old ids with their new names. JSON is changed as text, so all else keeps its bytes."""

    def __init__(self, names: Mapping[str, str] | None = None) -> None:
        self.names: dict[str, str] = {}
        self._by_word: dict[bytes, set[str]] = {}  # so that a search takes no longer as ids add up
        self._leaves: dict[Leaf, _RenamedLeaf] = {}  # of recent requests
        for old, new in (names or {}).items():
            self.add(old, new)

    def add(self, old: str, new: str) -> None:
        self.names[old] = new
        self._by_word.setdefault(_rarest_word(old), set()).add(old)
        self._forget_leaves_with(old)

    def remove(self, old: str) -> None:
        del self.names[old]
        self._by_word[_rarest_word(old)].remove(old)
        self._forget_leaves_with(old)

    def _forget_leaves_with(self, id_: str) -> None:
        word = _rarest_word(id_)
        for leaf in [leaf for leaf in self._leaves if word in leaf.text]:
            del self._leaves[leaf]

    def found(self, *texts: bytes) -> set[str]:
        data = b"\n".join(texts)
        if len(self._by_word) <= _FEW_IDS and not any(word in data for word in self._by_word):
            return set()
        likely = (id_ for word in self._by_word.keys() & _words(data) for id_ in self._by_word[word])
        return {id_ for id_ in likely if _encoded(id_) in data or _encoded(quote(_encoded(id_), safe="")) in data}

    def change(self, found: set[str]) -> Callable[[str], str] | None:
        """What renames these ids in a text, or None if there is nothing to do."""
        names = {old: self.names[old] for old in found if is_distinctive(old)}
        if not names:
            return None
        names = {quote(old, safe=""): quote(new, safe="") for old, new in names.items()} | names
        pattern = re.compile(f"(?:{'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})(?![A-Za-z0-9])")
        return lambda text: pattern.sub(lambda match: names[match[0]], text)

    def request(self, request: Request) -> Request:
        return self._request(request)[0]

    def _request(self, request: Request) -> tuple[Request, set[str]]:
        """Renamed, and the ids that it held."""
        body = request.json
        if (
            not isinstance(body, SharedJson)
            or request.encoding == "base64"
            or self.found(*map(_encoded, names_in(body.root)))
        ):
            found = self.found(*_request_texts(request))
            return _request(request, self.change(found)), found
        leaves = leaves_of(body.root)
        if len(self._leaves) > _REQUESTS_REMEMBERED * len(leaves) + _LEAVES_REMEMBERED:
            self._leaves = {}
        self._leaves |= {leaf: self._leaf(leaf) for leaf in leaves if leaf not in self._leaves}
        in_body = set[str]().union(*(self._leaves[leaf].found for leaf in leaves))
        bare = replace(request, json=NO_JSON)
        renamed, elsewhere = self._request(bare)
        if in_body:
            body = SharedJson(mapped(body.root, lambda leaf: self._leaves[leaf].leaf))
        is_same = renamed is bare and body == request.json
        return request if is_same else replace(renamed, json=body), in_body | elsewhere

    def _leaf(self, leaf: Leaf) -> _RenamedLeaf:
        found = self.found(leaf.text)
        change = self.change(found)
        return _RenamedLeaf(leaf_of(change(leaf.text.decode()).encode()) if change else leaf, found)

    def recording(self, recording: Recording) -> tuple[Recording, set[str]]:
        """Renamed, and the ids that it still holds: a program that is given their new names would not match it."""
        if not self.names:
            return recording, set()
        request, asked = self._request(recording.request)
        in_body = self.found(*_body_texts(recording.response))
        answered = in_body | self.found(*(_encoded(" ".join(each)) for each in recording.response.headers.values()))
        response = _response(recording.response, self.change(answered))
        if request is not recording.request or response is not recording.response:
            recording = changed(recording, request=request, response=response)
        left = {id_ for id_ in asked | answered if not is_distinctive(id_)} | self.found(*_binary_parts(recording))
        if any(map(CHECKSUM_HEADER.fullmatch, response.headers)):
            left |= in_body
        if asked and response.is_streaming:  # a model that repeats an id spreads it over chunks
            said = (text for each in recording.choices for text in (each.text, each.reasoning, *each.tool_calls))
            left |= self.found(*map(_encoded, said))
        return recording, left


def _request_texts(request: Request) -> Iterator[bytes]:
    yield from map(_encoded, (request.url.split("/", 3)[-1], *request.headers.values()))
    if request.encoding != "base64":
        yield bytes(request.json)


def _body_texts(response: Response) -> Iterator[bytes]:
    for payload in response.payloads:
        yield bytes(payload.json) or _encoded(payload.text or "")
        if payload.id or payload.before:
            yield _encoded(f"{payload.id} {payload.before}")
    yield _encoded(response.tail)


def _binary_parts(recording: Recording) -> Iterator[bytes]:
    request = recording.request
    if request.encoding in ("base64", "multipart"):
        parts = request.body if request.encoding == "multipart" else [{"base64": request.body}]
        yield from (base64.b64decode(part.get("base64", "")) for part in parts)
    yield from (payload.binary for payload in recording.response.payloads if payload.binary)


def _json(text: Raw | SharedJson, change: Callable[[str], str]) -> Raw:
    return Raw(change(bytes(text).decode()).encode())


def _request(request: Request, change: Callable[[str], str] | None) -> Request:
    if change is None:
        return request
    *origin, target = request.url.split("/", 3)
    return replace(
        request,
        url="/".join([*origin, change(target)]),
        headers={name: change(value) for name, value in request.headers.items()},
        json=request.json if request.encoding == "base64" else _json(request.json, change),
    )


def _response(response: Response, change: Callable[[str], str] | None) -> Response:
    if change is None:
        return response
    payloads = tuple(
        replace(
            payload,
            json=_json(payload.json, change),
            text=payload.text and change(payload.text),
            id=payload.id and change(payload.id),
            before=payload.before and change(payload.before),
        )
        for payload in response.payloads
    )
    headers = {name: [*map(change, values)] for name, values in response.headers.items()}
    return replace(response, payloads=payloads, headers=headers, tail=change(response.tail))
