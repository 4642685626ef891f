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
from ..messages.call_kinds import kind_of
from ..messages.recording import Recording, Request
from ..messages.url import LOOPBACK, Address
from ..providers.base import ToolIds
from ..scrub.secret_patterns import is_masked, is_masked_secret
from .spellings import respelled
from .upload_types import usual_name, with_telling_type

# "site" is the server of traffic that is not to an LLM API, and "server" that of any. Most others are vcrpy's matchers.
DEFAULT_ASPECTS = ("method", "site", "server", "path", "query", "body", "argument_headers")
ASPECTS = {
    "llmcassette": DEFAULT_ASPECTS,
    "argument_headers": ("argument_headers",),
    "site": ("site",),
    **dict.fromkeys(("uri", "url"), ("scheme", "host", "port", "path", "query")),
    **{name: (name,) for name in ("method", "scheme", "host", "port", "path", "query", "headers", "body", "raw_body")},
}
MASK = "\N{OBJECT REPLACEMENT CHARACTER}"  # in place of what a pattern matches
_LOCATION = re.compile(r"(/projects/[^/]+/locations/)[^/]+")  # a region, in the path of a model call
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


class OtherRoute(NamedTuple):
    """How a recording went elsewhere than a request with its key."""

    server: bool
    headers: list[str]  # that both have, with different values


class TieBreakers(NamedTuple):
    """What chooses between the recordings of equal requests."""

    site: str
    region: str
    scheme: str
    host: str
    port: int | None
    headers: tuple[tuple[str, str], ...]
    header_digests: tuple[tuple[str, str], ...]
    other_headers: str
    credential: str
    delivery: str  # whether it streams, where that is ignored


@dataclass(frozen=True)
class Matcher:
    aspects: tuple[str, ...] = DEFAULT_ASPECTS
    ignored_paths: tuple[str, ...] = ()
    ignored_patterns: tuple[re.Pattern[str], ...] = ()
    bound_patterns: tuple[re.Pattern[str], ...] = ()  # those of them that also see whole numbers in a tool's arguments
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
            view["site"] = request.address.service
        return view

    def described(self, request: Request) -> JsonObject:
        """For people: `comparable`, with what counts only if the other side has it too."""
        view: JsonObject = self.comparable(request) | {"site": request.address.server}
        digests = {name: f"<digest {digest}>" for name, digest in self._digests(request).items()}
        return view | {"headers": view.get("headers", {}) | digests} if digests else view

    def other_route(self, recording: Recording, request: Request) -> OtherRoute | None:
        """Keys hold what must be equal. This adds what must not differ, but may be unknown on either side."""
        recorded, headers = recording.request, []
        if request.headers or request.header_digests:
            before, now = self._known_headers(recorded), self._known_headers(request)
            headers = [name for name in now if before.get(name, now[name]) != now[name]]
        server = recorded.url != request.url and self._is_at_another_server(recording, request.address)
        return OtherRoute(server, headers) if server or headers else None

    def _is_at_another_server(self, recording: Recording, address: Address) -> bool:
        recorded = recording.request.address
        if "site" not in self.aspects or recorded.is_at_server_of(address):
            return False
        lacks_its_port = recorded.server == LOOPBACK and not recording.facts.knows_ports
        if lacks_its_port and address.service == LOOPBACK:
            return False
        if "server" in self.aspects and "host" not in self.ignored_paths and not recording.request.any_host:
            return True
        # Any host may serve an LLM API. A key leaves it out for any path like one, so ask the recording if it was.
        is_to_llm = recording.llm_endpoint if recording.facts.knows_services else recorded.endpoint
        return recorded.site != address.site and not is_to_llm

    def tie_breakers(self, request: Request) -> TieBreakers:
        address = request.address
        location = _LOCATION.search(address.path)
        return TieBreakers(
            site=address.site,
            region=location[0] if location else "",
            scheme=address.scheme,
            host=address.host,
            port=address.port,
            headers=tuple(self._headers(request).items()),
            header_digests=tuple(self._digests(request).items()),
            other_headers=request.other_headers if "argument_headers" in self.aspects else "",
            credential=request.credential or "",
            delivery=delivery_of(request) if self.ignores_stream else "",
        )

    def _known_headers(self, request: Request) -> dict[str, str]:
        """Another recorder's file holds whole headers, of which some may be masked."""
        digests = request.header_digests | request_headers.selected(request.headers, request.url).digests
        known = self._headers(request) | self._counting(digests)
        return {name: value for name, value in known.items() if not is_masked(request.headers.get(name, value))}

    def _digests(self, request: Request) -> dict[str, str]:
        return self._counting(request.header_digests)

    def _counting(self, headers: dict[str, str]) -> dict[str, str]:
        if not headers or "argument_headers" not in self.aspects:
            return {}
        ignored = {path.lower().removeprefix("headers.") for path in self._all_ignored_paths}
        return {name: value for name, value in headers.items() if name not in ignored}

    def _headers(self, request: Request) -> dict[str, str]:
        if not request.headers:
            return {}
        headers = self._counting(request_headers.selected(request.headers, request.url).stored)
        return {
            name: usual_name(value) if name.endswith("content-type") else self._masked(value)
            for name, value in headers.items()
        }

    def _arguments(self, request: Request) -> dict[str, str]:
        """Not `accept`, which many clients fill in by themselves, so that it counts only if both sides have it."""
        return {name: value for name, value in self._headers(request).items() if name != "accept"}

    def head(self, method: str, address: Address) -> JsonObject:
        address = whole_address(address) if self.ignores_stream else address
        path = _LOCATION.sub(r"\1-", address.path) if address.endpoint else address.path
        view: JsonObject = address._asdict() | {"method": method.upper(), "path": self._masked(path)}
        view["site"] = None if address.endpoint else address.service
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
            parts = map(with_telling_type, body)
            body = _by_name((part.pop("name", ""), part["text"] if list(part) == ["text"] else part) for part in parts)
        if isinstance(body, dict):
            endpoint = request.address.endpoint
            body = _without_masked_secrets(body)
            if None in body.values() and _is_to_model(request):
                body = {name: value for name, value in body.items() if value is not None}
            for name, default in endpoint.request_defaults.items() if endpoint else ():
                if name in body and type(body[name]) is type(default) and body[name] == default:
                    del body[name]
            for name in providers.FIELDS.cache_keys if endpoint else ():
                body.pop(name, None)
            for parent, key in (
                place for path in providers.FIELDS.upload_types for place in json_paths.places(body, path)
            ):
                parent[key] = usual_name(str(parent[key]))
            if endpoint and endpoint.request_tool_ids:
                _number_tool_ids(body, endpoint.request_tool_ids, bool(body.get(endpoint.state_field)))
        if self.bound_patterns:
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


def _is_to_model(request: Request) -> bool:
    """Elsewhere null may differ from an absent field: in an update, it clears one."""
    endpoint = request.address.endpoint
    return bool(endpoint and endpoint.socket) or kind_of(request).asks_model


def _kind(request: Request) -> str:
    return "json" if request.encoding == "mapping" else request.encoding


def _by_name(pairs: Iterable[tuple[str, Json]]) -> JsonObject:
    groups: dict[str, list[Json]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in groups.items()}


def _without_masked_secrets(value: JsonObject) -> JsonObject:
    """A credential that one recorder masks, another leaves out, so neither counts."""
    for name, item in list(value.items()):
        if type(item) is str and is_masked_secret(name, item):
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
