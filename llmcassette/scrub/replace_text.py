"""Replaces text wherever a request or response holds it, also where it runs across the chunks of a stream."""

import base64
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Raw, Struct
from msgspec.structs import replace

from .. import json_paths, json_text, providers
from ..messages.codecs.payload import encode_line, encode_text
from ..messages.recording import Payload, Request, Response
from ..messages.shared_json import Leaf, SharedJson, leaf_of, mapped
from .secret_patterns import is_mask


class Span(NamedTuple):
    start: int
    end: int
    replacement: str


Finder = Callable[[str], list[Span]]
_Path = tuple[str | int, ...]  # the keys that lead to a string, and the indexes of its choice or block
_INDEXES = providers.FIELDS.indexes
_LONGEST_MASK = 256
_UNCHANGED = object()  # what a leaf knows of a finder that has found nothing in it
_LABELS = attrgetter("before", "id", "event")


class PureFinder(Struct, frozen=True, eq=False):
    """A finder whose result depends on the text alone, so that what turns repeat is searched once."""

    find: Finder

    def __call__(self, text: str) -> list[Span]:
        return self.find(text)


class _Rewritten(Struct, frozen=True):
    """What became of a leaf."""

    leaf: Leaf
    replacements: int
    masks: int


def _disjoint(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if merged and span.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
        else:
            merged.append(span)
    return merged


class Rewriter:
    """Each method returns its argument itself when there is nothing to replace."""

    def __init__(self, find: Finder) -> None:
        self.use(find)
        self.count = 0
        self.masks = 0  # how many of the texts that it has replaced were masked already

    def use(self, find: Finder) -> None:
        self._pure = find if isinstance(find, PureFinder) else None
        self._find = self._pure.find if self._pure else find

    def text(self, text: str) -> str:
        spans = self._find(text)
        return self._cut([text], text, spans)[0] if spans else text

    def _cut(self, pieces: list[str], joined: str, spans: list[Span]) -> list[str]:
        """A replacement goes into the piece in which its span starts."""
        ends = list(accumulate(map(len, pieces)))
        output: list[list[str]] = [[] for _ in pieces]
        position = 0
        for start, end, replacement in [*_disjoint(spans), Span(len(joined), 0, "")]:
            while position < start:
                index = bisect_right(ends, position)
                stop = min(start, ends[index])
                output[index].append(joined[position:stop])
                position = stop
            if end:
                output[bisect_right(ends, start)].append(replacement)
                position = end
                self.count += 1
                self.masks += end - start < _LONGEST_MASK and is_mask(joined[start:end])
        return ["".join(parts) for parts in output]

    def value(self, value: Any) -> Any:
        count = self.count
        rewritten = json_paths.map_strings(value, self.text, keys=True)
        return value if self.count == count else rewritten

    def json(self, text: Raw | SharedJson) -> Raw | SharedJson:
        count = self.count
        if isinstance(text, SharedJson):
            root = mapped(text.root, self._leaf, self.text)
            return text if self.count == count else SharedJson(root)
        value = self.value(json_text.loads(text) if text else None)
        return text if self.count == count else json_text.raw(value)

    def _leaf(self, leaf: Leaf) -> Leaf:
        known = leaf.known.get(self._pure)
        if known is _UNCHANGED:
            return leaf
        if isinstance(known, _Rewritten):
            self.count, self.masks = self.count + known.replacements, self.masks + known.masks
            return known.leaf
        count, masks = self.count, self.masks
        value = self.value(json_text.loads(leaf.text))
        new = leaf if self.count == count else leaf_of(json_text.dumps(value))
        if self._pure:
            leaf.remember(
                self._pure,
                _UNCHANGED if self.count == count else _Rewritten(new, self.count - count, self.masks - masks),
            )
        return new

    def _bytes(self, data: bytes) -> bytes:
        return encode_text(self.text(data.decode("utf-8", "surrogateescape")))

    def _base64(self, text: str) -> str:
        return base64.b64encode(self._bytes(base64.b64decode(text))).decode()

    def request(self, request: Request) -> Request:
        count = self.count
        body = self._binary_body(request) if request.encoding in ("base64", "multipart") else self.json(request.json)
        url, headers = self.text(request.url), self.value(request.headers)
        return request if self.count == count else replace(request, json=body, url=url, headers=headers)

    def _binary_body(self, request: Request) -> Raw | SharedJson:
        count, body = self.count, request.body
        if request.encoding == "base64":
            body = self._base64(body)
        else:
            body = [
                {name: self._base64(text) if name == "base64" else self.text(text) for name, text in part.items()}
                for part in body
            ]
        return request.json if self.count == count else json_text.raw(body)

    def request_below_origin(self, request: Request) -> Request:
        """Leaves the scheme, host and port alone. With others, it might be no URL."""
        *origin, target = request.url.split("/", 3)
        if len(origin) < 3:
            target = ""
        bare = replace(request, url=target)
        new = self.request(bare)
        return request if new is bare else replace(new, url=request.url.removesuffix(target) + new.url)

    def response(self, response: Response, only_with: Sequence[bytes] | None = None) -> Response:
        """With `only_with`, chunks are not joined, and those whose JSON holds none of these are not looked at."""
        count = self.count
        payloads = list(response.payloads)
        if only_with is None and response.framing == "websocket":
            for positions in _series_of_frames(payloads):
                series = self._contents([payloads[at] for at in positions], joined=len(positions) > 1)
                for at, payload in zip(positions, series, strict=True):
                    payloads[at] = payload
        elif only_with is None:
            payloads = self._contents(payloads, joined=response.is_streaming or _is_array_of_chunks(payloads))
        else:
            positions = [at for at, payload in enumerate(payloads) if _may_hold(only_with, payload)]
            for at, payload in zip(positions, self._contents([payloads[at] for at in positions]), strict=True):
                payloads[at] = payload
        labelled = [each for each in payloads if each.before or each.id or each.event or each.headers]
        labels = [
            *chain.from_iterable(set(map(_LABELS, labelled))),
            *(each.headers for each in labelled if each.headers),
        ]
        if Rewriter(self._find).value(labels) is not labels:
            payloads = [*map(self._labels, payloads)]
        error = response.error and replace(response.error, message=self.text(response.error.message))
        headers, tail, reason = self.value([response.headers, response.tail, response.reason])
        if self.count == count:
            return response
        return replace(response, payloads=tuple(payloads), headers=headers, tail=tail, reason=reason, error=error)

    def _labels(self, payload: Payload) -> Payload:
        before, last_id, event, headers = self.value([*_LABELS(payload), payload.headers])
        return replace(payload, before=before, id=last_id, event=event, headers=headers)

    def _contents(self, payloads: list[Payload], *, joined: bool = False) -> list[Payload]:
        if joined and not self._may_change(payloads):
            return payloads
        count = self.count
        contents = [*map(content_of, payloads)]
        if joined:
            self._join_and_rewrite(contents)
        contents = [self._bytes(content) if isinstance(content, bytes) else self.value(content) for content in contents]
        if self.count == count:
            return payloads
        self._drop_logprobs(contents)
        pairs = zip(payloads, contents, strict=True)
        return [each if content == content_of(each) else with_content(each, content) for each, content in pairs]

    def _may_change(self, payloads: Sequence[Payload]) -> bool:
        """Chunks repeat their keys and most of their values, so each text is searched once."""
        texts: set[str] = set()
        series: dict[_Path, list[str]] = {}
        for batch in json_text.batches(payloads):
            contents = [*map(content_of, batch)]
            texts.update(each.decode("utf-8", "surrogateescape") for each in contents if type(each) is bytes)
            _gather(contents, (), texts, series)
        for pieces in series.values():
            texts.update(distinct := set(pieces), ["".join(pieces)] if len(distinct) > 1 else [])
        return any(map(self._find, texts))

    def _join_and_rewrite(self, contents: list[Any]) -> None:
        series: dict[_Path, list[json_paths.Slot]] = {}
        _collect(contents, (), series)
        for places in series.values():
            pieces = [parent[key] for parent, key in places]
            # A field that every chunk repeats, such as the model's name, is not text in pieces.
            if len(set(pieces)) > 1 and (spans := self._find(joined := "".join(pieces))):
                for (parent, key), piece in zip(places, self._cut(pieces, joined, spans), strict=True):
                    parent[key] = piece

    @staticmethod
    def _drop_logprobs(contents: list[Any]) -> None:
        """They spell the text again, token by token and byte by byte."""
        for path in providers.FIELDS.logprobs:
            for parent, key in json_paths.places(contents, f"*.{path}"):
                parent[key] = [] if isinstance(parent[key], list) else None


def _collect(node: Any, path: _Path, series: dict[_Path, list[json_paths.Slot]]) -> None:
    """Groups strings by their path, where list positions don't count but a choice's or block's index does."""
    if isinstance(node, dict):
        path += _indexes_of(node)
    for key, item in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(item, str | dict | list):
            inner = (*path, key) if isinstance(key, str) else path
            if isinstance(item, str):
                series.setdefault(inner, []).append((node, key))
            else:
                _collect(item, inner, series)


def _gather(nodes: list[Any], path: _Path, names: set[str], series: dict[_Path, list[str]]) -> None:
    """Adds each key of `nodes`, which share a path, and each string to the series in which `_collect` would put it.

    It takes one field of all chunks at a time, which is several times faster than a chunk at a time.
    """
    kinds = set(map(type, nodes))
    while list in kinds:
        nodes = [item for node in nodes for item in (node if type(node) is list else (node,))]
        kinds = set(map(type, nodes))
    if str in kinds:
        series.setdefault(path, []).extend(nodes if len(kinds) == 1 else [node for node in nodes if type(node) is str])
    if dict not in kinds:
        return
    objects = nodes if len(kinds) == 1 else [node for node in nodes if type(node) is dict]
    names.update(keys := set().union(*objects))
    groups: dict[_Path, list[Any]] = {(): objects}
    if any(node.get(name) for name in _INDEXES if name in keys for node in objects):
        groups = {}
        for node in objects:
            groups.setdefault(_indexes_of(node), []).append(node)
    for indexes, group in groups.items():
        for key in keys if len(groups) == 1 else set().union(*group):
            _gather([node[key] for node in group if key in node], (*path, *indexes, key), names, series)


def _series_of_frames(payloads: list[Payload]) -> list[list[int]]:
    """The server's frames of one type and turn may continue each other. A sent frame stands alone."""
    series: dict[object, list[int]] = {}
    sockets, turn = {each.socket for each in providers.ENDPOINTS if each.socket}, 0
    for at, frame in enumerate(payloads):
        data = frame.data
        kind = at if frame.direction == "send" else (turn, str(json_paths.first(data, "type")))
        series.setdefault(kind, []).append(at)
        turn += frame.direction == "send" and not isinstance(data, dict)  # no model's API, so each send starts a turn
        turn += any(socket.ends_turn(data) for socket in sockets)
    return list(series.values())


def _is_array_of_chunks(payloads: list[Payload]) -> bool:
    """Some APIs stream an answer as one JSON array."""
    if len(payloads) != 1 or encode_line(payloads[0]).lstrip()[:1] != b"[":
        return False
    content = content_of(payloads[0])
    endpoints = providers.ENDPOINTS
    return isinstance(content, list) and any(any(endpoint.parts(content[:1])) for endpoint in endpoints)


def _indexes_of(node: dict[str, Any]) -> _Path:
    return tuple(node[name] for name in _INDEXES if type(node.get(name)) is int and node[name])


def _may_hold(signs: Sequence[bytes], payload: Payload) -> bool:
    document = bytes(payload.json)
    return not document or any(sign in document for sign in signs)


def content_of(payload: Payload) -> Any:
    """Like `payload.data`, but JSON that is stored as text is parsed too."""
    if payload.text is not None and json_text.is_document(data := encode_text(payload.text)):
        return json_text.loads(data)
    return payload.data


def with_content(payload: Payload, content: Any) -> Payload:
    if isinstance(content, bytes):
        return replace(payload, binary=content)
    if isinstance(content, str) and not payload.json:
        return replace(payload, text=content)
    return replace(payload, json=json_text.raw(content), text=None)
