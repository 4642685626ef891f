"""Takes secrets out of requests and responses."""

import base64
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import quote_plus, unquote, unquote_plus, urlsplit

from msgspec import Raw
from msgspec.structs import replace

from .. import json_paths, json_text, lazy_re, providers
from ..messages.codecs.payload import encode_text
from ..messages.recording import BodyEncoding, Payload, Recording, Request, Response, changed
from ..messages.shared_json import SharedJson, shared
from ..providers.concerns import SecretField
from . import fields, searched_items, subprotocols
from . import secret_patterns as patterns
from .encodings import occurrences, within_base64
from .key_shapes import shaped_like_keys
from .links import secrets_in_links
from .replace_text import Finder, PureFinder, Rewriter, Span, content_of, with_content
from .secret_patterns import MARKER

_Value = TypeVar("_Value", str, list[str])  # of a request's header, or a response's
_USER_INFO = lazy_re.compile(r"^([A-Za-z][\w+.-]{0,30}://)([^/?#]*)@")
_PAIR = lazy_re.compile(r"(?:^|(?<=[?&#]))([^?&#=]++)=([^&#]++)")
_LINK_IN_HEADER = lazy_re.compile(r"(?:https?:)?/[^\s<>]*+")
_LOGIN = lazy_re.compile(r"(?:token|login|sign-?in|auth|authenticate|credential|session)s?/?$", re.IGNORECASE)
_ISSUED_IN_TEXT = lazy_re.compile(
    rf"(?:(?:^|&)(?:access|refresh|id)_token=|<(?:{'|'.join(providers.CREDENTIALS.secret_names)})>)"
    r"(?P<token>[^&<\s]++)"
)
_XML_ELEMENT = lazy_re.compile(r"(?P<tag><(?:[\w.-]++:)?+(?P<name>[\w.-]++)[^<>]*+>)(?P<text>[^<]++)(?=</)")
_GRAPHQL = lazy_re.compile(r"\s*+(?:(?:query|mutation|subscription)\b[^{]*+)?\{")
_GRAPHQL_ARGUMENT = lazy_re.compile(r'(?P<start>\b(?P<name>\w++)\s*+:\s*+")(?P<text>(?:[^"\\]|\\.)*+)"')
_SCHEME = lazy_re.compile(r"^(?:Bearer|Basic|Token|Key|Api-?Key) +", re.IGNORECASE)


def _marked(places: Iterable[tuple[int, int]]) -> list[Span]:
    return [Span(start, end, MARKER) for start, end in places]


def finder_of(credentials: Collection[str], *, by_looks: bool = True) -> Finder:
    """For these credentials in any encoding, and with `by_looks` for what looks like one."""
    return _finder_of(frozenset(credentials), by_looks)


@lru_cache(maxsize=64)
def _finder_of(credentials: frozenset[str], by_looks: bool) -> PureFinder:
    def find(text: str) -> list[Span]:
        places = [place for credential in credentials for place in occurrences(credential, text)]
        return _marked([*places, *shaped_like_keys(text), *secrets_in_links(text)] if by_looks else places)

    find_encoded = within_base64(find, credentials)
    return PureFinder(lambda text: [] if len(text) < patterns.MIN_CREDENTIAL else find(text) + find_encoded(text))


def is_traceable(credential: str) -> bool:
    """Whether it can be told from other text."""
    return (
        len(credential) >= patterns.MIN_CREDENTIAL and not patterns.is_masked(credential) and credential not in MARKER
    )


def credentials_in(url: str, headers: Iterable[tuple[str, str]]) -> set[str]:
    """What a message authenticates with, so that echoes of it can be found."""
    parts = urlsplit(url.replace("[", "%5B").replace("]", "%5D"))  # it would refuse the placeholder `[HOST]`
    found = {unquote(parts.password or "")}
    if parts.username and not parts.password and patterns.could_be_credential("key", parts.username):
        found.add(unquote(parts.username))
    for name, value in headers:
        name = name.lower()
        if name == subprotocols.HEADER:
            found.update(subprotocols.tokens_in(value))
        if not patterns.is_secret_header(name, value) or not patterns.is_echo_secret(name, value):
            continue
        if "cookie" in name:
            for cookie in value.split(";")[: 1 if name.startswith("set-") else None]:
                label, _, text = (part.strip('" ') for part in cookie.partition("="))
                found.update((text, unquote(text)) if patterns.is_secret_cookie(label, unquote(text)) else ())
        elif value.startswith("AWS4-"):
            found.update(re.findall(r"(?:Credential|Signature)=([^/, ]+)", value))
        else:
            token = value.strip().rpartition(" ")[2]
            found.add(token)
            if value.startswith("Basic "):
                with suppress(ValueError):
                    user, _, password = base64.b64decode(token).decode().partition(":")
                    found.add(password or user)
    return set(filter(is_traceable, found))


class Scrubber:
    """For one exchange: its request, then its response. `count` says how many values were replaced."""

    def __init__(self, credentials: Iterable[str] = ()) -> None:
        self.credentials: set[str] = set()  # those given, and those that were known by their name
        self._rewriter = Rewriter(finder_of(()))
        self._by_name = self._masks = 0
        self.learn(credentials)

    @property
    def count(self) -> int:
        return self._by_name + self._rewriter.count

    @property
    def secrets(self) -> int:
        """`count`, without the values that someone had masked already."""
        return self.count - self._masks - self._rewriter.masks

    def learn(self, credentials: Iterable[str]) -> None:
        if new := set(filter(is_traceable, credentials)) - self.credentials:
            self.credentials |= new
            self._rewriter.use(finder_of(self.credentials))

    def _hidden(self, secret: str, header: str = "") -> str:
        """`header` is for a tool's header, whose value may be content elsewhere, as a project's name is."""
        if patterns.is_masked(secret):
            return secret
        self._by_name += 1
        self._masks += patterns.is_mask(secret)
        if not patterns.is_secret_header(header) or patterns.is_echo_secret(header, secret):
            self.learn([_SCHEME.sub("", secret)])
        return MARKER

    def _pairs(self, text: str, **context: bool) -> str:
        pieces, position = [], 0
        for match in _secret_pairs(text, lambda name, value: patterns.is_secret_parameter(name, value, **context)):
            pieces += [text[position : match.start(2)], self._hidden(unquote_plus(match[2]))]
            position = match.end()
        return "".join(pieces) + text[position:]

    def _url(self, url: str, **context: bool) -> str:
        if user := _USER_INFO.match(url):
            url = user[1] + url[user.end() :]
            self._by_name += 1
            self._masks += patterns.is_mask(unquote(user[2].rpartition(":")[2]))
        start = len(re.split("[?#]", url, maxsplit=1)[0])
        return url[:start] + self._pairs(url[start:], **context)

    def _links(self, header: str) -> str:
        is_callback = "state=" in header  # OAuth's redirect
        return _LINK_IN_HEADER.sub(lambda link: self._url(link[0], in_grant=is_callback), header)

    def _without_secret_headers(self, headers: dict[str, _Value], keep: Iterable[str] = ()) -> dict[str, _Value]:
        kept = {}
        for name, value in headers.items():
            if name in keep or not patterns.is_secret_header(name.lower(), "".join(value)):
                kept[name] = value
            else:
                self._by_name += not all(map(patterns.is_mask, [value] if isinstance(value, str) else value))
        return kept

    def value(self, value: Any) -> Any:
        """For JSON that is no HTTP message."""
        for parent, key in json_paths.places(value, "metadata.*"):
            if isinstance(parent[key], str) and patterns.is_secret_parameter(str(key), ""):
                self.learn([parent[key]])
        # The request of a call that has no HTTP form holds its SDK's arguments.
        if (call := json_paths.first(value, "request")) and not str(json_paths.first(call, "url")).startswith("http"):
            copy = deepcopy(call)
            value = value | {"request": copy} if self._hide(fields.sent_secrets(copy)) else value
        return self._rewriter.value(value)

    def request(self, request: Request) -> Request:
        if not _is_known_to_name_none(request):
            request = self._without_named(request)
        url = self._url(request.url, to_llm=request.address.endpoint is not None)
        headers = self._without_secret_headers(request.headers)
        if url != request.url or headers != request.headers:
            request = replace(request, url=url, headers=headers)
        return self._rewriter.request(request)

    def _without_named(self, request: Request) -> Request:
        count = self.count
        body = self._named_in_body(request)
        self._hide_declared(body, fields.declared_at(request.endpoint))
        if self.count == count:
            return request
        text = json_text.raw(body)
        return replace(request, json=shared(text) or text)

    def _named_in_body(self, request: Request) -> Any:
        body = request.body
        if request.address.protocol == "tool":
            self._hide(fields.keys_among_arguments(body))
            return body
        if request.encoding == "form" or (request.encoding == "text" and re.fullmatch(r"[\w.%-]++=\S*+", body)):
            return _PAIR.sub(self._in_json_field, self._pairs(body, in_grant="grant_type=" in body))
        if request.encoding == "multipart":
            places = [
                (each.get("name", ""), each, "text") for each in body if "text" in each and "filename" not in each
            ]
        else:
            places = [(name, body, name) for name in body] if isinstance(body, dict) else []
        in_grant = any(name == "grant_type" for name, _, _ in places)
        for name, parent, key in places:
            # JSON fields named `key` or `token` are mostly content, so only the plain names count there.
            value, is_plain = parent[key], patterns.is_secret_parameter(name, "", in_grant=in_grant)
            if isinstance(value, str) and (is_plain or (key == "text" and patterns.is_secret_field(name, value))):
                parent[key] = self._hidden(value)
        if request.encoding == "text":
            return _XML_ELEMENT.sub(self._in_element, body) if body.startswith("<") else self._in_json_text(body)
        if request.encoding == "multipart":
            return [part | {"text": self._in_json_text(part["text"])} if "text" in part else part for part in body]
        for parent, key in json_paths.places(body, "query") + json_paths.places(body, "*.query"):
            if isinstance(parent[key], str) and _GRAPHQL.match(parent[key]):
                parent[key] = _GRAPHQL_ARGUMENT.sub(self._in_argument, parent[key])
        self._hide(fields.sent_secrets(body))
        return body

    def _in_argument(self, argument: re.Match[str]) -> str:
        is_secret = patterns.is_secret_field(argument["name"], argument["text"])
        return argument["start"] + self._hidden(argument["text"]) + '"' if is_secret else argument[0]

    def _in_json_field(self, pair: re.Match[str]) -> str:
        value = unquote_plus(pair[2])
        scrubbed = self._in_json_text(value)
        return pair[0] if scrubbed == value else f"{pair[1]}={quote_plus(scrubbed)}"

    def _in_element(self, element: re.Match[str]) -> str:
        is_secret = patterns.is_secret_field(element["name"], element["text"])
        return element["tag"] + self._hidden(element["text"]) if is_secret else element[0]

    def _hide(self, places: Iterable[json_paths.Slot]) -> bool:
        count = self._by_name
        for parent, key in places:
            if key in providers.CREDENTIALS.binary_secret_names:
                parent[key] = self._hidden_bytes(parent[key])
            else:
                parent[key] = self._hidden(parent[key], str(key).lower() if "-" in str(key) else "")
        return self._by_name > count

    def _hidden_bytes(self, in_base64: str) -> str:
        if patterns.is_masked(in_base64):
            return in_base64
        with suppress(ValueError):  # they are no text, so only their base64 can be quoted
            self.learn([base64.b64decode(in_base64).decode()])
        self._hidden(in_base64)
        return patterns.MARKER_IN_BASE64

    def _hide_declared(self, body: Any, declared: Iterable[SecretField]) -> None:
        for field in declared:
            for parent, key in fields.declared_secrets(body, field):
                secret = parent[key].removeprefix(field.prefix)
                parent[key] = parent[key].removesuffix(secret) + (secret and self._hidden(secret))

    def _hide_issued(self, places: Iterable[json_paths.Slot]) -> None:
        """A secret store's entry may be a JSON object, which its client must still be able to parse."""
        for parent, key in places:
            if not (parent[key].startswith("{") and json_text.is_document(data := encode_text(parent[key]))):
                self._hide([(parent, key)])
            elif self._hide(fields.secrets_in_store(entry := json_text.loads(data))):
                parent[key] = json_text.dumps(entry).decode()

    def _in_json_text(self, text: str) -> str:
        """For a form's field or a file that is JSON, or JSON lines as a batch of requests is."""
        documents = [text] if json_text.is_document(encode_text(text)) else text.split("\n")
        for position, document in enumerate(documents):
            is_json = json_text.is_document(data := encode_text(document))
            if is_json and self._hide(fields.sent_secrets(value := json_text.loads(data))):
                documents[position] = json_text.dumps(value).decode() + document[len(document.rstrip()) :]
        return "\n".join(documents)

    def response(self, request: Request, response: Response, keep_headers: Iterable[str] = ()) -> Response:
        headers = self._without_secret_headers(response.headers, keep_headers)
        dropped = ((name, each) for name, values in response.headers.items() if name not in headers for each in values)
        self.learn(credentials_in("", (header for header in dropped if "cookie" in header[0])))
        headers = {name: [*map(self._links, values)] for name, values in headers.items()}
        if subprotocols.HEADER in headers:
            headers[subprotocols.HEADER] = [*map(self._subprotocol, headers[subprotocols.HEADER])]
        if headers != response.headers:
            response = replace(response, headers=headers)
        at_login, count = _LOGIN.search(request.endpoint) is not None, self.count
        declared = fields.declared_at(request.endpoint)
        payloads = tuple(
            self._without_issued(each, declared, at_login=at_login) if declared or fields.may_issue(each) else each
            for each in response.payloads
        )
        response = replace(response, payloads=payloads) if self.count > count else response
        return self._rewriter.response(response)

    def _subprotocol(self, protocol: str) -> str:
        for token in subprotocols.tokens_in(protocol):
            protocol = protocol.replace(token, self._hidden(token))
        return protocol

    def _without_issued(self, payload: Payload, declared: Iterable[SecretField], *, at_login: bool) -> Payload:
        count, content = self.count, content_of(payload)
        if isinstance(content, str) and payload.direction != "send":
            content = _ISSUED_IN_TEXT.sub(
                lambda match: match[0].removesuffix(match["token"]) + self._hidden(match["token"]), content
            )
        elif payload.direction == "send":
            if isinstance(content, dict | list | str):
                encoding: BodyEncoding = "text" if isinstance(content, str) else "json"
                content = self._named_in_body(Request("POST", "", json_text.raw(content), encoding))
        else:
            self._hide_declared(content, declared)
            self._hide_issued(fields.issued_secrets(content, at_login=at_login))
            self._hide(fields.sent_secrets(content) if payload.direction else ())  # a server echoes its settings
        return with_content(payload, content) if self.count > count else payload

    def recording(self, recording: Recording) -> Recording:
        self.learn(credentials_in(recording.request.url, recording.request.headers.items()))
        request = self.request(recording.request)
        response = self.response(request, recording.response)
        if request is recording.request and response is recording.response:
            return recording
        aliases = tuple(map(Scrubber().request, recording.aliases))
        return changed(recording, request=request, response=response, aliases=aliases)


def _is_known_to_name_none(request: Request) -> bool:
    """Whether a large body has no field whose name says that it holds a secret."""

    def finds_any(body: Raw) -> bool:
        reduced = replace(request, json=body)
        return Scrubber()._without_named(reduced) is not reduced

    if not isinstance(request.json, SharedJson) or request.encoding != "json":
        return False
    return searched_items.is_clean(request.json, (request.address.protocol, request.endpoint), finds_any)


def _secret_pairs(text: str, is_secret: Callable[[str, str], bool]) -> list[re.Match[str]]:
    pairs = ((match, unquote_plus(match[2])) for match in _PAIR.finditer(text))
    return [
        match for match, value in pairs if is_secret(unquote_plus(match[1]), value) and not patterns.is_masked(value)
    ]
