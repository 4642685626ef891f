"""Reads our schema. Files as we write them decode straight into values; others are reshaped first."""

import base64
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct, field
from msgspec.structs import replace

from ... import json_text, limits
from ...errors import CassetteError
from ...messages import capture
from ...messages.recording import (
    FORMAT,
    NO_JSON,
    BodyEncoding,
    Break,
    Delay,
    Framing,
    Payload,
    Recording,
    Request,
    Response,
)
from .decoding import TOO_DEEP, parse_json
from .defaults import default_done, default_framing
from .ogx import sdk_arguments, vertex

_Extra = dict[str, Any] | None
_CONTENT = ("__data__", "__text__", "__base64__")


class NotARecording(CassetteError):
    """JSON that has neither a request nor a response."""


class _Request(Struct, forbid_unknown_fields=True):
    url: str
    method: str = "POST"
    headers: dict[str, str] | None = None
    body: Raw = NO_JSON
    body_encoding: BodyEncoding = "json"
    endpoint: str | None = None
    model: str | None = None
    wire: bool = False
    other_headers: str = ""
    extra: _Extra = field(default=None, name="__extra__")


class _Response(Struct, forbid_unknown_fields=True):
    body: Payload | tuple[Payload, ...] | None
    is_streaming: bool = False
    status: Annotated[int, Meta(ge=100, le=999)] = 200
    reason: str | None = None
    headers: dict[str, str | list[str]] | None = None
    preview: str | None = None
    framing: Framing | None = None
    newline: Literal["\n", "\r\n", "\r"] = "\n"
    space: bool = True
    done: bool | None = None
    tail: str = ""
    error: Break | None = None
    delays: tuple[Delay, ...] = ()
    bound: tuple[str, ...] = ()
    extra: _Extra = field(default=None, name="__extra__")


class _Recording(Struct, forbid_unknown_fields=True):
    request: _Request
    response: _Response
    test_id: str | None = None
    unfinished: bool = False
    format: Annotated[int, Meta(ge=1, le=FORMAT)] = 1
    extra: _Extra = field(default=None, name="__extra__")


_decode = msgspec.json.Decoder(_Recording).decode
_split = msgspec.json.Decoder(list[Raw] | dict[str, Raw]).decode
_ARRAY = re.compile(rb"\s*\[")
_SPACE = re.compile(r"[\s,:]*")


def read(data: bytes) -> list[Recording]:
    """`data` is UTF-8 JSON."""
    if json_text.may_hold_huge_number(data):
        _parsed(data)
    if not is_array(data):
        return [_recording(Raw(data))]
    recordings = []
    for position, source in enumerate(_sources(data)):
        try:
            recordings.append(_recording(source))
        except CassetteError as error:
            is_stray = isinstance(error, NotARecording) and not re.search(rb'"(?:request|response)"\s*:', data)
            raise (NotARecording if is_stray else CassetteError)(f"recording {position + 1}: {error}") from None
    return recordings


def is_array(data: bytes) -> bool:
    return _ARRAY.match(data) is not None


def _members(text: json_text.Text) -> Any:
    """The text of each member of a valid JSON array or object, in a list or dict."""
    try:
        return _split(text)
    except msgspec.DecodeError:
        data = bytes(text).decode().strip()
    pieces, end = [], 1
    while data[start := _SPACE.match(data, end).end()] not in "]}":  # type: ignore[union-attr]
        value, end = json_text.LENIENT.raw_decode(data, start)
        pieces.append((value, Raw(data[start:end].encode())))
    if data[0] == "[":
        return [raw for _, raw in pieces]
    return {name: raw for (name, _), (_, raw) in zip(pieces[::2], pieces[1::2], strict=True)}


def _sources(data: bytes) -> Any:
    try:
        return _split(data)
    except (msgspec.DecodeError, RecursionError):
        _parsed(data)
        return _members(data)


def _parsed(data: bytes) -> Any:
    if json_text.is_deeper(data, limits.NESTING):
        raise CassetteError(TOO_DEEP)
    return parse_json(data)


def _recording(source: Raw) -> Recording:
    try:
        stored = _decode(source)
    except (msgspec.DecodeError, RecursionError):
        return _reshaped(_parsed(bytes(source)), source)
    body = stored.response.body
    payloads = body if isinstance(body, tuple) else (body,) if body else ()
    has_extra = stored.extra or stored.request.extra or stored.response.extra
    if not has_extra and _is_shallow(stored.request.body) and all(map(_is_plain, payloads)):
        return _built(stored, source)
    return _reshaped(_parsed(bytes(source)), source)


def _is_plain(payload: Payload) -> bool:
    """False also for an object that merely looks like a payload."""
    if payload.envelope or payload.extra:
        return False
    return _is_shallow(payload.json) if payload.json else payload.text is not None or payload.binary is not None


def _is_shallow(text: Raw) -> bool:
    return not json_text.is_deeper(bytes(text), limits.BODY_NESTING)


def _built(stored: _Recording, source: Raw) -> Recording:
    requests = _requests(stored)
    response = stored.response
    body = response.body
    is_list = isinstance(body, tuple)
    framing = None
    if response.is_streaming:
        if not is_list:
            raise CassetteError("response.body: expected an array of chunks, since is_streaming is true")
        framing = response.framing or default_framing(requests[0].endpoint)
        if framing == "websocket" and not all(frame.direction for frame in body):  # type: ignore[union-attr]
            raise CassetteError('response.body: each frame of a WebSocket needs a `direction`, "send" or "receive"')
    headers = {}
    for name, value in response.headers.items() if response.headers else ():
        headers[name.lower()] = [value] if isinstance(value, str) else value
    built = Response(
        response.status,
        body if isinstance(body, tuple) else (body,) if body else (),
        framing,
        headers,
        response.reason,
        is_list and not framing,
        response.newline,
        response.space,
        bool(framing and default_done(requests[0].endpoint, framing)) if response.done is None else response.done,
        response.tail,
        response.error,
        response.preview,
        response.extra,
        response.delays,
        response.bound,
    )
    return Recording(
        requests[0], built, stored.test_id, stored.unfinished, stored.extra, tuple(requests[1:]), source, stored.format
    )


def _requests(recording: _Recording) -> list[Request]:
    stored = recording.request
    body, encoding = stored.body, stored.body_encoding
    if not body or memoryview(body)[0] != ord("{") or encoding != "json":
        body, encoding = _checked_body(body, encoding)
    headers = {name.lower(): value for name, value in stored.headers.items()} if stored.headers else {}
    method, is_wire = stored.method.upper(), stored.wire or recording.format > 1
    request = Request(method, stored.url, body, encoding, headers, is_wire, stored.extra, stored.other_headers)
    if encoding == "mapping":
        return [request, capture.as_form(request)]
    if is_wire or request.address.scheme in ("ws", "wss"):
        return [request]
    from_ogx = bool(recording.extra and "id_normalization_mapping" in recording.extra)
    return sdk_arguments.wire_requests(request, stored.endpoint, recording.response.is_streaming, from_ogx)


def _checked_body(body: Raw, encoding: BodyEncoding) -> tuple[Raw, BodyEncoding]:
    value = json_text.loads(body) if body else None
    if value is None:
        return NO_JSON, "json"
    if encoding == "json" and isinstance(value, str):
        return body, "text"
    expected = {"json": dict | list, "mapping": dict[str, Any], "multipart": list[dict[str, str]]}.get(encoding, str)
    try:
        msgspec.convert(value, expected)
        for part in value if encoding == "multipart" else [{encoding: value}]:
            base64.b64decode(part.get("base64", ""))
    except (ValueError, msgspec.ValidationError) as error:
        raise CassetteError(f"request.body: not a valid {encoding} body: {error}") from None
    return body, encoding


def _reshaped(original: Any, source: Raw) -> Recording:
    if not isinstance(original, dict) or not ({"request", "response"} & original.keys()):
        raise NotARecording("it is not a recording: expected an object with `request` and `response`")
    for name in ("request", "response"):
        if name not in original:
            raise CassetteError(f"`{name}` is missing")
        if not isinstance(original[name], dict):
            raise CassetteError(f"{name}: expected an object, got {_type_name(original[name])}")
    document = sdk_arguments.with_normalized_ids(original)
    request, response = dict(document["request"]), dict(document["response"])
    if "url" not in request:
        if {"method", "endpoint", "body", "payload"} & request.keys():
            raise CassetteError("request: `url` is missing")
        request = {"url": "", "method": "", "body": request, "wire": True}
    elif "payload" in request and "body" not in request:
        request |= {"body": request.pop("payload"), "wire": True}
    elif str(request["url"]).startswith(vertex.SCHEME):
        request, response = vertex.on_the_wire(request, response)
    request.pop("model", None)  # it is worked out from the body
    request["body"] = json_text.raw(request.get("body"))

    status, lines = None, None
    if response.pop("is_exception", False):
        status, body = sdk_arguments.error_reply(response.get("exception_data"))
        response |= {"status": status or 500, "is_streaming": False}
        response["body"] = {"__data__": body} if isinstance(body, list) else body
    if "body" in response:
        body = response["body"]
        if not isinstance(body, list):
            response["body"] = None if body is None else _payload(body, "response.body")
        elif not response.get("is_streaming"):
            is_listing = all(map(_is_wrapped, body))
            response["body"] = [*map(_payload, body)] if is_listing else _payload({"__data__": body})
        elif body and all(isinstance(line, str) for line in body):
            lines, response["body"] = body, []
        else:
            response["body"] = [_payload(chunk, f"response.body[{at}]", chunk=True) for at, chunk in enumerate(body)]
            if document is original:  # each chunk keeps its spelling, which a client can see
                texts = _members(_members(_members(source)["response"])["body"])
                for payload, chunk, text in zip(response["body"], body, texts, strict=True):
                    if "__data__" in chunk:
                        payload["__data__"] = _members(text)["__data__"]

    document = document | {"request": _known(request, _Request), "response": _known(response, _Response)}
    try:
        recording = _built(msgspec.convert(_known(document, _Recording), _Recording), source)
    except (msgspec.ValidationError, UnicodeError) as error:
        cause, _, place = str(error).partition(" - at `$.")
        raise CassetteError(f"{place.rstrip('`')}: {cause}" if place else cause) from None
    is_as_stored = recording.request.url == original["request"].get("url") and "payload" not in original["request"]
    if not is_as_stored and recording.extra and recording.extra.get("id_normalization_mapping") == {}:
        # Written anew, it is a wire request, which must not pass for one of OGX's.
        del recording.extra["id_normalization_mapping"]
    built = recording.response
    if lines:
        stream = sdk_arguments.stream_of_lines(lines)
        built = replace(stream, status=built.status, headers=built.headers, preview=built.preview, extra=built.extra)
    return replace(recording, response=replace(built, status=0) if status == 0 else built)


def _is_wrapped(value: Any) -> bool:
    return isinstance(value, dict) and any(name in value for name in (*_CONTENT, "__type__"))


def _payload(value: Any, place: str = "response.body", *, chunk: bool = False) -> dict[str, Any]:
    if not _is_wrapped(value):
        if not isinstance(value, dict) and (chunk or not isinstance(value, str)):
            raise CassetteError(f"{place}: expected an object, got {_type_name(value)}")
        return {"__text__": value} if isinstance(value, str) else {"__data__": json_text.raw(value)}
    if "__data__" in value:
        return _known(value | {"__data__": json_text.raw(value["__data__"])}, Payload)
    if all(value.get(name) is None for name in _CONTENT):
        raise CassetteError(f"{place}: `__data__` is missing")
    return _known(value, Payload)


def _known(document: dict[str, Any], shape: type[Struct]) -> dict[str, Any]:
    """With its unknown keys set aside, to be written again."""
    names = shape.__struct_encode_fields__
    unknown = {name: value for name, value in document.items() if name not in names}
    known = {name: value for name, value in document.items() if name in names}
    return known | {"__extra__": unknown} if unknown else known


def _type_name(value: Any) -> str:
    names = {str: "a string", list: "an array", bool: "a boolean", type(None): "null"}
    return names.get(type(value), "a number")
