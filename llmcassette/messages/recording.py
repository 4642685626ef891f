"""Recordings as frozen values. JSON stays unparsed text until it is asked for, so that replay need not parse it."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, field
from msgspec.structs import replace

from .. import json_paths, json_text, providers
from ..json_text import Json, JsonObject
from ..providers.base import Endpoint
from . import model_output
from .shared_json import Members, SharedJson
from .url import Address, stored_address_of

Headers = dict[str, list[str]]  # lower-case names
Framing = Literal["sse", "ndjson", "eventstream", "websocket"]
Direction = Literal["send", "receive"]
# "mapping" is a dict from a vcrpy cassette that does not say whether it was sent as JSON or as a form.
BodyEncoding = Literal["json", "text", "base64", "form", "multipart", "mapping"]
Seconds = Annotated[float, Meta(ge=0, le=86400)]
Delay = Seconds | tuple[Seconds, ...]  # one silence, or several in a row
NO_JSON = Raw()
NO_REPLY = 599
FORMAT = 3  # of new recordings


class Facts(Struct, frozen=True):
    """What a recording can be relied on for. It follows from its format."""

    knows_headers: bool = False  # its request holds all of its argument headers
    digests_each_header: bool = False  # of the others. If not, it may have one digest of them all.
    knows_services: bool = False  # its answer shows whether a path like an LLM API's really is one
    knows_ports: bool = False  # or else a filter may have taken a loopback server's port out of its URL
    knows_refused_handshakes: bool = (
        False  # a WebSocket's URL with another status than 101 is a refusal that can replay
    )
    marks_only_secrets: bool = False  # a mark in its request never stands for content, such as `key=report-2024.pdf`


_FACTS_OF_FORMAT_1 = Facts()
_FACTS_OF_FORMAT_2 = Facts(
    knows_headers=True, knows_services=True, knows_ports=True, knows_refused_handshakes=True, marks_only_secrets=True
)
_FACTS = {1: _FACTS_OF_FORMAT_1, 2: _FACTS_OF_FORMAT_2, 3: replace(_FACTS_OF_FORMAT_2, digests_each_header=True)}


def seconds_in(delays: Iterable[Delay]) -> float:
    return sum(sum(delay) if isinstance(delay, tuple) else delay for delay in delays)


class Payload(Struct, frozen=True, forbid_unknown_fields=True, gc=False, repr_omit_defaults=True):
    """A whole response body, or one chunk of a stream, with the names that it has in a file."""

    label: str | None = field(default=None, name="__type__")
    json: Raw = field(default=NO_JSON, name="__data__")
    text: str | None = field(default=None, name="__text__")
    binary: bytes | None = field(default=None, name="__base64__")
    event: str | None = None
    id: str | None = None
    before: str = ""  # SSE lines that dispatch nothing: comments, `retry`
    headers: dict[str, str] | None = None  # of an event-stream message, unless they are the usual three
    envelope: JsonObject | None = None  # Bedrock wraps a model's JSON as base64 under "bytes", beside these
    indent: Annotated[int, Meta(ge=-1, le=8)] = -1  # as in `json_text.reformat`
    end: str | None = None  # what follows the JSON, unless it is the usual
    extra: JsonObject | None = field(default=None, name="__extra__")  # unknown keys
    # Of a WebSocket's frame. Its `event` is "close", "binary" for JSON in a binary frame, or none.
    direction: Direction | None = None
    pause: Annotated[int, Meta(ge=0)] = 0  # seconds since the client's frame before it, unless they were few

    @property
    def is_sent_message(self) -> bool:
        return self.direction == "send" and self.event != "close"

    @property
    def data(self) -> Json:
        """The JSON value, text or bytes."""
        if self.json:
            return json_text.loads(self.json)
        return self.text if self.binary is None else self.binary


class Break(Struct, frozen=True):
    """How a response ended early. "cut" is our doing, "cancelled" the caller's, the others the network's.

    The last three come before any response, and go with the status `NO_REPLY`.
    """

    kind: Literal["disconnect", "timeout", "cut", "cancelled", "refused", "unanswered", "reset"]
    type: str = ""
    message: str = ""

    @property
    def is_timeout(self) -> bool:
        return self.kind in ("timeout", "unanswered")


class Request(Struct, frozen=True, gc=False):
    """What was sent: `method`, `url`, `headers`, `body`, `endpoint` and `model`. Other members are private."""

    method: str
    url: str  # empty, or not http, for a call that has no HTTP form
    json: Raw | SharedJson = NO_JSON  # the `body` of the file
    encoding: BodyEncoding = "json"
    headers: dict[str, str] = {}
    wire: bool = False  # captured from the wire, so not to be read as SDK arguments
    extra: JsonObject | None = None
    header_digests: dict[str, str] = {}  # of the headers that count, but are not stored
    other_headers: str = ""  # one digest of them all, which format 2 has in their place
    any_host: bool = False  # its recorder pays no heed to hosts
    # Where a block has used several credentials at one server, a digest of this call's. None if that is not known.
    credential: str | None = None
    sender: str = ""  # the digest of a live call's credential, which no file holds

    @property
    def body(self) -> Json:
        """The JSON value, or the text, as a cassette holds it. None if there is no body."""
        return json_text.loads(self.json) if self.json else None

    @property
    def llm_endpoint(self) -> Endpoint | None:
        """The endpoint of its path, if the host or the body confirms that this is a call to an LLM API."""
        address = self.address
        if (endpoint := address.endpoint) is None or endpoint.socket or providers.is_model_host(address.host):
            return endpoint
        return endpoint if self.has_fields(endpoint.request_marks) else None

    def has_fields(self, marks: tuple[str, ...]) -> bool:
        """Whether its body has all the top-level fields of one of the marks, such as "model messages"."""
        is_multipart = self.encoding == "multipart"
        fields = {part.get("name") for part in self.body or ()} if is_multipart else {*self._fields()}
        return any(fields >= {*mark.split()} for mark in marks)

    def field(self, name: str) -> Json:
        """The value of one field of a JSON body, for which the rest is not parsed."""
        text = self._fields().get(name)
        return None if text is None else json_text.loads(text)

    def _fields(self) -> Mapping[str, json_text.Text]:
        if isinstance(self.json, SharedJson) and isinstance(self.json.root, Members):
            return dict(self.json.root.items())
        return json_text.members_of(self.json) if json_text.opening_of(self.json) == b'{"' else {}

    @property
    def address(self) -> Address:
        return stored_address_of(self.url)

    @property
    def endpoint(self) -> str:
        """The URL's path, such as `/v1/chat/completions`."""
        return self.address.path

    @property
    def model(self) -> str:
        """The name of the model that it asks for."""
        body = {"model": self.field("model")}
        if self.encoding == "multipart":
            body = {part.get("name"): part.get("text") for part in self.body}
        if self.address.endpoint and self.address.endpoint.socket:
            body = dict(self.address.query)
        patterns = providers.FIELDS.model_in_path if self.address.endpoint else ()
        in_path = (match[1] for pattern in patterns if (match := re.search(pattern, self.endpoint)))
        return next(json_paths.strings(body, "model"), next(in_path, ""))

    def __repr__(self) -> str:
        return f"<Request {self.method} {self.url}>"


class Response(Struct, frozen=True, gc=False):
    """What came back: `status`, `headers`, `is_streaming` and `body`. Other members are private."""

    status: int = 200  # 0 for a failure that was no HTTP reply
    payloads: tuple[Payload, ...] = ()  # the chunks; else the body, the items of a listing, or nothing
    framing: Framing | None = None  # None unless streamed
    headers: Headers = {}
    reason: str | None = None
    is_listing: bool = False
    newline: str = "\n"
    space: bool = True  # after an SSE field's colon
    done: bool = False  # whether `data: [DONE]` follows the chunks
    tail: str = ""  # what follows the last whole event
    error: Break | None = None
    preview: str | None = None  # as found in the file
    extra: JsonObject | None = None
    delays: tuple[Delay, ...] = ()  # before the headers, and before each piece of the body
    bound: tuple[str, ...] = ()  # the names in `bind` whose placeholders it holds

    @property
    def is_unanswered(self) -> bool:
        return self.status == NO_REPLY and self.error is not None

    @property
    def is_streaming(self) -> bool:
        """Whether `body` is a list of chunks."""
        return self.framing is not None

    @property
    def body(self) -> Json:
        """The list of each chunk's data for a stream, else the JSON value, text or bytes."""
        data = [payload.data for payload in self.payloads]
        if self.is_listing:
            return {"object": "list", "data": data}
        return data if self.is_streaming else next(iter(data), None)

    def documents(self) -> list[Json]:
        """A fresh parse of each payload that is JSON, and is the server's."""
        return [json_text.loads(each.json) for each in self.payloads if each.json and each.direction != "send"]

    def __repr__(self) -> str:
        return f"<Response {self.status}{f', {len(self.payloads)} chunks' if self.is_streaming else ''}>"


class Recording(Struct, frozen=True, gc=False):
    """One call: its `request` and `response`, the answer's `text` and `usage`, and the `test_id` that made it."""

    request: Request
    response: Response
    test_id: str | None = None
    unfinished: bool = False
    extra: JsonObject | None = None
    aliases: tuple[Request, ...] = ()  # other wire requests that the file may mean
    source: Raw | json_text.Joined = NO_JSON  # its text in the file, which a save keeps; empty once anything is changed
    format: int = 1  # the version whose rules it was recorded under

    @property
    def facts(self) -> Facts:
        return _FACTS[self.format]

    @property
    def replayable(self) -> bool:
        protocol = self.request.address.protocol
        if protocol == "websocket":
            is_refusal = self.facts.knows_refused_handshakes and self.response.status > 101
            return self.response.framing == "websocket" or is_refusal
        return protocol is not None and self.response.status > 0

    @property
    def llm_endpoint(self) -> Endpoint | None:
        return llm_endpoint_of(self.request, self.response)

    @property
    def model(self) -> str:
        """A WebSocket's may be named only in its frames."""
        sent = (frame.data for frame in self.response.payloads if frame.direction == "send")
        names = (name for data in sent for name in json_paths.strings(data, "model", "*.model"))
        return self.request.model or next(names, "").rpartition("models/")[2]

    @property
    def choices(self) -> list[model_output.Choice]:
        endpoint = self.request.address.endpoint
        return model_output.choices(endpoint, self.response.documents()) if endpoint else []

    @property
    def text(self) -> str:
        """The assembled text of the answer's first choice, or a body that is plain text."""
        if choices := self.choices:
            return choices[0].text
        return "".join(payload.text or "" for payload in self.response.payloads)

    @property
    def usage(self) -> model_output.Usage:
        """The tokens that the answer reports, or zeros."""
        endpoint = self.request.address.endpoint
        if endpoint is None:
            return model_output.Usage()
        if endpoint.socket:
            turns = model_output.turns(endpoint.socket, self.response.documents())
            return sum((model_output.usage(endpoint, turn) for turn in turns), model_output.Usage())
        # Counts come at the start and the end of a stream.
        payloads = self.response.payloads
        ends = payloads if len(payloads) < 12 else payloads[:4] + payloads[-8:]
        return model_output.usage(endpoint, (payload.data for payload in ends if payload.json))

    def __repr__(self) -> str:
        return f"<Recording {self.request.method} {self.request.url} -> {self.response.status}>"


def llm_endpoint_of(request: Request, response: Response) -> Endpoint | None:
    """Like `Request.llm_endpoint`, but an answer in JSON has the last word: any service can be sent a prompt."""
    endpoint, payloads = request.address.endpoint, response.payloads
    if endpoint is None or endpoint.socket or providers.is_model_host(request.address.host) or response.is_listing:
        return endpoint
    ends = [payload for payload in (*payloads[:3], *payloads[3:][-3:]) if payload.json]
    if not ends or not endpoint.reply_marks or response.status >= 400:
        return request.llm_endpoint
    documents = (payload.data for payload in ends)
    is_marked = any(json_paths.places(data, mark) for data in documents for mark in endpoint.reply_marks)
    return endpoint if is_marked else None


def changed(recording: Recording, **changes: Any) -> Recording:
    """A copy that is written anew on save."""
    return replace(recording, source=NO_JSON, **changes)
