"""Recordings as OGX would have stored them: the arguments of an SDK's call, and its result or exception."""

import base64
import inspect
import re
import struct
from functools import cache
from importlib import import_module
from typing import Any

from .... import json_paths, json_text
from ....messages import render
from ....messages.recording import Recording, Request, Response
from ....providers import openai
from . import sdk_arguments, vertex
from .classes import NotHeld, make_valid

# The openai methods that OGX records, with the class of each in `openai.resources`.
_RESOURCES = {
    ("POST", "/chat/completions"): "chat.Completions",
    ("POST", "/completions"): "Completions",
    ("POST", "/embeddings"): "Embeddings",
    ("POST", "/responses"): "responses.Responses",
    ("GET", "/models"): "Models",
}
_RECORDED_AS_HTTP = ("/v1/messages", "/interactions", "/rerank")
_ERRORS = {
    400: "BadRequestError",
    401: "AuthenticationError",
    403: "PermissionDeniedError",
    404: "NotFoundError",
    409: "ConflictError",
    422: "UnprocessableEntityError",
    429: "RateLimitError",
}

Document = dict[str, Any]


def document_of(recording: Recording) -> Document:
    if original := _from_ogx(recording):
        return original
    request, response = recording.request, recording.response
    if not request.url and json_paths.first(request.body, "tool_name"):
        stored = request.body, {"body": _typed(response), "is_streaming": False}
    elif not recording.replayable or request.url.startswith("ws"):
        raise NotHeld("it has no HTTP form")
    elif response.error:
        raise NotHeld("its reply broke off")
    elif request.json and (request.encoding not in ("json", "mapping") or not isinstance(request.body, dict)):
        raise NotHeld("its request is not a JSON object")
    elif call := vertex.call_of(request):
        stored = _vertex_call(request, response, call["model"], call["method"])
    elif request.method == "POST" and any(part in request.endpoint for part in _RECORDED_AS_HTTP):
        stored = _http_call(recording)
    else:
        stored = _openai_call(request, response)
    return {"test_id": recording.test_id, "request": stored[0], "response": stored[1], "id_normalization_mapping": {}}


def _from_ogx(recording: Recording) -> Document | None:
    """The text of a recording that OGX made says more than the request that we read from it."""
    document: Document = json_text.loads(recording.source) if recording.source else {}
    request = document.get("request", {})
    if "tool_name" in request or ("payload" in request and "url" in request):
        return document
    if request.get("wire") or "endpoint" not in request or "url" not in request:
        return None
    is_rewritten = (request.get("method", "POST"), request["url"]) != (recording.request.method, recording.request.url)
    is_marked = "id_normalization_mapping" in document and (request.get("method") == "POST" or "body" not in request)
    return document if is_rewritten or is_marked else None


def _typed(response: Response) -> Any:
    label = response.payloads[0].label if response.payloads else None
    return {"__type__": label, "__data__": response.body} if label else response.body


def _http_call(recording: Recording) -> tuple[Document, Document]:
    request, response = recording.request, recording.response
    stored = {"test_id": recording.test_id, "url": request.url, "method": "POST", "payload": request.body or {}}
    if response.framing == "sse" and response.status == 200:
        lines = re.split("\r\n|\r|\n", render.render_whole(response)[1].decode("utf-8", "replace"))
        return stored, {"body": lines if lines[-1] else lines[:-1], "is_streaming": True}
    if json_paths.first(request.body, "stream") or response.is_streaming:
        raise NotHeld("OGX holds this API's streams only as SSE with status 200")
    if not response.documents():
        raise NotHeld("its reply is not JSON")
    return stored, {"status": response.status, "body": response.body, "is_streaming": False}


def _sdk_request(url: str, endpoint: str, arguments: Document) -> Document:
    model = arguments.get("model", "")
    return {"method": "POST", "url": url, "headers": {}, "body": arguments, "endpoint": endpoint, "model": model}


def _raised(**exception: Any) -> Document:
    details = {"is_exception": True, "exception_data": exception, "exception_message": exception["message"]}
    return {"body": None, "is_streaming": False} | details


def _results(response: Response, *, streamed: bool) -> list[Document]:
    results = [response.body] if response.is_listing else response.documents()
    is_json = response.is_listing or len(results) == len(response.payloads)
    if response.status >= 300 or not results or not is_json or not all(isinstance(each, dict) for each in results):
        raise NotHeld(f"its reply, with status {response.status}, is not the JSON that the SDK expects")
    if streamed != response.is_streaming:
        raise NotHeld("only one of its request and its reply is of a stream")
    return results


def _vertex_call(request: Request, response: Response, model: str, method: str) -> tuple[Document, Document]:
    endpoint = next((name for name, wire in vertex.METHODS.items() if wire.partition("?")[0] == method), None)
    if endpoint is None or "$alt" in dict(request.address.query):  # Google's older SDK sends that
        raise NotHeld("google-genai's arguments cannot be told from this request")
    arguments = vertex.arguments_of(model, request.body)
    if "response_schema" in arguments["config"]:
        raise NotHeld("the SDK has rewritten its `response_schema`, by which OGX would look for it")
    stored = _sdk_request(vertex.SCHEME + endpoint, endpoint, arguments)
    stored["provider_metadata"] = {"provider": "vertexai"}
    if response.status >= 400:
        message = f"{response.status} {json_paths.first(response.body, 'error.status')}. {response.body}"
        kind = "ClientError" if response.status < 500 else "ServerError"
        return stored, _raised(category="unknown", type=kind, message=message)
    results = vertex.snake_case(_results(response, streamed=endpoint.endswith("_stream")))
    for result in results:
        make_valid(result, "google.genai.types.GenerateContentResponse")
    return stored, {"body": results if response.is_streaming else results[0], "is_streaming": response.is_streaming}


def _openai_call(request: Request, response: Response) -> tuple[Document, Document]:
    target, known = re.split("[?#]", request.url)[0].rstrip("/"), request.address.endpoint
    tail = next((tail for method, tail in _RESOURCES if method == request.method and target.endswith(tail)), None)
    if tail is None or known is None or known not in openai.PROVIDER.endpoints:
        raise NotHeld("OGX does not record this API")
    url = f"{target.removesuffix(tail)}/v1{tail}"
    if version := dict(request.address.query).get("api-version"):  # the client's setting, not an argument
        url += f"?api-version={version}"
    if "cloud.databricks.com" in url:
        url = sdk_arguments.DATABRICKS + url.rpartition("cloud.databricks.com")[2]
    arguments = _openai_arguments(request, _RESOURCES[request.method, tail])
    stored = _sdk_request(url, f"/v1{tail}", arguments)
    if response.status >= 400:
        if tail == "/models":
            raise NotHeld("OGX holds no failed listing")
        return stored, _openai_error(response)
    results = _results(response, streamed=bool(arguments.get("stream")))
    label = known.chunk_label if response.is_streaming else known.label
    if tail == "/models":
        if not isinstance(results[0].get("data"), list):
            raise NotHeld("its reply is not a listing of OpenAI's kind")
        results, label = json_paths.objects(results[0], "data.*"), "openai.types.model.Model"
    elif tail == "/embeddings":
        for parent, key in json_paths.places(results[0], "data.*.embedding"):
            parent[key] = _floats(parent[key])
    bodies = []
    for result in results:
        # From our own table, never from the file: the class is imported.
        name = label(result, None) if callable(label) else label
        if name is None:
            raise NotHeld("the SDK has no class for its reply")
        make_valid(result, name)
        bodies.append({"__type__": name, "__data__": result})
    is_list = response.is_streaming or tail == "/models"
    return stored, {"body": bodies if is_list else bodies[0], "is_streaming": response.is_streaming}


@cache
def _parameters(resource: str) -> set[str]:
    module, _, name = f"openai.resources.{resource}".rpartition(".")
    try:
        owner = getattr(import_module(module), name)
    except ImportError:
        raise NotHeld("the installed openai SDK is older than this API") from None
    return set(inspect.signature(getattr(owner, "create", None) or owner.list).parameters) - {"self", "timeout"}


def _openai_arguments(request: Request, resource: str) -> Document:
    body = request.body or {}
    if body.get("encoding_format") == "base64":  # what the SDK asks for if the caller does not say
        del body["encoding_format"]
    arguments = {name: value for name, value in body.items() if name in _parameters(resource)}
    query: Document = {}
    for name, value in request.address.query:
        if name.endswith("[]"):
            query.setdefault(name[:-2], []).append(value)
        elif name != "api-version":
            query[name] = value
    extras = {"extra_body": {name: body[name] for name in body if name not in arguments}, "extra_query": query}
    return arguments | {name: extra for name, extra in extras.items() if extra}


def _openai_error(response: Response) -> Document:
    status, body = response.status, response.body
    if response.is_streaming or isinstance(body, bytes):
        raise NotHeld("its error is neither JSON nor text")
    message = f"Error code: {status} - {body}" if response.documents() else body or f"Error code: {status}"
    return _raised(
        category="provider_sdk",
        provider="openai",
        type="InternalServerError" if status >= 500 else _ERRORS.get(status, "APIStatusError"),
        message=message,
        status_code=status,
        body=body.get("error", body) if isinstance(body, dict) else body,
    )


def _floats(embedding: Any) -> Any:
    if not isinstance(embedding, str):
        return embedding
    try:
        return [number for (number,) in struct.iter_unpack("<f", base64.b64decode(embedding))]
    except (ValueError, struct.error):
        raise NotHeld("an embedding is not the base64 of floats") from None
