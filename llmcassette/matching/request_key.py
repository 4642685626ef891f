"""When two requests are the same request."""

import hashlib
import re
from collections.abc import Iterable
from functools import cached_property
from urllib.parse import parse_qsl

from msgspec import Raw, Struct
from msgspec.structs import replace

from .. import json_paths, json_text, lazy_re, providers
from ..json_text import Json, JsonObject
from ..messages import argument_numbers
from ..messages.both_forms import delivery_of, whole_address
from ..messages.call_kinds import kind_of
from ..messages.recording import Recording, Request
from ..messages.shared_json import (
    LARGE,
    LEVELS,
    Items,
    Members,
    SharedJson,
    arrays_of,
    as_we_spell_it,
    shared,
    tree_of,
    without_items,
)
from ..messages.url import LOOPBACK, Address
from ..providers.base import ToolIds
from ..scrub.secret_patterns import is_masked_secret
from . import tool_ids
from .header_keys import HeaderKeys
from .item_keys import ItemKeys
from .spellings import respelled
from .tool_ids import Numbering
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
_LOCATION = lazy_re.compile(r"(/projects/[^/]+/locations/)[^/]+")  # a region, in the path of a model call


class Key(Struct, frozen=True, order=True):
    """All that counts of a request, each part as canonical JSON."""

    head: bytes  # the method and the URL
    body_kind: bytes
    body: bytes | SharedJson
    arguments: bytes  # the headers that say what is asked for
    more: bytes = b""  # whatever else `match_on` names

    def without_headers(self) -> "Key":
        return replace(self, arguments=b"")


class OtherRoute(Struct, frozen=True):
    """How a recording went elsewhere than a request with its key."""

    server: bool
    headers: list[str]  # that both have, with different values


class TieBreakers(Struct, frozen=True):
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


class Matcher(Struct, frozen=True, dict=True, cache_hash=True):
    aspects: tuple[str, ...] = DEFAULT_ASPECTS
    ignored_paths: tuple[str, ...] = ()
    ignored_patterns: tuple[re.Pattern[str], ...] = ()
    bound_patterns: tuple[re.Pattern[str], ...] = ()  # those of them that also see whole numbers in a tool's arguments

    @cached_property
    def _item_keys(self) -> dict[ToolIds | None, ItemKeys]:
        return {}

    @cached_property
    def ignores_stream(self) -> bool:
        return "stream" in self.ignored_paths

    @cached_property
    def _all_ignored_paths(self) -> tuple[str, ...]:
        return self.ignored_paths + (providers.FIELDS.stream_arguments if self.ignores_stream else ())

    @cached_property
    def _headers(self) -> HeaderKeys:
        ignored = {path.lower().removeprefix("headers.") for path in self._all_ignored_paths}
        return HeaderKeys("argument_headers" in self.aspects, ignored, self._masked)

    def _aspects_of(self, address: Address) -> tuple[str, ...]:
        """`match_on` is about HTTP."""
        return DEFAULT_ASPECTS if address.protocol == "tool" else self.aspects

    def key(self, request: Request) -> Key:
        body = self.body_key(request)
        arguments, more = self._headers.arguments(request), self._vcrpy_aspects(request)
        return Key(
            head=json_text.canonical(self.head(request.method, request.address)),
            body_kind=b"" if body == b"null" else _kind(request).encode(),
            body=body,
            arguments=json_text.canonical(arguments) if arguments else b"",
            more=json_text.canonical(more) if more else b"",
        )

    def body_key(self, request: Request) -> bytes | SharedJson:
        """The body of `comparable`, as canonical JSON."""
        if "body" not in self._aspects_of(request.address):
            return b"null"
        whole = shared(request.json) if _kind(request) == "json" and not _tells_floats_apart(request) else None
        arrays = {name: items for name, items in arrays_of(whole).items() if not self._reaches_into(name)}
        if not whole or not arrays:
            return _shared_if_large(json_text.canonical(self._body(request, request.json)))
        body = self._body(request, without_items(whole, arrays))
        numbering = _numbering(request)
        root = Members.of(
            {
                name: self._keys_of(name, arrays[name], numbering)
                if name in arrays
                else tree_of(json_text.canonical(body[name]), LEVELS - 1)
                for name in sorted(body)
            }
        )
        return SharedJson(root) if root.size >= LARGE else json_text.canonical(json_text.loads(root))

    def _reaches_into(self, name: str) -> bool:
        return any(path.partition(".")[0] in (name, "*") for path in self._all_ignored_paths)

    def _keys_of(self, name: str, items: Items, numbering: Numbering | None) -> Items:
        where = numbering.where if numbering and numbering.where.items.startswith(f"{name}.") else None
        if where not in self._item_keys:
            self._item_keys[where] = ItemKeys(where, self._masked_item)
        return self._item_keys[where].of(items, numbering)

    def _masked_item(self, item: Json) -> Json:
        if self.bound_patterns:
            argument_numbers.mark_in_place(item)
        return self._masked_copy(item) if self.ignored_patterns else item

    def comparable(self, request: Request) -> JsonObject:
        """All that counts of a request, as JSON."""
        view = self.comparable_without_body(request)
        has_body = "body" in self._aspects_of(request.address)
        if has_body and (body := self._body(request, request.json)) is not None:
            view |= {"body": body, "body encoding": _kind(request)}
        return view

    def comparable_without_body(self, request: Request) -> JsonObject:
        view = self.head(request.method, request.address) | self._vcrpy_aspects(request)
        if arguments := self._headers.arguments(request):
            view.setdefault("headers", arguments)
        if "site" in view and request.llm_endpoint is None:
            view["site"] = request.address.service
        return view

    def described(self, request: Request) -> JsonObject:
        """For people: `comparable`, with what counts only if the other side has it too."""
        view: JsonObject = self.comparable(request) | {"site": request.address.server}
        digests = {name: f"<digest {digest}>" for name, digest in self._headers.digests(request).items()}
        return view | {"headers": view.get("headers", {}) | digests} if digests else view

    def other_route(self, recording: Recording, request: Request) -> OtherRoute | None:
        """Keys hold what must be equal. This adds what must not differ, but may be unknown on either side."""
        recorded = recording.request
        headers = self._headers.differing(recorded, request)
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
            headers=tuple(self._headers.stored(request).items()),
            header_digests=tuple(self._headers.digests(request).items()),
            other_headers=request.other_headers if "argument_headers" in self.aspects else "",
            credential=request.credential or "",
            delivery=delivery_of(request) if self.ignores_stream else "",
        )

    def head(self, method: str, address: Address) -> JsonObject:
        address = whole_address(address) if self.ignores_stream else address
        path = _LOCATION.sub(r"\1-", address.path) if address.endpoint else address.path
        view: JsonObject = address._asdict() | {"method": method.upper(), "path": self._masked(path)}
        view["site"] = None if address.endpoint else address.service
        view["query"] = self._without_ignored(_without_masked_secrets(_by_name(address.query)))
        return {aspect: view[aspect] for aspect in self._aspects_of(address) if aspect in view}

    def _vcrpy_aspects(self, request: Request) -> JsonObject:
        view: JsonObject = {}
        if "headers" in self.aspects:
            view["headers"] = request.headers
        if "raw_body" in self.aspects:
            view["raw_body"] = json_text.dumps(request.body).decode()
        return view

    def _body(self, request: Request, text: Raw | SharedJson) -> Json:
        """`text` is that of its body, which may lack the items of some arrays."""
        if not text:
            return None
        body = json_text.loads(text) if _tells_floats_apart(request) else json_text.loads_comparable(text)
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
            for path in providers.FIELDS.upload_types:
                for parent, key in json_paths.places(body, path):
                    parent[key] = usual_name(str(parent[key]))
            if numbering := _numbering(request):
                for (parent, key), id_ in tool_ids.places_in(body, numbering.where):
                    parent[key] = numbering.label(id_)
        if self.bound_patterns:
            argument_numbers.mark_in_place({"arguments": body} if request.address.protocol == "tool" else body)
        ignores = self.ignored_paths or self.ignored_patterns
        return self._without_ignored(body) if ignores and request.encoding != "base64" else body

    def _without_ignored(self, value: Json) -> Json:
        for path in self._all_ignored_paths:
            for parent, key in json_paths.places(value, path):
                if isinstance(parent, dict):
                    del parent[key]
                else:
                    parent[key] = None
            top = path.partition(".")[0]
            if isinstance(value, dict) and value.get(top) == {}:
                del value[top]
        return self._masked_copy(value) if self.ignored_patterns else value

    def _masked_copy(self, value: Json) -> Json:
        return json_paths.map_strings(value, self._masked)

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
    return replace(key, body=_shared_if_large(respelled(bytes(key.body), endpoint.spellings)))


def _tells_floats_apart(request: Request) -> bool:
    """To a Python function, 1 and 1.0 differ."""
    return request.address.protocol == "tool"


def _shared_if_large(text: bytes) -> bytes | SharedJson:
    return shared(text) or text


def _numbering(request: Request) -> Numbering | None:
    endpoint = request.address.endpoint
    if endpoint is None or endpoint.request_tool_ids is None:
        return None
    keeps_state = bool(endpoint.state_field and request.field(endpoint.state_field))
    return Numbering(endpoint.request_tool_ids, keeps_state=keeps_state)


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


def digest(request: Request) -> str:
    """For stored ids and file names. Nothing is ever looked up by it, so matching rules are free to change."""
    body = DEFAULT.body_key(request) if len(request.json) >= LARGE else None
    if not isinstance(body, SharedJson):
        return hashlib.sha256(json_text.dumps(DEFAULT.comparable(request), sort_keys=True)).hexdigest()
    rest = json_text.dumps(DEFAULT.comparable_without_body(request) | {"body encoding": _kind(request)}, sort_keys=True)
    return hashlib.sha256(b'{"body":%b,%b' % (bytes(as_we_spell_it(body)), rest[1:])).hexdigest()
