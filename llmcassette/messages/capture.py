"""From HTTP messages to recorded values."""

import base64
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import urlencode

from msgspec import Raw
from msgspec.structs import replace

from .. import json_text
from ..errors import CassetteError
from ..json_text import Json
from ..providers.base import Endpoint
from . import request_headers
from .codecs import eventstream, frames, multipart, ndjson, sse
from .codecs.compression import decompress
from .codecs.payload import as_text, decode_body, encode_line
from .recording import BodyEncoding, Break, Headers, Payload, Request, Response, llm_endpoint_of
from .render import FORM, REASONS, STREAM_TYPES, default_content_type, render_whole
from .shared_json import LARGE, SharedJson, shared

# These describe one transfer of a body. Replay works them out anew.
_TRANSFER_HEADERS = ("content-length", "content-encoding", "transfer-encoding")


def capture_request(method: str, url: str, headers: Mapping[str, str], content: bytes) -> Request:
    """`headers` answers to lower-case names. Only those that say what is asked for are kept."""
    body, encoding = _request_body(headers, content)
    return with_selected_headers(Request(method.upper(), url, json=body, encoding=encoding, wire=True), headers)


def with_selected_headers(request: Request, headers: Mapping[str, str]) -> Request:
    kept = request_headers.selected(headers, request.url)
    return replace(request, headers=kept.stored, header_digests=kept.digests, other_headers=kept.joint_digest)


def _request_body(headers: Mapping[str, str], content: bytes) -> tuple[Raw | SharedJson, BodyEncoding]:
    if len(content) >= LARGE and json_text.opening_of(content).startswith((b"{", b"[")) and (body := shared(content)):
        return body, "json"
    if not content or json_text.is_document(content):
        return Raw(content), "json"
    content_type = headers.get("content-type") or ""
    if encoding := headers.get("content-encoding"):
        with suppress(CassetteError):
            return _request_body({"content-type": content_type}, decompress(content, encoding))
    kind, value = _described_body(content_type, content)
    return json_text.raw(value), kind


def _described_body(content_type: str, content: bytes) -> tuple[BodyEncoding, Json]:
    # A vcrpy cassette's content type may have been filtered out, or name the boundary of another run.
    may_be_multipart = not content_type or "multipart/form" in content_type
    opening = re.match(rb"--([!-~]{1,70})\r\n", content) if may_be_multipart else None
    boundary = opening[1].decode() if opening else multipart.boundary_of(content_type)
    if boundary and (parts := multipart.decode(content, boundary)) is not None:
        return "multipart", parts
    text = as_text(content)
    if text is None:
        return "base64", base64.b64encode(content).decode()
    return "form" if media_type(content_type) == FORM else "text", text


def as_form(request: Request) -> Request:
    return replace(request, json=json_text.raw(urlencode(request.body, doseq=True, errors="replace")), encoding="form")


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def grouped(headers: Iterable[tuple[str, str]]) -> Headers:
    groups: Headers = {}
    for name, value in headers:
        groups.setdefault(name.lower(), []).append(value)
    return groups


def plain_body(headers: Headers, content: bytes, *, partial: bool = False) -> tuple[Headers, bytes]:
    """Decompressed, with the headers that fit it."""
    if not content:
        return headers, content
    content = decompress(content, ",".join(headers.get("content-encoding", ())), partial=partial)
    plain = {name: values for name, values in headers.items() if name != "content-encoding"}
    return plain | ({"content-length": [str(len(content))]} if "content-length" in plain else {}), content


def capture_response(
    request: Request, status: int, reason: str | None, headers: Headers, content: bytes, error: Break | None = None
) -> Response:
    """`content` comes from `plain_body`, unless it is to be kept in its content encoding."""
    content_type = "".join(headers.get("content-type", ())[:1])
    if status == 101 and content_type == frames.MEDIA_TYPE:
        kept = {name: values for name, values in headers.items() if name not in ("content-type", *_TRANSFER_HEADERS)}
        return Response(status, payloads=frames.decode(content), framing="websocket", headers=kept, error=error)
    if content and "content-encoding" in headers:
        response, dropped = Response(payloads=(Payload(binary=content),)), {"content-length", "transfer-encoding"}
    else:
        response, dropped = _decoded(request, media_type(content_type), content), set(_TRANSFER_HEADERS)
    endpoint = llm_endpoint_of(request, replace(response, status=status))
    is_download = response.is_streaming and not (endpoint and endpoint.generates) and error is None
    is_download = is_download and ("content-length" in headers or media_type(content_type) != "text/event-stream")
    if is_download and render_whole(response)[1] != content:
        response = Response(payloads=(decode_body(content),))
    if request.method == "HEAD" or (is_download and response.is_streaming):
        dropped.discard("content-length")
    if endpoint:
        response = _labelled(endpoint, response, status, tidy=response.is_streaming or "json" in content_type)
    kept = {name: values for name, values in headers.items() if name not in dropped}
    if kept.setdefault("content-type", []) == default_content_type(response):
        del kept["content-type"]
    reason = reason if reason and reason != REASONS.get(status) else None
    return replace(response, status=status, reason=reason, headers=kept, error=error)


def _decoded(request: Request, kind: str, content: bytes) -> Response:
    if not content:
        return Response()
    stream = None
    endpoint = request.address.endpoint
    undeclared = not kind or (endpoint is not None and endpoint.generates)
    if kind == "text/event-stream" or (undeclared and re.match(rb"\s*(?:data|event):", content)):
        stream = sse.decode(content)
    elif kind == STREAM_TYPES["eventstream"] or (undeclared and content[0] == 0):
        stream = eventstream.decode(content)
    elif re.search("ndjson|jsonl|stream\\+json", kind) or (
        undeclared and re.match(rb"\{[^\n]*\}\r?\n\{", content) and not json_text.is_document(content)
    ):
        stream = ndjson.decode(content)
    return stream or Response(payloads=(decode_body(content),))


def _labelled(endpoint: Endpoint, response: Response, status: int, *, tidy: bool) -> Response:
    """An LLM API's JSON counts by its value, so its spelling is tidied. Files that the API serves are left exact."""
    label = endpoint.chunk_label if response.is_streaming else endpoint.label
    if label is None:
        return response
    payloads = []
    for payload in response.payloads:
        may_be_json = tidy and not payload.json and response.framing != "eventstream"
        if may_be_json and json_text.is_document(data := encode_line(payload)):
            payload = replace(payload, json=Raw(json_text.reformat(data)), text=None)
        if payload.json:
            value = payload.data
            failed = status >= 400 or (isinstance(value, dict) and value.get("error") and "id" not in value)
            name = None if failed else label(value, payload.event) if callable(label) else label
            is_whole = tidy and not response.is_streaming
            payload = Payload(label=name, json=json_text.raw(value)) if is_whole else replace(payload, label=name)
        payloads.append(payload)
    return replace(response, payloads=tuple(payloads))
