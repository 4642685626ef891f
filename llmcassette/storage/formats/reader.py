"""Reads our schema. Files as we write them decode straight into values; others are reshaped first."""

import base64
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct, field
from msgspec.structs import replace

from ... import json_text, lazy_re, limits
from ...errors import CassetteError
from ...json_text import items_of, members_of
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
from ...messages.shared_json import Members, SharedJson, shared
from .conflict_markers import MergeConflict, remedy_for
from .decoding import TOO_DEEP, parse_json
from .defaults import default_done, default_framing
from .ogx import reading as ogx
from .references import BrokenReference, Expander
from .split_text import Sharing, SplitText, is_sharing, sharing_of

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
    header_digests: dict[str, str] = {}
    other_headers: str = ""
    credential: str | None = ""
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

    @property
    def payloads(self) -> tuple[Payload, ...]:
        if self.body is None:
            return ()
        return self.body if isinstance(self.body, tuple) else (self.body,)


class _Recording(Struct, forbid_unknown_fields=True):
    request: _Request
    response: _Response
    test_id: str | None = None
    unfinished: bool = False
    format: Annotated[int, Meta(ge=1, le=FORMAT)] = 1
    extra: _Extra = field(default=None, name="__extra__")


class _Written(_Recording):
    """With the keys that are there only for the sake of references."""

    known_as: str = ""
    reference_key: str = ""
    borrowed_sha256: str = ""
    recorded_in_format: Annotated[int, Meta(ge=1, le=FORMAT)] = 0

    @property
    def is_sharing(self) -> bool:
        return bool(self.known_as or self.reference_key or self.borrowed_sha256 or self.recorded_in_format)

    @property
    def sharing(self) -> Sharing:
        return Sharing(self.known_as, self.reference_key, self.borrowed_sha256, self.test_id, bytes(self.request.body))


_decode = msgspec.json.Decoder(_Written).decode
_SURELY_SHALLOW = 2 * limits.BODY_NESTING  # bytes
_ARRAY = lazy_re.compile(rb"\s*\[")


def read(data: bytes, *, past_broken_references: bool = False) -> list[Recording]:
    """`data` is UTF-8 JSON. To get past a broken reference, it leaves out all the recordings of that test."""
    if json_text.may_hold_huge_number(data):
        _parsed(data)
    expander, has_several = Expander(), is_array(data)
    recordings, broken, owners = [], [], []
    for number, source in enumerate(_sources(data) if has_several else [Raw(data)], 1):
        try:
            recordings.append(_recording(source, expander))
        except BrokenReference as error:
            broken.append(f"recording {number}: {error}")
            owners.append(sharing_of(source).test_id)
        except CassetteError as error:
            if not has_several:
                raise
            is_stray = isinstance(error, NotARecording) and not re.search(rb'"(?:request|response)"\s*:', data)
            raise (NotARecording if is_stray else CassetteError)(f"recording {number}: {error}") from None
    if broken and not past_broken_references:
        tests = (each for each in owners if isinstance(each, str) and each.isprintable())
        raise MergeConflict(f"{broken[0]} {remedy_for(tests)}")
    return [each for each in recordings if each.test_id not in owners]


def is_array(data: bytes) -> bool:
    return _ARRAY.match(data) is not None


def _sources(data: bytes) -> list[Raw]:
    try:
        return items_of(data)
    except (ValueError, RecursionError):
        _parsed(data)
        raise CassetteError(TOO_DEEP) from None


def _parsed(data: bytes) -> object:
    if json_text.is_deeper(data, limits.NESTING):
        raise CassetteError(TOO_DEEP)
    return parse_json(data)


def _recording(source: Raw, expander: Expander) -> Recording:
    stored = _as_we_write_it(source)
    if stored and not stored.is_sharing:
        return _built(stored, source)
    if not stored and not is_sharing(source):
        return _reshaped(_parsed(bytes(source)), source)
    text = SplitText(source, expander.read(stored.sharing if stored else sharing_of(source)))
    if stored and stored.request.body_encoding == "json" and isinstance(text.body.root, Members):
        stored.format = stored.recorded_in_format or stored.format
        if stored.format > 1:  # so the body is the one that was sent
            return _built(stored, text, text.body)
    whole = _recording(Raw(bytes(text)), expander)
    request, *aliases = (replace(each, json=shared(each.json) or each.json) for each in (whole.request, *whole.aliases))
    return replace(whole, request=request, aliases=tuple(aliases), source=text)


def _as_we_write_it(source: Raw) -> _Written | None:
    try:
        stored = _decode(source)
    except (msgspec.DecodeError, RecursionError):
        return None
    if stored.extra or stored.request.extra or stored.response.extra or not _is_shallow(stored.request.body):
        return None
    # A stream has thousands, nearly all of which are short JSON.
    payloads = stored.response.payloads
    unusual = [each for each in payloads if each.envelope or each.extra or not 0 < len(each.json) <= _SURELY_SHALLOW]
    return stored if all(map(_is_plain, unusual)) else None


def _is_plain(payload: Payload) -> bool:
    """False also for an object that merely looks like a payload."""
    if payload.envelope or payload.extra:
        return False
    return _is_shallow(payload.json) if payload.json else payload.text is not None or payload.binary is not None


def _is_shallow(text: Raw) -> bool:
    return len(text) <= _SURELY_SHALLOW or not json_text.is_deeper(bytes(text), limits.BODY_NESTING)


def _built(stored: _Recording, source: Raw | SplitText, whole_body: SharedJson | None = None) -> Recording:
    requests = _requests(stored, whole_body)
    response = stored.response
    payloads, is_list = response.payloads, isinstance(response.body, tuple)
    framing = None
    if response.is_streaming:
        if not is_list:
            raise CassetteError("response.body: expected an array of chunks, since is_streaming is true")
        framing = response.framing or default_framing(requests[0].endpoint)
        if framing == "websocket" and not all(frame.direction for frame in payloads):
            raise CassetteError('response.body: each frame of a WebSocket needs a `direction`, "send" or "receive"')
    headers = {}
    for name, value in response.headers.items() if response.headers else ():
        headers[name.lower()] = [value] if isinstance(value, str) else value
    done = default_done(requests[0].endpoint, framing) if response.done is None else response.done
    built = Response(
        status=response.status,
        payloads=payloads,
        framing=framing,
        headers=headers,
        reason=response.reason,
        is_listing=is_list and not framing,
        newline=response.newline,
        space=response.space,
        done=done,
        tail=response.tail,
        error=response.error,
        preview=response.preview,
        extra=response.extra,
        delays=response.delays,
        bound=response.bound,
    )
    return Recording(
        request=requests[0],
        response=built,
        test_id=stored.test_id,
        unfinished=stored.unfinished,
        extra=stored.extra,
        aliases=tuple(requests[1:]),
        source=source,
        format=stored.format,
    )


def _requests(recording: _Recording, whole_body: SharedJson | None) -> list[Request]:
    stored = recording.request
    body, encoding = stored.body, stored.body_encoding
    if not body or memoryview(body)[0] != ord("{") or encoding != "json":
        body, encoding = _checked_body(body, encoding)
    headers = {name.lower(): value for name, value in stored.headers.items()} if stored.headers else {}
    request = Request(
        method=stored.method.upper(),
        url=stored.url,
        json=whole_body or body,
        encoding=encoding,
        headers=headers,
        wire=stored.wire or recording.format > 1,
        extra=stored.extra,
        header_digests=stored.header_digests,
        other_headers=stored.other_headers,
        credential=stored.credential if recording.format >= 3 else None,
    )
    if encoding == "mapping":
        return [request, capture.as_form(request)]
    is_streaming = recording.response.is_streaming
    return ogx.requests_of(request, endpoint=stored.endpoint, is_streaming=is_streaming, extra=recording.extra)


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


def _reshaped(original: object, source: Raw) -> Recording:
    if not isinstance(original, dict) or not ({"request", "response"} & original.keys()):
        raise NotARecording("it is not a recording: expected an object with `request` and `response`")
    for name in ("request", "response"):
        if name not in original:
            raise CassetteError(f"`{name}` is missing")
        if not isinstance(original[name], dict):
            raise CassetteError(f"{name}: expected an object, got {_type_name(original[name])}")
    return ogx.recording_of(original, lambda document: _from_document(document, original, source))


def _from_document(document: dict[str, Any], original: dict[str, Any], source: Raw) -> Recording:
    """`original` is `source` as it was parsed, and `document` what has been made of that."""
    request, response = dict(document["request"]), dict(document["response"])
    if "url" not in request:
        raise CassetteError("request: `url` is missing")
    request.pop("model", None)  # it is worked out from the body
    request["body"] = json_text.raw(request.get("body"))
    if "body" in response:
        body = response["body"]
        is_as_stored = body is original["response"].get("body")  # then it keeps its spelling, which a client can see
        if not isinstance(body, list):
            response["body"] = None if body is None else _payload(body, "response.body")
            if is_as_stored and _is_wrapped(body) and "__data__" in body:
                response["body"]["__data__"] = members_of(members_of(members_of(source)["response"])["body"])[
                    "__data__"
                ]
        elif not response.get("is_streaming"):
            is_listing = all(map(_is_wrapped, body))
            response["body"] = [*map(_payload, body)] if is_listing else _payload({"__data__": body})
        else:
            response["body"] = [_payload(chunk, f"response.body[{at}]", chunk=True) for at, chunk in enumerate(body)]
            if is_as_stored:
                texts = items_of(members_of(members_of(source)["response"])["body"])
                for payload, chunk, text in zip(response["body"], body, texts, strict=True):
                    if "__data__" in chunk:
                        payload["__data__"] = members_of(text)["__data__"]

    document = document | {"request": _known(request, _Request), "response": _known(response, _Response)}
    try:
        return _built(msgspec.convert(_known(document, _Recording), _Recording), source)
    except (msgspec.ValidationError, UnicodeError) as error:
        cause, _, place = str(error).partition(" - at `$.")
        raise CassetteError(f"{place.rstrip('`')}: {cause}" if place else cause) from None


def _is_wrapped(value: object) -> bool:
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


def _type_name(value: object) -> str:
    names = {str: "a string", list: "an array", bool: "a boolean", type(None): "null"}
    return names.get(type(value), "a number")
