"""What the reader and the writer of our schema need to know of OGX's files."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from ....errors import CassetteError
from ....messages.recording import Recording, Request
from . import sdk_arguments, vertex

_IDS = "id_normalization_mapping"  # only OGX writes this key


def recording_of(original: dict[str, Any], build: Callable[[dict[str, Any]], Recording]) -> Recording:
    """`build` reads a document in our schema. One that has none of OGX's forms reaches it as it is."""
    document = sdk_arguments.with_normalized_ids(original)
    request, response = _on_the_wire(document["request"], document["response"])
    response, status = dict(response), None
    if response.pop("is_exception", False):
        status, body = sdk_arguments.error_reply(response.get("exception_data"))
        response |= {"status": status or 500, "is_streaming": False}
        response["body"] = {"__data__": body} if isinstance(body, list) else body
    lines = _stream_lines(response)
    if lines:
        response["body"] = []

    recording = build(document | {"request": request, "response": response})

    # Our schema has no way to say the rest.
    built = recording.response
    if lines:
        stream = sdk_arguments.stream_of_lines(lines)
        built = replace(stream, status=built.status, headers=built.headers, preview=built.preview, extra=built.extra)
    if status == 0:
        built = replace(built, status=0)
    is_as_stored = recording.request.url == original["request"].get("url") and "payload" not in original["request"]
    if not is_as_stored and recording.extra and recording.extra.get(_IDS) == {}:
        del recording.extra[_IDS]  # written anew, it is a wire request, which must not pass for one of OGX's
    if not is_as_stored:
        recording = replace(recording, request=replace(recording.request, any_host=True))
    return replace(recording, response=built)


def _on_the_wire(request: dict[str, Any], response: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    if "url" not in request:
        is_tool_call = not {"method", "endpoint", "body", "payload"} & request.keys()
        return {"url": "", "method": "", "body": request, "wire": True} if is_tool_call else request, response
    if "payload" in request and "body" not in request:
        others = {name: value for name, value in request.items() if name != "payload"}
        return others | {"body": request["payload"], "wire": True}, response
    if str(request["url"]).startswith(vertex.SCHEME):
        return vertex.on_the_wire(request, response)
    return request, response


def _stream_lines(response: dict[str, Any]) -> list[str]:
    """Empty unless the stream was stored as its raw SSE lines."""
    body = response.get("body")
    if response.get("is_streaming") and isinstance(body, list) and all(isinstance(line, str) for line in body):
        return body
    return []


def requests_of(
    request: Request, *, endpoint: str | None, is_streaming: bool, extra: dict[str, Any] | None
) -> list[Request]:
    """What a stored request may have been on the wire, the likeliest first. `extra` is that of its recording."""
    if request.wire or request.address.scheme in ("ws", "wss"):
        return [request]
    return sdk_arguments.wire_requests(request, endpoint, is_streaming=is_streaming, from_ogx=_IDS in (extra or ()))


def would_misread(recording: Recording) -> bool:
    """Whether its request needs the key `wire`, so as not to be read back as an SDK's arguments."""
    request, is_streaming = recording.request, recording.response.is_streaming
    if not request.wire or recording.format > 1:
        return False
    try:
        return sdk_arguments.wire_requests(request, request.endpoint, is_streaming=is_streaming) != [request]
    except CassetteError:
        return True
