"""Formats 1 and 2 hold MCP as plain HTTP. This reads such recordings as the exchanges that they were part of."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from msgspec.structs import replace

from ...core.exchange import Head
from ...messages import mcp
from ...messages.codecs.payload import encode_line
from ...messages.groups import Recordings, positions_by
from ...messages.mcp import Message
from ...messages.recording import Recording, Request, changed
from . import stored_form
from .transcript import Transcript

PLUMBING = "http/plumbing"  # as the method of what a recording no longer holds: notifications, replies, GET and DELETE


class _Post(NamedTuple):
    position: int
    recording: Recording
    message: Message


def in_new_form(recordings: Sequence[Recording]) -> Sequence[Recording]:
    """Each in its old place. It is the same sequence if none of them is MCP."""
    posts = [
        _Post(position, recordings[position], message)
        for position in positions_by(_may_be_json_rpc, recordings).get(True, ())
        if (message := mcp.message_in(bytes(recordings[position].request.json)))
    ]
    urls = {post.recording.request.url for post in posts if mcp.can_only_be_mcp(post.message)}
    if not urls:
        return recordings
    posts = [post for post in posts if post.recording.request.url in urls]
    converted, streams = Recordings(recordings), dict[str, Recording]()
    for position, recording in enumerate(recordings):
        request = recording.request
        if recording.format < 3 and request.method in ("GET", "DELETE"):
            if (endpoint := _endpoint_of(recording)) in urls:
                streams[endpoint] = recording
                converted[position] = stored_form.connection(changed(recording), urlsplit(endpoint).path)
            elif request.url in urls:
                converted[position] = _plumbing(recording, request)
    replies = [post for post in posts if mcp.is_outcome(post.message)]
    for post in posts:
        stream = streams.get(post.recording.request.url)
        at_server = stream.request if stream else post.recording.request
        if mcp.is_request(post.message):
            unasked = _unasked(recordings, at_server.url) if post.message["method"] == "initialize" else []
            converted[post.position] = _exchange(post, at_server, stream, replies, [] if stream else unasked)
        else:
            converted[post.position] = _plumbing(post.recording, at_server)
    return converted


def _may_be_json_rpc(recording: Recording) -> tuple[bool]:
    request = recording.request
    return (recording.format < 3 and request.method == "POST" and b'"jsonrpc"' in bytes(request.json),)


def _endpoint_of(recording: Recording) -> str:
    first = recording.response.payloads[:1]
    return urljoin(recording.request.url, first[0].text or "") if first and first[0].event == "endpoint" else ""


def _plumbing(recording: Recording, at_server: Request) -> Recording:
    return changed(recording, request=mcp.from_http(at_server, PLUMBING, {}), aliases=())


def _messages(recording: Recording) -> Iterator[Message]:
    return filter(None, (mcp.message_in(encode_line(payload)) for payload in recording.response.payloads))


def _unasked(recordings: Sequence[Recording], url: str) -> list[Message]:
    """The notifications of the listening stream. Nothing says when they came, so they come at once, as they did."""
    streams = (each for each in recordings if (each.request.method, each.request.url) == ("GET", url))
    return [message for stream in streams for message in _messages(stream) if "id" not in message]


def _share_of(stream: Recording, request_id: object) -> list[Message]:
    """Of the stream that all calls have in common, a call's outcome and what came since the one before it."""
    share: list[Message] = []
    for message in _messages(stream):
        share.append(message)
        if mcp.is_outcome(message) and message.get("id") == request_id:
            return share
        if mcp.is_outcome(message):
            share = []
    return []


def _exchange(
    post: _Post, at_server: Request, stream: Recording | None, replies: list[_Post], unasked: list[Message]
) -> Recording:
    old, transcript = post.recording.response, Transcript()
    request = mcp.from_http(at_server, post.message["method"], mcp.stored_params(post.message))
    said = _share_of(stream, post.message["id"]) if stream else [*_messages(post.recording)]
    if not said:  # only HTTP had something to say, or the answer never came
        is_lost = stream is not None and old.status < 300
        return _plumbing(post.recording, at_server) if is_lost else changed(post.recording, request=request, aliases=())
    for message in [*said, *unasked]:
        transcript.add_from_server(message)
        own = (each for each in replies if each.recording.request.url == post.recording.request.url)
        reply = next((each for each in own if each.message.get("id") == message.get("id")), None)
        if reply and mcp.is_request(message):
            replies.remove(reply)
            transcript.add_reply(reply.message)
    if not stream:
        kind = [("content-type", stored_form.EVENT_STREAM)] if old.is_streaming else []
        transcript.head = Head(old.status, None, [*stored_form.head_of(old).headers, *kind])
    error = None if any(map(stored_form.is_end, transcript.messages)) else old.error
    response = stored_form.tidied(transcript.received(error).parsed(request))
    return changed(post.recording, request=request, response=replace(response, bound=old.bound), aliases=())
