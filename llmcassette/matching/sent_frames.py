"""When a message that a client sends over a WebSocket is the one that was recorded."""

import base64
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from .. import json_paths, json_text
from ..json_text import Json
from ..messages.codecs.payload import encode_text
from ..messages.recording import Payload, Request, Response
from ..providers.base import Endpoint, Socket
from .request_key import MASK, Matcher


class Message(Struct, frozen=True):
    view: Json  # all that counts of it, but its audio
    audio: bytes | None  # empty if it is ignored
    event_id: object
    request: Request  # the frame without those two


def as_request(frame: Payload, url: str) -> Request:
    if frame.binary is not None:
        return Request("POST", url, json=json_text.raw(base64.b64encode(frame.binary).decode()), encoding="base64")
    if frame.json or json_text.is_document(encode_text(frame.text or "")):
        return Request("POST", url, json=frame.json or json_text.raw(json_text.loads(encode_text(frame.text or ""))))
    return Request("POST", url, json=json_text.raw(frame.text), encoding="text")


def socket_of(request: Request) -> Socket | None:
    endpoint = request.address.endpoint
    return endpoint.socket if endpoint else None


class FrameMatcher:
    def __init__(self, matcher: Matcher) -> None:
        self._matcher = replace(matcher, aspects=("body",) if {"body", "raw_body"} & {*matcher.aspects} else ())

    def message(self, request: Request) -> Message:
        """`request` comes from `as_request`."""
        audio = event_id = None
        if (socket := socket_of(request)) and isinstance(body := request.body, dict):
            event_id = body.pop(socket.event_id, None)
            if places := socket.audio(body):
                sounds = [parent.pop(key) for parent, key in places]
                audio = b"" if self._ignores_audio(request, socket) else b"".join(map(_decoded, sounds))
            request = Request("POST", request.url, json=json_text.raw(body))
        view = self._matcher.comparable(request)
        body = {"base64": view.get("body")} if request.encoding == "base64" else view.get("body")
        return Message(body, audio, event_id, request)

    @property
    def masks_values(self) -> bool:
        return bool(self._matcher.ignored_patterns)

    def has_values(self, message: Message) -> bool:
        """Whether it holds any that may differ from run to run."""
        return self.masks_values and MASK.encode() in json_text.dumps(message.view)

    def _ignores_audio(self, request: Request, socket: Socket) -> bool:
        if not self._matcher.ignored_paths:
            return not self._matcher.aspects
        return not socket.audio(self._matcher.comparable(request).get("body"))

    def joined(self, frames: Iterable[Payload], url: str) -> list[Message]:
        """The sent messages, with each run of audio as one."""
        runs: list[list[Message]] = []
        for message in (self.message(as_request(each, url)) for each in frames if each.is_sent_message):
            if not (runs and continues(runs[-1][-1], message)):
                runs.append([])
            runs[-1].append(message)
        return [
            run[0] if run[0].audio is None else replace(run[0], audio=b"".join(each.audio or b"" for each in run))
            for run in runs
        ]


def is_alike(a: Message, b: Message) -> bool:
    """Whatever their audio says."""
    return (a.audio is None) == (b.audio is None) and json_text.canonical(a.view) == json_text.canonical(b.view)


def continues(earlier: Message, later: Message) -> bool:
    return earlier.audio is not None and is_alike(earlier, later)


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text.replace("-", "+").replace("_", "/") + "==")  # in either alphabet
    except ValueError:
        return encode_text(text)


def chosen_ids(endpoint: Endpoint | None, response: Response) -> set[str]:
    """Those that the client was the first to use. It will send them again, so they stay as they are."""
    if endpoint is None or endpoint.socket is None:
        return set()
    paths = {*endpoint.ids, *endpoint.tool_call_ids, *endpoint.server_ids} - {endpoint.socket.event_id}
    is_chosen: dict[str, bool] = {}
    for frame in response.payloads:
        for id_ in json_paths.strings(frame.data, *paths) if frame.json else ():
            is_chosen.setdefault(id_, frame.direction == "send")
    return {id_ for id_, chosen in is_chosen.items() if chosen}
