"""When two requests are the same request."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

from ..messages import json_paths, json_text
from ..messages.providers.base import ToolIds
from ..messages.recording import Request
from ..messages.url import Address
from ..scrub.secret_patterns import is_masked_secret

Key = tuple[bytes, ...]  # method and URL, kind of body, body, and whatever else is compared

# "site" is the host and port of traffic that is not to an LLM API. The others are vcrpy's matchers.
DEFAULT_ASPECTS = ("method", "site", "path", "query", "body")
ASPECTS = {
    "llmcassette": DEFAULT_ASPECTS,
    **dict.fromkeys(("uri", "url"), ("scheme", "host", "port", "path", "query")),
    **{name: (name,) for name in ("method", "scheme", "host", "port", "path", "query", "headers", "body", "raw_body")},
}
_IGNORED = "\N{OBJECT REPLACEMENT CHARACTER}"
_DEFAULTS = {"stream": False}


@dataclass(frozen=True)
class Matcher:
    aspects: tuple[str, ...] = DEFAULT_ASPECTS
    ignored_paths: tuple[str, ...] = ()
    ignored_patterns: tuple[re.Pattern[str], ...] = ()
    _heads: dict[tuple[str, str], bytes] = field(default_factory=dict, init=False, compare=False, repr=False)

    def _head_key(self, request: Request) -> bytes:
        if len(self._heads) >= 2048:
            self._heads.clear()
        key = self._heads[request.method, request.url] = json_text.canonical(self.head(request.method, request.address))
        return key

    def key(self, request: Request) -> Key:
        body = self._body(request) if "body" in self.aspects else None
        kind = b"" if body is None else _kind(request).encode()
        head = self._heads.get((request.method, request.url)) or self._head_key(request)
        key = head, kind, json_text.canonical(body)
        if "headers" in self.aspects or "raw_body" in self.aspects:
            return *key, json_text.canonical(self._vcrpy_aspects(request))
        return key

    def comparable(self, request: Request) -> dict[str, Any]:
        """All that counts of a request, as JSON."""
        view = self.head(request.method, request.address) | self._vcrpy_aspects(request)
        if "body" in self.aspects and (body := self._body(request)) is not None:
            view |= {"body": body, "body encoding": _kind(request)}
        return view

    def head(self, method: str, address: Address) -> dict[str, Any]:
        view: dict[str, Any] = address._asdict() | {"method": method.upper(), "path": self._masked(address.path)}
        view["site"] = None if address.endpoint else address.site
        view["query"] = self._without_ignored(_without_masked_secrets(_by_name(address.query)))
        return {aspect: view[aspect] for aspect in self.aspects if aspect in view}

    def _vcrpy_aspects(self, request: Request) -> dict[str, Any]:
        view: dict[str, Any] = {}
        if "headers" in self.aspects:
            view["headers"] = request.headers
        if "raw_body" in self.aspects:
            view["raw_body"] = json_text.dumps(request.body).decode()
        return view

    def _body(self, request: Request) -> Any:
        if not request.json:
            return None
        body = json_text.loads_comparable(request.json)
        if request.encoding == "form":
            pairs = parse_qsl(body, keep_blank_values=True, errors="surrogateescape")
            body = _by_name(pairs)
        elif request.encoding == "multipart":
            body = _by_name((part.pop("name", ""), part["text"] if list(part) == ["text"] else part) for part in body)
        if isinstance(body, dict):
            endpoint = request.address.endpoint
            body = _without_masked_secrets(body)
            for name, default in (endpoint.request_defaults if endpoint else _DEFAULTS).items():
                if name in body and type(body[name]) is type(default) and body[name] == default:
                    del body[name]
            if endpoint and endpoint.request_tool_ids and _may_hold_ids(bytes(request.json)):
                _number_tool_ids(body, endpoint.request_tool_ids)
        ignores = self.ignored_paths or self.ignored_patterns
        return self._without_ignored(body) if ignores and request.encoding != "base64" else body

    def _without_ignored(self, value: Any) -> Any:
        for path in self.ignored_paths:
            for parent, key in json_paths.places(value, path):
                if isinstance(parent, dict):
                    del parent[key]
                else:
                    parent[key] = None
            top = path.partition(".")[0]
            if isinstance(value, dict) and value.get(top) == {}:
                del value[top]
        return json_paths.map_strings(value, self._masked) if self.ignored_patterns else value

    def _masked(self, text: str) -> str:
        for pattern in self.ignored_patterns:
            text = pattern.sub(_IGNORED, text)
        return text


DEFAULT = Matcher()


def _kind(request: Request) -> str:
    return "json" if request.encoding == "mapping" else request.encoding


def _by_name(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    groups: dict[str, list[Any]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in groups.items()}


def _without_masked_secrets(value: dict[str, Any]) -> dict[str, Any]:
    """Drops nulls too. A credential that one recorder masks, another leaves out, so neither counts."""
    for name, item in list(value.items()):
        if item is None or (type(item) is str and is_masked_secret(name, item)):
            del value[name]
    return value


def _may_hold_ids(text: bytes) -> bool:
    return b'id"' in text or b'Id"' in text


def _number_tool_ids(body: dict[str, Any], where: ToolIds) -> None:
    """Gives each call a number, and each result that of its call."""
    numbers: dict[str, str] = {}
    count = 0
    paths = [(path.partition(".")[0], path, path in where.calls) for path in (*where.calls, *where.results)]
    for item in json_paths.objects(body, where.items):
        for head, path, is_call in paths:
            if head not in item:
                continue
            if where.stateful and str(item.get("type")).endswith("_call"):
                is_call = True
                item.pop("id", None)
            for parent, key in [(item, head)] if head == path else json_paths.places(item, path):
                real = parent[key]
                if not isinstance(real, str):
                    continue
                if is_call or not (real in numbers or where.stateful):
                    count += 1
                    numbers[real] = f"<tool call {count}>"
                parent[key] = numbers.get(real, real)


def digest(request: Request) -> str:
    """For stored ids and file names. Nothing is ever looked up by it, so matching rules are free to change."""
    return hashlib.sha256(json_text.dumps(DEFAULT.comparable(request), sort_keys=True)).hexdigest()
