"""Writes our schema: indented, with one chunk and one vector per line."""

import base64
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Raw
from msgspec.structs import asdict, replace

from ... import json_text
from ...json_text import Json, pretty
from ...messages import model_output
from ...messages.codecs.payload import encode_line
from ...messages.recording import Payload, Recording
from ...messages.shared_json import as_we_spell_it, shared
from .defaults import default_done, default_framing
from .ogx import reading as ogx
from .split_text import SplitText, dedented

_PAYLOAD_KEYS = ("direction", "pause", "before", "event", "id", "headers", "envelope", "indent", "end")
_PLAIN = Payload()


def file_of(texts: Sequence[bytes]) -> bytes:
    """`texts` come from `text_of`."""
    return (texts[0] if len(texts) == 1 else block(b"[]", texts)) + b"\n"


def text_of(recording: Recording) -> bytes:
    """With its whole request. A recording that was read from a file keeps its text."""
    source = with_text(recording).source
    if isinstance(source, Raw):
        return dedented(source)
    assert isinstance(source, SplitText)
    return source.with_body(pretty(source.body))


def with_text(recording: Recording) -> Recording:
    """With its text, so that further saves need not work it out again."""
    if recording.source:
        return recording
    if body := shared(recording.request.json):
        return replace(recording, source=SplitText(Raw(_dumped(recording, body=None)), as_we_spell_it(body)))
    return replace(recording, source=Raw(_dumped(recording, recording.request.body)))


def preview_of(recording: Recording) -> str | None:
    endpoint = recording.request.address.endpoint
    if endpoint is None or not recording.response.is_streaming:
        return None
    chunks = (json_text.loads(each.json) for each in recording.response.payloads if each.json)
    return model_output.preview(endpoint, chunks)


def block(brackets: bytes, items: Sequence[bytes]) -> bytes:
    if not items:
        return brackets
    return b"%b\n  %b\n%b" % (brackets[:1], b",\n".join(items).replace(b"\n", b"\n  "), brackets[1:])


def _object(members: dict[str, object], extra: dict[str, object] | None, *, one_line: bool = False) -> bytes:
    """Members that are bytes are JSON already."""
    items = []
    for name, value in (
        members | {name: value for name, value in (extra or {}).items() if name not in members}
    ).items():
        if not isinstance(value, bytes):
            nested = isinstance(value, dict | list) and value and not one_line
            value = pretty(json_text.dumps(value)) if nested else json_text.dumps(value)
        items.append(b"%b: %b" % (json_text.dumps(name), value))
    return b"{%b}" % b", ".join(items) if one_line else block(b"{}", items)


def _unusual(**members: tuple[object, object]) -> dict[str, object]:
    """Of pairs of a value and its default, the values that differ from it."""
    return {name: value for name, (value, default) in members.items() if value != default}


def _dumped(recording: Recording, body: Json) -> bytes:
    members = {
        "test_id": recording.test_id,
        **_unusual(format=(recording.format, 1), unfinished=(recording.unfinished, False)),
    }
    members |= {"request": _request(recording, body), "response": _response(recording)}
    return _object(members, recording.extra)


def _request(recording: Recording, body: Json) -> bytes:
    request = recording.request
    members = {
        "method": request.method,
        "url": request.url,
        "headers": request.headers,
        **_unstored_headers(recording),
        **_unusual(body_encoding=(request.encoding, "text" if request.encoding == "text" else "json")),
        "body": body,
        "endpoint": request.endpoint,
        "model": recording.model,
        **_unusual(wire=(ogx.would_misread(recording), False)),
    }
    return _object(members, request.extra)


def _unstored_headers(recording: Recording) -> dict[str, object]:
    request, facts = recording.request, recording.facts
    if facts.digests_each_header:
        return _unusual(header_digests=(request.header_digests, {}), credential=(request.credential, ""))
    return _unusual(other_headers=(request.other_headers if facts.knows_headers else "", ""))


def _response(recording: Recording) -> bytes:
    response, path = recording.response, recording.request.endpoint
    headers = {name: values[0] if len(values) == 1 else values for name, values in response.headers.items()}
    members = _unusual(status=(response.status, 200), reason=(response.reason, None), headers=(headers, {}))
    members |= _unusual(preview=(preview_of(recording), None))
    if response.is_streaming or response.is_listing:
        members["body"] = block(b"[]", [_payload(payload, one_line=True) for payload in response.payloads])
    else:
        members["body"] = _payload(response.payloads[0], one_line=False) if response.payloads else None
    members["is_streaming"] = response.is_streaming
    members |= _unusual(
        framing=(response.framing, response.framing and default_framing(path)),
        newline=(response.newline, "\n"),
        space=(response.space, True),
        done=(response.done, default_done(path, response.framing)),
        tail=(response.tail, ""),
        error=(response.error and asdict(response.error), None),
        delays=(json_text.reformat(json_text.dumps(response.delays), 0) if response.delays else None, None),
        bound=(list(response.bound), []),
    )
    return _object(members, response.extra)


@lru_cache(maxsize=256)
def _opening(label: str | None, event: str | None) -> bytes:
    """What stands before the data of a plain chunk. A stream repeats it thousands of times."""
    return _object(_unusual(__type__=(label, None), event=(event, None)) | {"__data__": b""}, None, one_line=True)[:-1]


def _payload(payload: Payload, *, one_line: bool) -> bytes:
    if one_line and payload.json and payload == Payload(payload.label, payload.json, event=payload.event):
        return _opening(payload.label, payload.event) + encode_line(payload) + b"}"
    members = {name: value for name in _PAYLOAD_KEYS if (value := getattr(payload, name)) != getattr(_PLAIN, name)}
    members = _unusual(__type__=(payload.label, None)) | members
    if payload.json:
        members["__data__"] = encode_line(payload) if one_line else pretty(payload.json)
    elif payload.binary is None:
        members["__text__"] = payload.text
    else:
        members["__base64__"] = base64.b64encode(payload.binary).decode()
    return _object(members, payload.extra, one_line=one_line)
