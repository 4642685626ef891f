"""Replaces text wherever a request or response holds it, also where it runs across the chunks of a stream."""

import base64
from bisect import bisect_right
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any

from msgspec.structs import replace

from ..messages import json_paths, json_text, providers
from ..messages.codecs.payload import encode_text
from ..messages.recording import Payload, Request, Response
from .secret_patterns import Span

Finder = Callable[[str], list[Span]]
_INDEXES = providers.declared("indexes")


def literals(replacements: Mapping[str, str]) -> Finder:
    def find(text: str) -> list[Span]:
        spans = []
        for literal, replacement in replacements.items():
            start = text.find(literal)
            while start >= 0:
                spans.append((start, start + len(literal), replacement))
                start = text.find(literal, start + len(literal))
        return spans

    return find


def _disjoint(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end, replacement in sorted(spans, key=lambda span: (span[0], -span[1])):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]), merged[-1][2])
        else:
            merged.append((start, end, replacement))
    return merged


class Rewriter:
    """Each method returns its argument itself when there is nothing to replace."""

    def __init__(self, find: Finder) -> None:
        self._find = find
        self.count = 0

    def text(self, text: str) -> str:
        spans = self._find(text)
        return self._cut([text], text, spans)[0] if spans else text

    def _cut(self, pieces: list[str], joined: str, spans: list[Span]) -> list[str]:
        """A replacement goes into the piece in which its span starts."""
        ends = list(accumulate(map(len, pieces)))
        output: list[list[str]] = [[] for _ in pieces]
        position = 0
        for start, end, replacement in [*_disjoint(spans), (len(joined), 0, "")]:
            while position < start:
                index = bisect_right(ends, position)
                stop = min(start, ends[index])
                output[index].append(joined[position:stop])
                position = stop
            if end:
                output[bisect_right(ends, start)].append(replacement)
                position = end
                self.count += 1
        return ["".join(parts) for parts in output]

    def value(self, value: Any) -> Any:
        count = self.count
        rewritten = json_paths.map_strings(value, self.text, keys=True)
        return value if self.count == count else rewritten

    def _bytes(self, data: bytes) -> bytes:
        return encode_text(self.text(data.decode("utf-8", "surrogateescape")))

    def _base64(self, text: str) -> str:
        return base64.b64encode(self._bytes(base64.b64decode(text))).decode()

    def request(self, request: Request) -> Request:
        count = self.count
        body = request.body
        if request.encoding == "base64":
            body = self._base64(body)
        elif request.encoding == "multipart":
            body = [
                {name: self._base64(text) if name == "base64" else self.text(text) for name, text in part.items()}
                for part in body
            ]
        else:
            body = self.value(body)
        if self.count > count:
            request = replace(request, json=json_text.raw(body))
        url, headers = self.text(request.url), self.value(request.headers)
        return request if self.count == count else replace(request, url=url, headers=headers)

    def response(self, response: Response) -> Response:
        count = self.count
        originals = [content_of(payload) for payload in response.payloads]
        contents = [content_of(payload) for payload in response.payloads] if response.is_streaming else list(originals)
        if response.is_streaming:
            self._join_and_rewrite(contents)
        contents = [self._bytes(content) if isinstance(content, bytes) else self.value(content) for content in contents]
        if self.count > count:
            self._drop_logprobs(contents)
        in_contents = self.count > count
        payloads = []
        for payload, original, content in zip(response.payloads, originals, contents, strict=True):
            if in_contents and content != original:
                payload = with_content(payload, content)
            labels = [payload.before, payload.id, payload.event, payload.headers]
            if any(labels) and (new := self.value(labels)) is not labels:
                payload = replace(payload, before=new[0], id=new[1], event=new[2], headers=new[3])
            payloads.append(payload)
        error = response.error and replace(response.error, message=self.text(response.error.message))
        headers, tail, reason = self.value([response.headers, response.tail, response.reason])
        if self.count == count:
            return response
        return replace(response, payloads=tuple(payloads), headers=headers, tail=tail, reason=reason, error=error)

    def _join_and_rewrite(self, contents: list[Any]) -> None:
        series: dict[tuple[Any, ...], list[json_paths.Place]] = {}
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
        for path in providers.declared("logprobs"):
            for parent, key in json_paths.places(contents, f"*.{path}"):
                parent[key] = [] if isinstance(parent[key], list) else None


def _collect(node: Any, path: tuple[Any, ...], series: dict[tuple[Any, ...], list[json_paths.Place]]) -> None:
    """Groups strings by their path, where list positions don't count but a choice's or block's index does."""
    if isinstance(node, dict):
        path += tuple(node[name] for name in _INDEXES if type(node.get(name)) is int and node[name])
    for key, item in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(item, str | dict | list):
            inner = (*path, key) if isinstance(key, str) else path
            if isinstance(item, str):
                series.setdefault(inner, []).append((node, key))
            else:
                _collect(item, inner, series)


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
