"""Takes secrets out of requests and responses."""

import base64
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, unquote_plus, urlsplit

from msgspec.structs import replace

from ..messages import json_paths, json_text
from ..messages.recording import Recording, Request, Response, changed
from . import secret_patterns as patterns
from .replace_text import Rewriter, content_of, literals, with_content
from .secret_patterns import MARKER, Span

_USER_INFO = re.compile(r"^([A-Za-z][\w+.-]{0,30}://)[^/?#]*@")
_PAIR = re.compile(r"(?:^|(?<=[?&#]))([^?&#=]++)=([^&#]++)")
_LINK = re.compile(r"https?://\S++")
_LINK_IN_HEADER = re.compile(r"(?:https?:)?/[^\s<>]*+")
_LOGIN = re.compile(r"(?:token|login|sign-?in|auth|authenticate|credential|session)s?/?$", re.IGNORECASE)


def without_keys(text: str) -> str:
    """For the names of tests, whose parameters may be keys."""
    return Rewriter(patterns.shaped_like_keys).text(text)


def credentials_in(url: str, headers: Iterable[tuple[str, str]]) -> set[str]:
    """What a message authenticates with, so that echoes of it can be found."""
    found = {unquote(urlsplit(url).password or "")}
    for name, value in headers:
        name = name.lower()
        if not patterns.is_secret_header(name, value) or not patterns.is_echo_secret(name, value):
            continue
        if "cookie" in name:
            cookies = value.split(";")[: 1 if name.startswith("set-") else None]
            found.update(cookie.partition("=")[2].strip('" ') for cookie in cookies)
        elif value.startswith("AWS4-"):
            found.update(re.findall(r"(?:Credential|Signature)=([^/, ]+)", value))
        else:
            token = value.strip().rpartition(" ")[2]
            found.add(token)
            if value.startswith("Basic "):
                with suppress(ValueError):
                    found.add(base64.b64decode(token).decode().partition(":")[2])
    return found


class Scrubber:
    """For one exchange: its request, then its response. `count` says how many secrets were replaced."""

    def __init__(self, credentials: Iterable[str] = ()) -> None:
        self._credentials: dict[str, str] = {}
        self._find_credentials = literals(self._credentials)
        self._rewriter = Rewriter(self._find)
        self._by_name = 0
        self.named: set[str] = set()  # the secrets that were known by their name
        self.learn(credentials)

    @property
    def count(self) -> int:
        return self._by_name + self._rewriter.count

    def learn(self, credentials: Iterable[str]) -> None:
        for credential in credentials:
            if (
                len(credential) >= patterns.MIN_CREDENTIAL
                and not patterns.is_masked(credential)
                and credential not in MARKER
            ):
                self._credentials |= dict.fromkeys((credential, quote(credential, safe="", errors="replace")), MARKER)

    def _find(self, text: str) -> list[Span]:
        if len(text) < patterns.MIN_CREDENTIAL:
            return []
        spans = patterns.shaped_like_keys(text) + self._find_credentials(text)
        if text.startswith("http") and _LINK.fullmatch(text):
            spans += [(*match.span(2), MARKER) for match in _secret_pairs(text, patterns.is_secret_in_link)]
        return spans

    def _hidden(self, secret: str) -> str:
        if patterns.is_masked(secret):
            return secret
        self._by_name += 1
        self.named.add(secret)
        self.learn([secret])
        return MARKER

    def _pairs(self, text: str, **context: bool) -> str:
        pieces, position = [], 0
        for match in _secret_pairs(text, lambda name, value: patterns.is_secret_parameter(name, value, **context)):
            pieces += [text[position : match.start(2)], self._hidden(unquote_plus(match[2]))]
            position = match.end()
        return "".join(pieces) + text[position:]

    def _url(self, url: str, **context: bool) -> str:
        url, users = _USER_INFO.subn(r"\1", url)
        self._by_name += users
        base, mark, query = url.partition("?")
        return base + mark + self._pairs(query, **context)

    def _links(self, header: str) -> str:
        is_callback = "state=" in header  # OAuth's redirect
        return _LINK_IN_HEADER.sub(lambda link: self._url(link[0], in_grant=is_callback), header)

    def _without_secret_headers(self, headers: dict[str, Any], keep: Iterable[str] = ()) -> dict[str, Any]:
        kept = {}
        for name, value in headers.items():
            if name in keep or not patterns.is_secret_header(name.lower(), "".join(value)):
                kept[name] = value
            else:
                self._by_name += not patterns.is_masked("".join(value).removeprefix("Bearer "))
        return kept

    def value(self, value: Any) -> Any:
        """For JSON that is no HTTP message."""
        for parent, key in json_paths.places(value, "metadata.*"):
            if isinstance(parent[key], str) and patterns.is_secret_parameter(str(key), ""):
                self.learn([parent[key]])
        return self._rewriter.value(value)

    def request(self, request: Request) -> Request:
        count = self.count
        body = self._named_in_body(request)
        if self.count > count:
            request = replace(request, json=json_text.raw(body))
        url = self._url(request.url, to_llm=request.address.endpoint is not None)
        headers = self._without_secret_headers(request.headers)
        if url != request.url or headers != request.headers:
            request = replace(request, url=url, headers=headers)
        return self._rewriter.request(request)

    def _named_in_body(self, request: Request) -> Any:
        body, endpoint = request.body, request.address.endpoint
        if request.encoding == "form" or (request.encoding == "text" and re.fullmatch(r"[\w.%-]++=\S*+", body)):
            return self._pairs(body, in_grant="grant_type=" in body)
        if request.encoding == "multipart":
            places = [
                (each.get("name", ""), each, "text") for each in body if "text" in each and "filename" not in each
            ]
        else:
            places = [(name, body, name) for name in body] if isinstance(body, dict) else []
        in_grant = any(name == "grant_type" for name, _, _ in places)
        for name, parent, key in places:
            # JSON fields named `key` or `token` are mostly content, so only the plain names count there.
            if isinstance(parent[key], str) and patterns.is_secret_parameter(name, "", in_grant=in_grant):
                parent[key] = self._hidden(parent[key])
        for path in endpoint.request_secrets if endpoint else ():
            for parent, key in json_paths.places(body, path):
                if isinstance(parent[key], str) and (path[-1] != "*" or patterns.is_secret_header(str(key).lower())):
                    parent[key] = self._hidden(parent[key])
        return body

    def response(self, request: Request, response: Response, keep_headers: Iterable[str] = ()) -> Response:
        headers = self._without_secret_headers(response.headers, keep_headers)
        dropped = ((name, each) for name, values in response.headers.items() if name not in headers for each in values)
        self.learn(credentials_in("", (header for header in dropped if "cookie" in header[0])))
        headers = {name: [*map(self._links, values)] for name, values in headers.items()}
        if headers != response.headers:
            response = replace(response, headers=headers)
        count = self.count
        content = _with_issued_tokens(request, response, self._hidden)
        if self.count > count:
            response = replace(response, payloads=(with_content(response.payloads[0], content),))
        return self._rewriter.response(response)

    def recording(self, recording: Recording) -> Recording:
        self.learn(credentials_in(recording.request.url, recording.request.headers.items()))
        request = self.request(recording.request)
        response = self.response(request, recording.response)
        if request is recording.request and response is recording.response:
            return recording
        aliases = tuple(map(Scrubber().request, recording.aliases))
        return changed(recording, request=request, response=response, aliases=aliases)


def _secret_pairs(text: str, is_secret: Callable[[str, str], bool]) -> list[re.Match[str]]:
    pairs = ((match, unquote_plus(match[2])) for match in _PAIR.finditer(text))
    return [
        match for match, value in pairs if is_secret(unquote_plus(match[1]), value) and not patterns.is_masked(value)
    ]


def _with_issued_tokens(request: Request, response: Response, change: Callable[[str], str]) -> Any:
    """The body of a token exchange's reply, with each token in it changed."""
    if request.address.endpoint or response.is_streaming or len(response.payloads) != 1:
        return None
    content = content_of(response.payloads[0])
    if isinstance(content, str):
        return patterns.ISSUED_IN_TEXT.sub(
            lambda match: match[0].removesuffix(match["token"]) + change(match["token"]), content
        )
    if isinstance(content, dict):
        at_login = _LOGIN.search(request.endpoint) is not None
        for parent, key in (place for path in ("*", "*.*", "*.*.*") for place in json_paths.places(content, path)):
            token = parent[key]
            if (
                isinstance(token, str)
                and token
                and patterns.is_issued_token(str(key), at_login=at_login and len(token) > 5)
            ):
                parent[key] = change(token)
    return content


def issues_token(recording: Recording) -> bool:
    """Whether replay would hand the client a token that no server accepts."""
    tokens: list[str] = []

    def note(token: str) -> str:
        tokens.append(token)
        return token

    _with_issued_tokens(recording.request, recording.response, note)
    return any(map(patterns.is_masked, tokens))
