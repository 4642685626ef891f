"""When two requests are the same request."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from urllib.parse import parse_qsl

from .. import json_paths, json_text, providers
from ..json_text import Json, JsonObject
from ..messages import argument_numbers, request_headers
from ..messages.both_forms import delivery_of, whole_address
from ..messages.recording import Recording, Request
from ..messages.url import Address
from ..providers.base import ToolIds
from ..scrub.secret_patterns import is_masked_secret
from .spellings import respelled

# "site" is the host and port of traffic that is not to an LLM API. Most of the others are vcrpy's matchers.
DEFAULT_ASPECTS = ("method", "site", "path", "query", "body", "argument_headers")
ASPECTS = {
    "llmcassette": DEFAULT_ASPECTS,
    "argument_headers": ("argument_headers",),
    **dict.fromkeys(("uri", "url"), ("scheme", "host", "port", "path", "query")),
    **{name: (name,) for name in ("method", "scheme", "host", "port", "path", "query", "headers", "body", "raw_body")},
}
MASK = "\N{OBJECT REPLACEMENT CHARACTER}"  # in place of what a pattern matches
_DEFAULTS = {"stream": False}
_MOST_MASKED_ITEMS, _LARGEST_MASKED_ITEM = 512, 16_384


class Key(NamedTuple):
    """All that counts of a request, each part as canonical JSON."""

    head: bytes  # the method and the URL
    body_kind: bytes
    body: bytes
    arguments: bytes  # the headers that say what is asked for
    more: bytes = b""  # whatever else `match_on` names

    def without_headers(self) -> "Key":
        return self._replace(arguments=b"")


class TieBreakers(NamedTuple):
    """What chooses between the recordings of equal requests."""

    site: str
    scheme: str
    port: int | None
    headers: tuple[tuple[str, str], ...]
    other_headers: str
    delivery: str  # whether it streams, where that is ignored


@dataclass(frozen=True)
class Matcher:
    aspects: tuple[str, ...] = DEFAULT_ASPECTS
    ignored_paths: tuple[str, ...] = ()
    ignored_patterns: tuple[re.Pattern[str], ...] = ()
    reads_numbers: bool = False  # whether patterns see the whole numbers in a tool's arguments
    _masked_items: dict[bytes, Json] = field(default_factory=dict, init=False, compare=False, repr=False)

    @cached_property
    def ignores_stream(self) -> bool:
        return "stream" in self.ignored_paths

    @cached_property
    def _all_ignored_paths(self) -> tuple[str, ...]:
        return self.ignored_paths + (providers.FIELDS.stream_arguments if self.ignores_stream else ())

    def _aspects_of(self, address: Address) -> tuple[str, ...]:
        """`match_on` is about HTTP."""
        return DEFAULT_ASPECTS if address.protocol == "tool" else self.aspects

    def key(self, request: Request) -> Key:
        body = self._body(request, self._masked_by_item) if "body" in self._aspects_of(request.address) else None
        arguments, more = self._arguments(request), self._vcrpy_aspects(request)
        return Key(
            head=json_text.canonical(self.head(request.method, request.address)),
            body_kind=b"" if body is None else _kind(request).encode(),
            body=json_text.canonical(body),
            arguments=json_text.canonical(arguments) if arguments else b"",
            more=json_text.canonical(more) if more else b"",
        )

    def comparable(self, request: Request) -> JsonObject:
        """All that counts of a request, as JSON."""
        view = self.head(request.method, request.address) | self._vcrpy_aspects(request)
        has_body = "body" in self._aspects_of(request.address)
        if has_body and (body := self._body(request, self._masked_copy)) is not None:
            view |= {"body": body, "body encoding": _kind(request)}
        if arguments := self._arguments(request):
            view.setdefault("headers", arguments)
        if "site" in view and request.llm_endpoint is None:
            view["site"] = request.address.site
        return view

    def is_of_another_service(self, recording: Recording, request: Request) -> bool:
        """A key leaves the host out for any path like an LLM API's. The recording shows whether it was one."""
        if not recording.facts.knows_host or recording.request.url == request.url or "site" not in self.aspects:
            return False
        return recording.request.address.site != request.address.site and recording.llm_endpoint is None

    def tie_breakers(self, request: Request) -> TieBreakers:
        address = request.address
        return TieBreakers(
            site=address.site,
            scheme=address.scheme,
            port=address.port,
            headers=tuple(self._headers(request).items()),
            other_headers=request.other_headers if "argument_headers" in self.aspects else "",
            delivery=delivery_of(request) if self.ignores_stream else "",
        )

    def _headers(self, request: Request) -> dict[str, str]:
        if not request.headers or "argument_headers" not in self.aspects:
            return {}
        ignored = {path.lower().removeprefix("headers.") for path in self._all_ignored_paths}
        headers, _ = request_headers.selected(request.headers, request.url)
        return {name: self._masked(value) for name, value in headers.items() if name not in ignored}

    def _arguments(self, request: Request) -> dict[str, str]:
        """Not `accept`, which each client fills in by itself, so that it can only break ties."""
        return {name: value for name, value in self._headers(request).items() if name != "accept"}

    def head(self, method: str, address: Address) -> JsonObject:
        address = whole_address(address) if self.ignores_stream else address
        view: JsonObject = address._asdict() | {"method": method.upper(), "path": self._masked(address.path)}
        view["site"] = None if address.endpoint else address.site
        view["query"] = self._without_ignored(_without_masked_secrets(_by_name(address.query)), self._masked_copy)
        return {aspect: view[aspect] for aspect in self._aspects_of(address) if aspect in view}

    def _vcrpy_aspects(self, request: Request) -> JsonObject:
        view: JsonObject = {}
        if "headers" in self.aspects:
            view["headers"] = request.headers
        if "raw_body" in self.aspects:
            view["raw_body"] = json_text.dumps(request.body).decode()
        return view

    def _body(self, request: Request, mask: Callable[[Json], Json]) -> Json:
        if not request.json:
            return None
        # To a Python function, 1 and 1.0 differ.
        body = request.body if request.address.protocol == "tool" else json_text.loads_comparable(request.json)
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
            if endpoint and endpoint.request_tool_ids:
                _number_tool_ids(body, endpoint.request_tool_ids, bool(body.get(endpoint.state_field)))
        if self.reads_numbers:
            argument_numbers.mark_in_place(body)
        ignores = self.ignored_paths or self.ignored_patterns
        return self._without_ignored(body, mask) if ignores and request.encoding != "base64" else body

    def _without_ignored(self, value: Json, mask: Callable[[Json], Json]) -> Json:
        for path in self._all_ignored_paths:
            for parent, key in json_paths.places(value, path):
                if isinstance(parent, dict):
                    del parent[key]
                else:
                    parent[key] = None
            top = path.partition(".")[0]
            if isinstance(value, dict) and value.get(top) == {}:
                del value[top]
        return mask(value) if self.ignored_patterns else value

    def _masked_copy(self, value: Json) -> Json:
        return json_paths.map_strings(value, self._masked)

    def _masked_by_item(self, body: Json) -> Json:
        """Equal to `_masked_copy`, but not to be changed: turns repeat their messages and tools, which it shares."""
        if not isinstance(body, dict):
            return self._masked_copy(body)
        return {
            name: [*map(self._masked_item, value)] if isinstance(value, list) else self._masked_item(value)
            for name, value in body.items()
        }

    def _masked_item(self, item: Json) -> Json:
        text = json_text.canonical(item)
        if (masked := self._masked_items.get(text)) is None:
            masked = self._masked_copy(item)
            if len(self._masked_items) >= _MOST_MASKED_ITEMS:
                self._masked_items.clear()
            if len(text) <= _LARGEST_MASKED_ITEM:
                self._masked_items[text] = masked
        return masked

    def _masked(self, text: str) -> str:
        for pattern in self.ignored_patterns:
            text = pattern.sub(MASK, text)
        return text


DEFAULT = Matcher()


def respelled_key(key: Key, request: Request) -> Key:
    """Equal for the keys of requests that their API defines as the same."""
    endpoint = request.address.endpoint
    if key.body_kind != b"json" or endpoint is None or endpoint.spellings is None:
        return key
    return key._replace(body=respelled(key.body, endpoint.spellings))


def _kind(request: Request) -> str:
    return "json" if request.encoding == "mapping" else request.encoding


def _by_name(pairs: Iterable[tuple[str, Json]]) -> JsonObject:
    groups: dict[str, list[Json]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in groups.items()}


def _without_masked_secrets(value: JsonObject) -> JsonObject:
    """Drops nulls too. A credential that one recorder masks, another leaves out, so neither counts."""
    for name, item in list(value.items()):
        if item is None or (type(item) is str and is_masked_secret(name, item)):
            del value[name]
    return value


def _number_tool_ids(body: JsonObject, where: ToolIds, keeps_state: bool) -> None:
    """Gives each call a number, and each result that of its call, unless the server holds that."""
    numbers: dict[str, str] = {}
    count = 0
    paths = [(path.partition(".")[0], path, path in where.calls) for path in (*where.calls, *where.results)]
    for item in json_paths.objects(body, where.items):
        for head, path, is_call in paths:
            if head not in item:
                continue
            if where.call_types and str(item.get("type")).endswith(where.call_types):
                is_call = True
                item.pop("id", None)
            for parent, key in [(item, head)] if head == path else json_paths.places(item, path):
                real = parent[key]
                if not isinstance(real, str):
                    continue
                if is_call or not (real in numbers or where.stateful or keeps_state):
                    count += 1
                    numbers[real] = f"<tool call {count}>"
                parent[key] = numbers.get(real, real)


def digest(request: Request) -> str:
    """For stored ids and file names. Nothing is ever looked up by it, so matching rules are free to change."""
    return hashlib.sha256(json_text.dumps(DEFAULT.comparable(request), sort_keys=True)).hexdigest()
