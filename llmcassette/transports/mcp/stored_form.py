"""What a recording holds of a server's answer: its messages, without what ties them to one run.

{"method": "notifications/progress", "params": {"progress": 1}}
{"id": 1, "method": "sampling/createMessage", "params": {...}}    the server's question, numbered within the call
{"id": 1, "result": {...}}                                        the client's reply
{"result": {...}}                                                 the outcome of the call itself
{"closed": true}                                                  the server has ended the connection
"""

from collections.abc import Sequence

from msgspec.structs import replace

from ... import json_text
from ...core.exchange import Exchange, Head, Read, Received, Waits
from ...core.interfaces import Transform
from ...json_text import Json
from ...messages import mcp
from ...messages.mcp import Message
from ...messages.recording import Break, Payload, Recording, Response
from ...messages.render import STREAM_TYPES

CLOSED: Message = {"closed": True}
SESSION = "mcp-session-id"
EVENT_STREAM = "text/event-stream"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
OPENS_SSE = "mcp-transport"  # a header of ours, on the response to a GET that has turned out to be MCP
PLAIN = Head(200, None, [])
_OF_ONE_TRANSFER = ("content-type", "content-length", "content-encoding", "transfer-encoding", SESSION)


def is_event_stream(head: Head) -> bool:
    return any(name.lower() == "content-type" and EVENT_STREAM in value.lower() for name, value in head.headers)


def is_reply(message: Json) -> bool:
    return mcp.is_outcome(message) and "id" in message


def is_end(message: Json) -> bool:
    return mcp.is_outcome(message) and "id" not in message


def holds_messages(response: Response) -> bool:
    """False for what only HTTP has to say, such as a redirect or a refused login."""
    if not response.payloads:
        return response.status == 200
    first = response.payloads[0].data
    return mcp.is_outcome(first) or (isinstance(first, dict) and ("method" in first or first == CLOSED))


def without_envelope(message: Message) -> Message:
    return {name: value for name, value in message.items() if name not in ("jsonrpc", "id")}


def without_ids(notification: Message) -> Message:
    """A replay puts in this run's progress token, and the id of its subscription."""
    params = {name: value for name, value in mcp.params_of(notification).items() if name != "progressToken"}
    if SUBSCRIPTION in mcp.meta_of(params):
        params["_meta"] = params["_meta"] | {SUBSCRIPTION: 0}
    return without_envelope(notification) | ({"params": params} if "params" in notification else {})


def received_of(
    head: Head, messages: Sequence[Message], error: Break | None = None, delays: Sequence[float] = ()
) -> Received:
    """One message is a body, and several are a stream. The content type says only whether the wire had a stream."""
    headers = [header for header in head.headers if header[0].lower() not in _OF_ONE_TRANSFER]
    headers += [(SESSION, "session") for name, _ in head.headers if name.lower() == SESSION]
    pieces = [bytes(json_text.raw(message)) for message in messages]
    if is_event_stream(head) or len(pieces) > 1 or (pieces and not is_end(messages[0])):
        headers.append(("content-type", EVENT_STREAM if is_event_stream(head) else STREAM_TYPES["sse"]))
        pieces = [b"data: %b\n\n" % piece for piece in pieces]
    elif pieces:
        headers.append(("content-type", "application/json"))
    waits, size = Waits(), 0
    for piece, seconds in zip(pieces, delays, strict=False):
        size += len(piece)
        waits.reads.append(Read(size, seconds))
    return Received(Head(head.status, None, headers), b"".join(pieces), error, waits)


def head_of(response: Response) -> Head:
    headers = [(name, value) for name, values in response.headers.items() for value in values]
    return Head(response.status, response.reason, headers)


def tidied(response: Response) -> Response:
    """The client's replies are marked as its own, and a lone outcome is no stream."""
    if response.framing != "sse" or not holds_messages(response):
        return response
    if len(response.payloads) == 1 and is_end(response.payloads[0].data):
        return replace(response, framing=None)
    payloads = tuple(replace(each, direction="send") if is_reply(each.data) else each for each in response.payloads)
    return replace(response, payloads=payloads)


def connection(recording: Recording, endpoint: str) -> Recording:
    """For the GET that opens the SSE transport. `endpoint` is the path to which the client is to post."""
    response = Response(payloads=(Payload(json=json_text.raw({"result": {"endpoint": endpoint}})),))
    return replace(recording, request=mcp.from_http(recording.request, mcp.CONNECT, {}), response=response)


class StoredForm(Transform):
    def __init__(self) -> None:
        self._seen: set[tuple[object, ...]] = set()

    def stored(self, recording: Recording, exchange: Exchange) -> Recording | None:
        headers = dict(exchange.received.head.headers) if exchange.received else {}
        if recording.request.method == "GET" and OPENS_SSE in headers:
            recording = connection(recording, headers[OPENS_SSE])
        if not mcp.is_mcp(recording.request):
            return recording
        if exchange.must_be_stored and recording.response.status == 401:
            return None  # the client has logged in and asked again. A replay must not send it to a browser.
        recording = replace(recording, response=tidied(recording.response))
        return None if self._is_repeat(recording) else recording

    def _is_repeat(self, recording: Recording) -> bool:
        """Some clients connect anew for each call. Listings all stay, since their order shows when one has changed."""
        request, response = recording.request, recording.response
        if not mcp.is_routine(request) or mcp.method_of(request) in mcp.LISTINGS:
            return False
        answer = (bytes(payload.json) for payload in response.payloads)
        asked = request.url, request.sender, *request.header_digests.items(), bytes(request.json)
        said = *asked, response.status, *answer
        is_repeat = said in self._seen
        self._seen.add(said)
        return is_repeat
