"""Requests as cassettes of format 1 hold them. These rules are frozen, and serve only to find such recordings.

They took some content for a secret, such as `key=report-2024.pdf` and "sk-learn-RandomForestClassifier".
"""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, unquote_plus, urlencode, urlsplit

from msgspec.structs import replace

from .. import json_paths, json_text, providers
from ..messages.recording import Request
from .replace_text import Rewriter, Span
from .secret_patterns import AMBIGUOUS, MARKER, is_masked, is_secret_header

_SHAPE = re.compile(
    r"(?=[sgxphfnrecjtloAy-])(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[23][0-9A-F]))"
    r"(?:(?:sk|csk|xai|pplx|nvapi|tvly)-(?P<dashed>[A-Za-z0-9_-]{20,}+)"
    r"|(?:gsk|hf|fw|r8|ek|gh[pousr])_[A-Za-z0-9]{24,}+"
    r"|(?:github_pat|lsv2_pt|lsv2_sk|tgp_v1|pcsk|jina)_[A-Za-z0-9_-]{30,}+"
    r"|-----BEGIN[ A-Z]{1,12}PRIVATE KEY-----(?:[A-Za-z0-9+/=\s]|\\[nr]){40,}+(?:-----END[ A-Z]{1,24}-----)?"
    r"|(?:org-|proj_)(?=[a-z0-9]{0,23}[A-Z])[A-Za-z0-9]{24}(?![A-Za-z0-9])"
    r"|A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])|ABSKQmVkcm9ja[A-Za-z0-9+/]{20,}+=*+"
    r"|AIza[A-Za-z0-9_-]{30,45}+(?![A-Za-z0-9_-])|ya29\.[A-Za-z0-9_-]{20,}+(?:\.[A-Za-z0-9_-]{20,}+)*+)"
)
_BLOB = re.compile(r"(?:data:[^,]{0,100},)?+[A-Za-z0-9+/=_-]{512,}+")
_RANDOM = re.compile(r"[A-Za-z0-9]{16}|[A-Z][a-z]?\d|\d[A-Z]|[a-z][A-Z]|\d{6}|^(?:proj|ant|svcacct|admin|or)-")
_DENSE = re.compile(r"[A-Za-z0-9]{16}|(?i:secret|token|key)")
_NAME = re.compile(r"[/\s]|^[a-z]+(?:[-_.:][a-z]+)*(?:[-_.:]?\d{1,4})?$")
_SIGNING = r"x-(?:amz|goog)-(?:signature|credential|security-token)|api[-_]?key|access_?token"
_SIGNED = re.compile(rf"{_SIGNING}|sig|signature", re.IGNORECASE)
_ALWAYS = re.compile(
    rf"{_SIGNING}|(?:refresh|id|auth|api|subject|actor|session|webidentity)[-_]?token|(?:client|api)_?secret"
    r"|client_assertion|password|passwd|subscription-key|code_verifier|(?:secret|private|access)_?key",
    re.IGNORECASE,
)
_PAIR = re.compile(r"(?:^|(?<=[?&#]))([^?&#=]++)=([^&#]++)")
_NESTED = {
    r"(?:/v1/messages|/anthropic/models/[^/]+:(?:streamR|r)awPredict)/?$": ("mcp_servers.*.authorization_token",),
    r"/chat/completions/?$": ("data_sources.*.parameters.authentication.key",),
    r"(?:^|/v1|/openai)/responses(?:/|$)": ("tools.*.authorization", "tools.*.headers.*"),
}
_IN_BRACKETS = re.compile(r"<[^<>]{0,78}>")

Masks = frozenset[tuple[bool, str, str]]  # whether it is in the query, the name, and the value


def shaped_like_keys(text: str) -> list[Span]:
    found = () if _BLOB.fullmatch(text) else ((match, match["dashed"]) for match in _SHAPE.finditer(text))
    return [(*each.span(), MARKER) for each, rest in found if not rest or (len(rest) <= 400 and _RANDOM.search(rest))]


def _is_opaque(value: str) -> bool:
    return len(value) >= 12 and (_DENSE.search(value) is not None or _NAME.search(value) is None)


def _is_secret(name: str, in_grant: bool) -> bool:
    return _ALWAYS.fullmatch(name) is not None or (in_grant and name in ("code", "assertion", "device_code"))


def _in_header(name: str, value: str) -> Iterator[str]:
    if re.search("org|project", name):
        if not name.startswith(("openai-", "anthropic-")):
            return
    elif name.endswith("key") and "api" not in name and not _is_opaque(value):
        return
    if "cookie" in name:
        yield from (cookie.partition("=")[2].strip('" ') for cookie in value.split(";"))
    elif value.startswith("AWS4-"):
        yield from re.findall(r"(?:Credential|Signature)=([^/, ]+)", value)
    else:
        yield (token := value.strip().rpartition(" ")[2])
        with suppress(ValueError):
            yield base64.b64decode(token).decode().partition(":")[2] if value.startswith("Basic ") else ""


def scrubbed(request: Request, url: str, headers: Iterable[tuple[str, str]]) -> Request:
    """`url` and `headers` are those that it was sent with."""
    secrets = {unquote(urlsplit(url).password or "")}
    for name, value in headers:
        secrets.update(_in_header(name.lower(), value) if is_secret_header(name.lower(), value) else ())

    def hidden(secret: str) -> str:
        secrets.add(secret)
        return secret if is_masked(secret) else MARKER

    def pairs(text: str, *, to_llm: bool = False, in_grant: bool = False) -> str:
        def pair(match: re.Match[str]) -> str:
            name, value = unquote_plus(match[1]), unquote_plus(match[2])
            is_secret = _is_secret(name, in_grant) or (name.lower() in AMBIGUOUS and (to_llm or _is_opaque(value)))
            return f"{match[1]}={hidden(value)}" if is_secret and not is_masked(value) else match[0]

        return _PAIR.sub(pair, text)

    body = request.body
    if request.encoding == "form" or (request.encoding == "text" and re.fullmatch(r"[\w.%-]++=\S*+", body)):
        body = pairs(body, in_grant="grant_type=" in body)
    for parent, key in _secret_fields(request, body):
        parent[key] = hidden(parent[key]) if isinstance(parent[key], str) else parent[key]
    base, mark, query = re.sub(r"^([A-Za-z][\w+.-]{0,30}://)[^/?#]*@", r"\1", request.url).partition("?")
    url = base + mark + pairs(query, to_llm=providers.endpoint_for(request.endpoint) is not None)
    long = [each for each in secrets if len(each) >= 12 and not is_masked(each) and each not in MARKER]
    echoes = [re.escape(form) for each in long for form in (each, quote(each, safe="", errors="replace"))]

    def find(text: str) -> list[Span]:
        spans = [match.span() for echo in echoes for match in re.finditer(echo, text)]
        for match in _PAIR.finditer(text) if re.fullmatch(r"https?://\S++", text) else ():
            if _SIGNED.fullmatch(unquote_plus(match[1])) and len(value := unquote_plus(match[2])) >= 12:
                spans += [] if is_masked(value) else [match.span(2)]
        return [*shaped_like_keys(text), *((*span, MARKER) for span in spans)]

    return Rewriter(find).request(replace(request, url=url, json=request.json and json_text.raw(body)))


def _secret_fields(request: Request, body: Any) -> Iterator[json_paths.Place]:
    if request.encoding == "multipart":
        fields = [(each.get("name", ""), each, "text") for each in body if "text" in each and "filename" not in each]
    else:
        fields = [(name, body, name) for name in body] if isinstance(body, dict) else []
    in_grant = any(name == "grant_type" for name, _, _ in fields)
    yield from ((parent, key) for name, parent, key in fields if _is_secret(name, in_grant))
    for path in (path for ending, paths in _NESTED.items() if re.search(ending, request.endpoint) for path in paths):
        places = json_paths.places(body, path)
        yield from (place for place in places if path[-1] != "*" or is_secret_header(str(place[1]).lower()))


def _fields(request: Request) -> dict[tuple[bool, str], Any]:
    body = dict(parse_qsl(request.body)) if request.encoding == "form" else request.body
    fields = {(False, name): value for name, value in body.items()} if isinstance(body, dict) else {}
    return fields | {(True, name): value for name, value in request.address.query}


def masks_in(request: Request) -> Masks:
    """In format 1, any `<word>` under a name such as `key` stands for a secret, or for no such field."""
    if not re.search(rb"<|%3[Cc]|\\u003[Cc]", request.url.encode(errors="replace") + bytes(request.json)):
        return frozenset()
    fields = ((*place, value) for place, value in _fields(request).items() if isinstance(value, str))
    return frozenset(each for each in fields if each[1].lower() in AMBIGUOUS and _IN_BRACKETS.fullmatch(each[2]))


def with_other_masks(request: Request, stored: Iterable[Masks]) -> Iterator[Request]:
    """Without its own masks, and with each set of the cassette's in the place of its secrets."""
    if own := masks_in(request):
        yield _with_fields(request, [(in_query, name, MARKER) for in_query, name, _ in own])
    for masks in stored:
        fields = _fields(request)
        if all(fields.get((in_query, name)) in (None, MARKER, mask) for in_query, name, mask in masks):
            yield _with_fields(request, masks)


def _with_fields(request: Request, fields: Iterable[tuple[bool, str, str]]) -> Request:
    def with_pair(text: str, name: str, value: str) -> str:
        return "&".join(
            [*(each for each in text.split("&") if each.partition("=")[0] != name), urlencode({name: value})]
        )

    (base, _, query), body = request.url.partition("?"), request.body
    for in_query, name, value in fields:
        if in_query:
            query = with_pair(query, name, value)
        elif request.encoding == "form":
            body = with_pair(body, name, value)
        elif isinstance(body, dict):
            body[name] = value
    return replace(request, url=f"{base}?{query}", json=request.json and json_text.raw(body))
