"""Between recordings and vcrpy's interactions, in every layout that its users have."""

import json
import re
from typing import Any

from msgspec.structs import replace

from ... import json_text, lazy_re
from ...errors import CassetteError
from ...messages import capture, render
from ...messages.codecs.compression import GZIP_MAGIC
from ...messages.codecs.payload import as_text, encode_text
from ...messages.recording import Headers, Recording, Request, Response, changed
from ...messages.render import header_text

# Some suites mask every header, and so also those that say how to read a body.
_MASK = lazy_re.compile(r"\W*(?:redacted|filtered|scrubbed|placeholder|dummy|x*)\W*", re.IGNORECASE)


def recordings_from(document: Any) -> list[Recording]:
    """With every header, and so not yet scrubbed. `metadata` goes with the first recording."""
    interactions = document["interactions"] or []
    if not isinstance(interactions, list):
        raise CassetteError("interactions: expected a list")
    recordings = []
    for position, interaction in enumerate(interactions):
        try:
            recordings.append(_recording(interaction))
        except CassetteError as error:
            raise CassetteError(f"interaction {position + 1}: {error}") from None
    for name, traffic in document.items():
        if str(name).endswith("_interactions") and traffic:
            raise CassetteError(f"it holds `{name}`: WebSocket and gRPC traffic cannot be replayed, only HTTP")
    return with_metadata(recordings, document.get("metadata"))


def with_metadata(recordings: list[Recording], metadata: Any) -> list[Recording]:
    if not metadata or metadata == metadata_of(recordings):
        return recordings
    first, *rest = recordings or [Recording(Request("", ""), Response())]
    return [changed(first, extra=(first.extra or {}) | {"metadata": json_text.loads(_json(metadata))}), *rest]


def metadata_of(recordings: list[Recording]) -> Any:
    return next((each.extra["metadata"] for each in recordings if each.extra and "metadata" in each.extra), None)


def _recording(interaction: Any) -> Recording:
    if not isinstance(interaction, dict):
        raise CassetteError("expected a mapping with `request` and `response`")
    if not {"request", "response"} & interaction.keys():
        kind = "a WebSocket message" if "direction" in interaction else "gRPC, WebSocket or other traffic"
        raise CassetteError(f"it is not HTTP, but {kind}: it has no `request` and `response`")
    for name in ("request", "response"):
        if not isinstance(interaction.get(name), dict):
            raise CassetteError(f"`{name}` is missing, or not a mapping")
    request = request_from(interaction["request"])
    recording = Recording(request, response_from(request, interaction["response"]))
    return replace(recording, aliases=(capture.as_form(request),)) if request.encoding == "mapping" else recording


def request_from(stored: dict[str, Any]) -> Request:
    method, url = stored.get("method"), stored.get("uri")
    if not isinstance(method, str | bytes) or not isinstance(url, str | bytes):
        raise CassetteError("request: `method` or `uri` is missing, or not a string")
    headers = {name: ", ".join(values) for name, values in headers_from(stored.get("headers")).items()}
    body = stored.get("body")
    is_mapping = False
    if parsed := _parsed_body(stored):
        body = _json(*parsed)
    elif isinstance(body, list) and body and all(isinstance(piece, bytes) for piece in body):
        body = b"".join(body)
    elif isinstance(body, dict | list):
        is_mapping, body = isinstance(body, dict), _json(body)
    readable = {name: value for name, value in headers.items() if not _is_masked(name, value)}
    request = capture.capture_request(header_text(method), header_text(url), readable, _content(body, "request.body"))
    if is_mapping and request.encoding == "json" and "json" not in (declared := headers.get("content-type", "")):
        request = capture.as_form(request) if "urlencoded" in declared else replace(request, encoding="mapping")
    # The body is stored decoded, and may be sent with other white space.
    kept = {name: value for name, value in headers.items() if name not in ("content-length", "content-encoding")}
    return replace(request, headers=kept)


def response_from(request: Request, stored: dict[str, Any]) -> Response:
    status: Any = stored.get("status_code", stored.get("status"))
    reason = None
    if isinstance(status, dict):
        status, reason = status.get("code"), status.get("message")
    if isinstance(status, str) and status.isdecimal() and len(status) == 3:
        status = int(status)
    if not isinstance(status, int) or not 100 <= status <= 999:
        raise CassetteError("response: `status.code` is missing, or not an HTTP status")
    body = stored.get("content", stored.get("body"))
    given = headers_from(stored.get("headers"))
    headers = {name: values for name, values in given.items() if not _is_masked(name, values[0])}
    if parsed := _parsed_body(stored):
        is_sse = "text/event-stream" in "".join(headers.get("content-type", ())).lower()
        body = b"".join(map(_event, *parsed)) if is_sse and isinstance(parsed[0], list) else _json(*parsed)
    elif isinstance(body, dict) and (not body or "string" in body):
        body = body.get("string")
    try:
        content = _content(body, "its value")
        if "content-encoding" in given.keys() - headers.keys() and content.startswith(GZIP_MAGIC):
            headers["content-encoding"] = ["gzip"]
        headers, content = capture.plain_body(headers, content)
    except CassetteError as error:
        raise CassetteError(f"response.body: {error}") from None
    response = capture.capture_response(request, int(status), reason and header_text(reason), headers, content)
    if "content-type" in given.keys() - headers.keys():
        response.headers.pop("content-type", None)  # it follows from the body
    return response


def _is_masked(name: str, value: str) -> bool:
    return name.startswith("content-") and bool(value) and _MASK.fullmatch(value) is not None


def _parsed_body(stored: dict[str, Any]) -> list[Any]:
    """The one that stands beside `body` or within it, if any."""
    holders = (stored, stored.get("body"))
    return [each["parsed_body"] for each in holders if isinstance(each, dict) and "parsed_body" in each][:1]


def _event(data: Any) -> bytes:
    return b"data: %b\n\n" % (b"[DONE]" if data == "[DONE]" else _json(data))


def headers_from(stored: Any) -> Headers:
    pairs = stored.items() if hasattr(stored, "items") else stored or ()
    try:
        return capture.grouped(
            (header_text(name), header_text(value))
            for name, values in pairs
            for value in (values if isinstance(values, list | tuple) else [values])
            if value is not None
        )
    except (TypeError, ValueError):
        raise CassetteError("headers: expected a mapping of names to values") from None


def _json(value: Any) -> bytes:
    try:
        return json.dumps(value, default=header_text, separators=(",", ":")).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise CassetteError(f"a parsed body or the metadata is not JSON: {error}") from None


def _content(body: Any, place: str) -> bytes:
    if hasattr(body, "read"):
        body = body.read()
    elif hasattr(body, "__next__"):
        return b"".join(_content(bytes([piece]) if isinstance(piece, int) else piece, place) for piece in body)
    if body is None or isinstance(body, bytes | bytearray | memoryview):
        return bytes(body or b"")
    if not isinstance(body, str):
        raise CassetteError(f"{place} is neither text nor bytes")
    return encode_text(body)


def _readable(content: bytes) -> str | bytes:
    text = as_text(content)
    return content if text is None else text


def request_to(request: Request) -> dict[str, Any]:
    headers, content = render.render_request(request)
    body = request.body if request.encoding == "mapping" else _readable(content) or None
    listed = {name: [value] for name, value in (request.headers if request.encoding == "mapping" else headers).items()}
    return {"method": request.method, "uri": request.url, "body": body, "headers": listed}


def response_to(response: Response) -> dict[str, Any]:
    headers, content = render.render_whole(response)
    status = {"code": response.status, "message": render.reason_of(response)}
    return {"status": status, "headers": capture.grouped(headers), "body": {"string": content}}


def document_of(recordings: list[Recording]) -> dict[str, Any]:
    """Of those that have an HTTP form."""
    interactions = []
    for recording in recordings:
        if recording.replayable:
            response = response_to(recording.response)
            response["body"]["string"] = _readable(response["body"]["string"])
            interactions.append({"request": request_to(recording.request), "response": response})
    metadata = metadata_of(recordings)
    return {"version": 1, "interactions": interactions, **({"metadata": metadata} if metadata else {})}
