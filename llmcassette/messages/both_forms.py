"""An answer in the form that a request asks for: whole, or as a stream."""

from msgspec.structs import replace

from .. import json_paths, json_text, providers
from ..json_text import Json, JsonObject
from ..providers.forms import AnswerShapes, Event, Inexpressible
from .recording import Payload, Recording, Request, Response, seconds_in
from .url import Address


def body_of(request: Request) -> JsonObject:
    body = request.body
    if request.encoding == "multipart":
        return {"stream": any(part.get("name") == "stream" and part.get("text") == "true" for part in body)}
    return body if isinstance(body, dict) else {}


def delivery_of(request: Request) -> str:
    """One of "whole", "stream" and "array", which is a stream's chunks in one JSON body."""
    address = request.address
    forms = address.endpoint and address.endpoint.forms
    if forms and forms.paths and address.path.endswith(forms.paths[0]):
        return "array" if forms.framing_parameter and forms.framing_parameter not in address.query else "stream"
    asked = body_of(request).get("stream")
    if asked is None and address.endpoint:
        asked = address.endpoint.request_defaults.get("stream")
    return "stream" if asked is True else "whole"


def whole_address(address: Address) -> Address:
    """Where the same call goes if it is not streamed."""
    forms = address.endpoint and address.endpoint.forms
    if not forms or not forms.paths or not address.path.endswith(forms.paths[0]):
        return address
    query = tuple(pair for pair in address.query if pair != forms.framing_parameter)
    return address._replace(path=address.path.removesuffix(forms.paths[0]) + forms.paths[1], query=query)


def response_of(whole: JsonObject, forms: AnswerShapes, request: Request) -> Response:
    if (form := delivery_of(request)) == "whole":
        return Response(payloads=(Payload(json=json_text.raw(whole)),))
    events = forms.split(whole, body_of(request))
    if form == "array":
        return Response(payloads=(Payload(json=json_text.raw([data for _, data in events])),))
    envelope: JsonObject | None = {} if forms.has_envelope else None
    chunks = tuple(Payload(json=json_text.raw(data), event=name, envelope=envelope) for name, data in events)
    return Response(payloads=chunks, framing=forms.framing, done=forms.ends_in_done)


def as_asked(recording: Recording, request: Request) -> Recording:
    """For a request that may differ from the recorded one in whether it streams. Raises `Inexpressible`."""
    endpoint, old = request.address.endpoint, recording.response
    forms, body = endpoint and endpoint.forms, body_of(request)
    if old.status >= 300:
        return recording
    if delivery_of(request) == delivery_of(recording.request):
        if not forms:
            return recording
        before = body_of(recording.request)
        if all(body.get(name) == before.get(name) for name in providers.FIELDS.stream_arguments):
            return recording
        asked = tuple(each for each in old.payloads if not forms.is_unasked(each.data, body))
        return replace(recording, response=replace(old, payloads=asked))
    if not forms:
        raise Inexpressible("the two forms of this API are not known")
    try:
        new = response_of(_whole(old, forms), forms, request)
    except (LookupError, TypeError, AttributeError):
        raise Inexpressible("the answer does not have this API's shape") from None
    headers = {name: each for name, each in old.headers.items() if name not in ("content-type", "content-length")}
    delays = (
        (seconds_in(old.delays),) if old.delays else ()
    )  # the other form's pace is not known, so all of it comes first
    return replace(recording, response=replace(new, status=old.status, headers=headers, delays=delays))


def _whole(response: Response, forms: AnswerShapes) -> Json:
    if response.error:
        raise Inexpressible(f"the answer ended early ({response.error.kind})")
    if not response.is_streaming and isinstance(body := response.body, dict):
        return body
    chunks = (each for each in response.payloads if each.json or each.data.strip() not in ("", "[DONE]"))
    events: list[Event] = [(each.event, each.data) for each in chunks]
    if not response.is_streaming:
        events = [(None, chunk) for chunk in response.body]
    elif (last := response.tail.strip().rpartition("data:")[2].encode()) and json_text.is_document(last):
        events.append((None, json_text.loads(last)))  # an event that no blank line ends
    is_exception = any((each.headers or {}).get(":message-type", "event") != "event" for each in response.payloads)
    places = providers.FAILURES.places
    if is_exception or any(name == "error" or json_paths.first(data, *places) for name, data in events):
        raise Inexpressible("the stream holds an error")
    if not events:
        raise Inexpressible("the stream is empty")
    return forms.assemble(events)


def respelled_answer(recording: Recording, request: Request) -> Response:
    """The recorded one, unless the request asks for the same in another form, as embeddings in base64."""
    response, endpoint = recording.response, request.address.endpoint
    if endpoint is None or endpoint.fit_answer is None or len(response.payloads) != 1 or not response.payloads[0].json:
        return response
    # A file of SDK arguments holds what the SDK returned, and that is what it is to return again.
    data = endpoint.fit_answer(recording.request.json, response.payloads[0].json, request.json, bool(recording.aliases))
    if data is None:
        return response
    return replace(response, payloads=(replace(response.payloads[0], json=json_text.raw(data)),))
