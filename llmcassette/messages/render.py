"""From recorded values to HTTP messages."""

import base64
from collections.abc import Iterable, Iterator
from http import HTTPStatus

from .. import json_text
from .codecs import eventstream, frames, multipart, ndjson, sse
from .codecs.payload import encode_body, encode_text
from .recording import Request, Response

HeaderList = list[tuple[str, str]]

FORM = "application/x-www-form-urlencoded"
STREAM_TYPES = {
    "sse": "text/event-stream; charset=utf-8",
    "ndjson": "application/x-ndjson",
    "eventstream": "application/vnd.amazon.eventstream",
    "websocket": frames.MEDIA_TYPE,
}
_ENCODERS = {"sse": sse.encode, "ndjson": ndjson.encode, "eventstream": eventstream.encode, "websocket": frames.encode}
REASONS = {status.value: status.phrase for status in HTTPStatus}


def render_request(request: Request) -> tuple[dict[str, str], bytes]:
    headers = dict(request.headers)
    if not request.json:
        return headers, b""
    if request.encoding in ("json", "mapping"):
        return {"content-type": "application/json", **headers}, json_text.reformat(request.json)
    if request.encoding == "multipart":
        boundary = multipart.boundary_of(headers.get("content-type", "")) or multipart.BOUNDARY
        headers["content-type"] = f"multipart/form-data; boundary={boundary}"
        return headers, multipart.encode(request.body, boundary)
    if request.encoding == "form":
        headers.setdefault("content-type", FORM)
    return headers, base64.b64decode(request.body) if request.encoding == "base64" else encode_text(request.body)


def default_content_type(response: Response) -> list[str]:
    if response.framing:
        return [STREAM_TYPES[response.framing]]
    if response.is_listing or (response.payloads and response.payloads[0].json):
        return ["application/json"]
    if not response.payloads:
        return []
    return ["text/plain; charset=utf-8" if response.payloads[0].binary is None else "application/octet-stream"]


def reason_of(response: Response) -> str:
    return response.reason or REASONS.get(response.status, "")


def render_response(response: Response) -> tuple[HeaderList, bytes | Iterator[bytes]]:
    """The headers and the body: bytes, or one piece per event for a stream and for a body that broke."""
    stored = response.headers
    headers = [(name, value) for name, values in stored.items() for value in values] if stored else []
    if "content-type" not in stored and (default := default_content_type(response)):
        headers.append(("content-type", default[0]))
    if response.framing:
        pieces = _ENCODERS[response.framing](response)
        if "content-length" not in stored:
            return headers, pieces
        if response.error:
            return _without_length(headers), pieces
        content = b"".join(pieces)  # a file of lines or events
    elif response.is_listing:
        content = b'{"object":"list","data":[%b]}' % b",".join(map(encode_body, response.payloads))
    else:
        content = encode_body(response.payloads[0]) if response.payloads else b""
    if response.error:
        return _without_length(headers), iter([content])
    if "content-length" in stored:
        if not content:  # the answer to HEAD
            return headers, content
        headers = _without_length(headers)
    headers.append(("content-length", str(len(content))))
    return headers, content


def _without_length(headers: HeaderList) -> HeaderList:
    return [header for header in headers if header[0] != "content-length"]


def render_whole(response: Response) -> tuple[HeaderList, bytes]:
    headers, body = render_response(response)
    return headers, body if isinstance(body, bytes) else b"".join(body)


def header_text(value: object) -> str:
    """Each byte is one character, so `header_bytes` gives the same bytes back. Some clients also take numbers."""
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def header_bytes(text: str) -> bytes:
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:
        return text.encode("utf-8", "replace")


def head_bytes(status: int, reason: str, headers: HeaderList) -> bytes:
    """The status line and headers of HTTP/1.1."""
    lines = [f"HTTP/1.1 {status} {reason}", *(f"{name}: {value}" for name, value in headers), ""]
    return b"".join(header_bytes(line.replace("\r", " ").replace("\n", " ")) + b"\r\n" for line in lines)


def chunked(pieces: Iterable[bytes]) -> Iterator[bytes]:
    yield from (b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces if piece)
    yield b"0\r\n\r\n"
