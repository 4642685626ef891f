"""Files from OGX, the schema's origin, hold an SDK's arguments and results. This gives what was on the wire."""

import ast
import re
from typing import Any
from urllib.parse import urlencode

from msgspec.structs import replace

from .... import json_paths, json_text, lazy_re
from ....errors import CassetteError
from ....messages.codecs import sse
from ....messages.codecs.payload import encode_text
from ....messages.recording import NO_JSON, Request, Response
from ....scrub.key_shapes import shaped_like_keys
from ....scrub.secret_patterns import is_mask, is_secret_header

_ARGUMENTS = ("extra_body", "extra_query", "extra_headers", "timeout")
_MAY_HOLD_ARGUMENTS = lazy_re.compile(rb'"extra_(?:body|query|headers)"')
_WITH_DEFAULTS = ("/embeddings", "/api/chat", "/api/generate")
_LISTINGS = ("/models", "/api/ps", "/api/tags")
_HEADERS = ["request.body.extra_headers", "request.body.config.http_options.headers"]
_HEADERS += ["response.body.sdk_http_response.headers", "response.body.*.sdk_http_response.headers"]
DATABRICKS = "__databricks__"  # stands for the scheme and host of a workspace


def wire_requests(
    request: Request, endpoint: str | None, *, is_streaming: bool, from_ogx: bool = False
) -> list[Request]:
    """The likeliest wire request, then others that the same arguments may have produced.

    One that is a wire request as it stands may be ours, of format 1. Any other is OGX's, which ignores the host.
    """
    requests = _as_sent(request, endpoint, is_streaming=is_streaming, from_ogx=from_ogx)
    return [replace(each, any_host=True) for each in requests] if from_ogx or requests != [request] else requests


def _as_sent(request: Request, endpoint: str | None, *, is_streaming: bool, from_ogx: bool) -> list[Request]:
    if request.url.startswith(DATABRICKS):
        request = replace(request, url=request.url.replace(DATABRICKS, "https://workspace.cloud.databricks.com", 1))
    path = request.endpoint
    if b'"extra_' in (text := bytes(request.json)) and _MAY_HOLD_ARGUMENTS.search(text):
        request = _with_arguments_applied(request)
    is_empty = len(request.json) < 16 and request.body == {}
    if is_empty and request.method == "POST" and path.endswith(_LISTINGS):
        request, from_ogx = replace(request, method="GET", json=NO_JSON), True
    elif is_empty and request.method in ("GET", "HEAD", "DELETE"):
        request = replace(request, json=NO_JSON)
    requests = _with_sdk_defaults(request, path, is_streaming) if path.endswith(_WITH_DEFAULTS) else [request]
    if endpoint == path and not from_ogx and "/v1/v1/" not in path:
        return requests
    return [replace(each, url=url) for each in requests for url in _urls(each.url, endpoint or "", from_ogx)]


def _with_sdk_defaults(request: Request, path: str, is_streaming: bool) -> list[Request]:
    if not isinstance(body := request.body, dict):
        return [request]
    if path.endswith("/api/embeddings") and "input" in body:  # OGX's name for the ollama SDK's `embed`
        return [replace(request, url=request.url.replace("/api/embeddings", "/api/embed")), request]
    if path.endswith("/embeddings"):
        if body.get("encoding_format") is not None or path.endswith("/api/embeddings"):
            return [request]
        return [request, replace(request, json=json_text.raw(body | {"encoding_format": "base64"}))]
    if "stream" not in body and not is_streaming:
        return [replace(request, json=json_text.raw(body | {"stream": False}))]
    return [request]


def _urls(url: str, endpoint: str, from_ogx: bool) -> list[str]:
    """OGX appends "/v1/completions" to the base URL, where the SDK appends "/completions"."""
    target, mark, query = url.partition("?")
    if re.search("/v1/+v1/", target):
        return [re.sub("/v1/+v1/", "/v1/", target, count=1) + mark + query]
    if not endpoint.startswith("/v1/") or not target.endswith(endpoint):
        return [url]
    base = target.removesuffix(endpoint).rstrip("/")
    sent = base + endpoint.removeprefix("/v1") + mark + query
    if base.count("/") > 2:
        return [sent, url]
    return [url, sent] if from_ogx else [url]


def _with_arguments_applied(request: Request) -> Request:
    body = request.body
    if not isinstance(body, dict) or not any(name in body for name in _ARGUMENTS[:3]):
        return request
    extra_body, extra_query, _, _ = (body.pop(name, None) or {} for name in _ARGUMENTS)
    if not isinstance(extra_body, dict) or not isinstance(extra_query, dict):
        raise CassetteError("request.body: extra_body and extra_query must each be an object or null")
    pairs = [
        (f"{name}[]" if isinstance(value, list) else name, item if isinstance(item, str) else json_text.dumps(item))
        for name, value in extra_query.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    url = request.url + "?&"["?" in request.url] + urlencode(pairs, errors="replace") if pairs else request.url
    return replace(request, url=url, json=json_text.raw(body | extra_body))


def secrets_left_out(text: bytes) -> int:
    """Counts those in the headers among an SDK's arguments and results, which the text keeps and reading drops."""
    if not re.search(rb'"(?:extra_headers|http_options|sdk_http_response)"', text):
        return 0
    document = json_text.loads(text)
    groups = (headers for path in _HEADERS for headers in json_paths.objects(document, path))
    headers = [(name.lower(), str(value)) for group in groups for name, value in group.items()]
    unmasked = [(name, value) for name, value in headers if not is_mask(value)]
    return sum(is_secret_header(name, value) or any(shaped_like_keys(value)) for name, value in unmasked)


def with_normalized_ids(document: dict[str, Any]) -> dict[str, Any]:
    mapping = document.get("id_normalization_mapping")
    if not mapping:
        return document
    if not isinstance(mapping, dict) or not all(isinstance(original, str) for original in mapping.values()):
        raise CassetteError("id_normalization_mapping: expected an object of strings")
    ids = {original: normalized for normalized, original in mapping.items() if original}
    pattern = re.compile("|".join(map(re.escape, sorted(ids, key=len, reverse=True))) or "(?!)")
    messages = {name: document[name] for name in ("request", "response")}
    replaced = json_paths.map_strings(messages, lambda text: pattern.sub(lambda match: ids[match[0]], text))
    return {**document, **replaced}


def error_reply(exception: Any) -> tuple[Any, Any]:
    """The status and body from which the SDK raises this exception again. The status is 0 if there was none."""
    status, body = json_paths.first(exception, "status_code"), json_paths.first(exception, "body")
    message = str(json_paths.first(exception, "message") or "")
    # google-genai's errors have no `status_code`, so only their message tells the reply.
    if not status and (match := re.match(r"([45]\d\d) [^{]{0,80}\. (\{.{0,65536})\Z", message, re.DOTALL)):
        return int(match[1]), _literal(match[2])
    # The openai SDK keeps only the "error" member as `body`, and quotes the whole reply in its message.
    quoted = re.match(r"Error code: \d+ - ([{\[].{0,65536})\Z", message, re.DOTALL)
    whole = quoted and _literal(quoted[1])
    if whole and body in (None, whole, json_paths.first(whole, "error")):
        return status or 0, whole
    if body is None and (text := json_paths.first(exception, "error")):
        body = text
    is_whole = body is None or body == message or (isinstance(body, dict) and "error" in body)
    return status or 0, body if is_whole else {"error": body}


def _literal(text: str) -> Any:
    """Parses a repr of JSON data. Nothing is evaluated."""
    try:
        return json_text.loads(json_text.dumps(ast.literal_eval(text)))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def stream_of_lines(lines: list[str]) -> Response:
    data = encode_text("".join(line.removesuffix("\n") + "\n" for line in lines))
    # A client that recorded lines saw the last event, whether or not a blank line followed it.
    data = data if data.endswith(b"\n\n") else data + b"\n"
    return sse.decode(data) or Response(framing="sse", tail=data.decode("utf-8", "surrogateescape"))
