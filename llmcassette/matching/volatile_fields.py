"""Per-run noise in responses: taking it out, and looking past it."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from ..messages import json_paths, json_text, providers
from ..messages.capture import media_type
from ..messages.providers.base import Endpoint
from ..messages.recording import Payload, Recording, Request, Response, changed
from ..messages.render import default_content_type
from . import request_key

_ACTED_ON = re.compile(
    r"content-(?:type|length|encoding|disposition|range)|location|operation-location|link|allow|accept-ranges"
    r"|etag|last-modified|www-authenticate|retry-after|mcp-session-id|x-repo-commit|x-linked-(?:etag|size)"
    rf"|x-error-code|x-final-url|{'|'.join(providers.declared('response_headers'))}"
)
_VALIDATORS = ("etag", "last-modified")
_PER_RUN_HEADER = re.compile(r"date|etag|last-modified|retry-after.*|.*[-t]id")
# Ids such as "functions.get_weather:0" mean something to the model, and a server's own tools are its state.
_RANDOM_TOOL_ID = re.compile(r"(?!srvtoolu_|mcptoolu_)(?P<prefix>(?:[a-z]{2,12}[_-]){0,2})[\w-]+")
_WORD = re.compile(r"[\w-]+")
_COMMENTS = re.compile(r"(?:(?::[^\r\n]*+)?+[\r\n])*+")


def with_few_headers(request: Request, response: Response, keep: Collection[str] = ()) -> Response:
    """Keeps the headers that clients act on."""
    headers = {name: values for name, values in response.headers.items() if name in keep or _ACTED_ON.fullmatch(name)}
    if (endpoint := request.address.endpoint) and (endpoint.label or endpoint.chunk_label):
        declared = "".join(headers.get("content-type", ()))
        usual = [media_type(declared)] == [*map(media_type, default_content_type(response))]
        plain = declared.lower().replace(" ", "").partition(";")[2] in ("", "charset=utf-8")
        idle = (*_VALIDATORS, "content-type") if usual and plain else _VALIDATORS
        headers = {name: values for name, values in headers.items() if name in keep or name not in idle}
    return replace(response, headers=headers)


class Normalizer:
    """Takes a cassette's recordings in the order in which they were made, as later requests quote earlier ids."""

    def __init__(self) -> None:
        self._occurrences: Counter[str] = Counter()
        self._renames: dict[str, str] = {}

    def __call__(self, recording: Recording, earlier: int = 0) -> Recording:
        """`earlier` is the number of equal requests that the cassette held before."""
        request = renamed(recording.request, self._renames)
        endpoint = request.address.endpoint
        response = recording.response
        if endpoint and (endpoint.label or endpoint.chunk_label or endpoint.ids):
            digest = request_key.digest(request)
            seed = f"{digest}:{earlier + self._occurrences[digest]}"
            self._occurrences[digest] += 1
            # A stored completion can be fetched by its id.
            stored = json_paths.first(request.body, "store") is True
            response = self._response(endpoint, recording, seed, () if stored else endpoint.ids)
        return changed(recording, request=request, response=response)

    def _response(self, endpoint: Endpoint, recording: Recording, seed: str, id_paths: tuple[str, ...]) -> Response:
        response, asked = recording.response, bytes(recording.request.json)
        own_id = f"rec-{_hex(seed)[:12]}"
        tool_ids: dict[str, str] = {}
        payloads = []
        for payload in response.payloads:
            if payload.json:
                data = payload.data
                changes = [(place, own_id) for place in _id_places(data, id_paths)]
                for parent, key in _id_places(data, endpoint.tool_call_ids):
                    if parent[key] not in self._renames and json_text.dumps(parent[key]) in asked:
                        continue  # not random: some servers use the function's name
                    stable = _tool_id(parent[key], f"{seed}:{len(tool_ids)}")
                    changes.append(((parent, key), tool_ids.setdefault(parent[key], stable)))
                self._renames.update((parent[key], value) for (parent, key), value in changes)
                for path, value in endpoint.constants.items():
                    changes += [((parent, key), value) for parent, key in json_paths.places(data, path) if parent[key]]
                for (parent, key), value in changes:
                    parent[key] = value
                payload = replace(payload, json=json_text.raw(data), envelope=payload.envelope and {})
            payloads.append(replace(payload, before="") if _COMMENTS.fullmatch(payload.before) else payload)
        if response.framing == "sse" and payloads[-1:] == [Payload(text="[DONE]")] and not response.done:
            return replace(response, payloads=tuple(payloads[:-1]), done=True)
        return replace(response, payloads=tuple(payloads))


def _hex(seed: str) -> str:
    return hashlib.sha256(seed.encode()).hexdigest()


def _tool_id(real: str, seed: str) -> str:
    """Keeps the form that a provider checks when a replayed conversation goes on live."""
    match = _RANDOM_TOOL_ID.fullmatch(real)
    if not match:
        return real
    if len(real) == 9 and real.isalnum():  # Mistral
        return _hex(seed)[:9]
    return match["prefix"] + _hex(seed)[:24]


def _id_places(data: Any, paths: tuple[str, ...]) -> list[json_paths.Place]:
    places = (place for path in paths for place in json_paths.places(data, path))
    return [(parent, key) for parent, key in places if isinstance(parent[key], str) and parent[key]]


def _whole(names: Mapping[str, str], text: str) -> str:
    return names.get(text, text) if len(text) > 4 and not text.isdigit() else text


def renamed(request: Request, names: Mapping[str, str]) -> Request:
    """With other ids where it quotes earlier responses."""
    if not names:
        return request

    whole = partial(_whole, names)

    def anywhere(text: str) -> str:
        if text in names or len(text) < 9:
            return whole(text)
        return _WORD.sub(lambda word: names.get(word[0], word[0]) if len(word[0]) >= 9 else word[0], text)

    base, mark, query = request.url.partition("?")
    segments = base.split("/")
    url = "/".join([*segments[:3], *map(whole, segments[3:])]) + mark + anywhere(query)
    body = request.body
    new_body = body if request.encoding == "base64" else json_paths.map_strings(body, anywhere)
    if new_body == body:
        return replace(request, url=url)
    return replace(request, url=url, json=json_text.raw(new_body))


def renamed_response(response: Response, names: Mapping[str, str]) -> Response:
    payloads = list(response.payloads)
    for position, payload in enumerate(payloads if names else ()):
        if payload.json:
            old = payload.data
            if (new := json_paths.map_strings(old, partial(_whole, names))) != old:
                payloads[position] = replace(payload, json=json_text.raw(new))
    return replace(response, payloads=tuple(payloads))


def fingerprint(recording: Recording) -> tuple[bytes, list[str]]:
    """What is equal for equal answers whatever their ids, and those ids in order."""
    response, endpoint = recording.response, recording.request.address.endpoint
    ids: dict[str, int] = {}
    contents = []
    for payload in response.payloads:
        data = payload.data.hex() if payload.binary is not None else payload.data
        if endpoint and payload.json:
            if payload.event == "ping":
                continue
            for parent, key in _id_places(data, (*endpoint.ids, *endpoint.tool_call_ids, *endpoint.server_ids)):
                parent[key] = ids.setdefault(parent[key], len(ids))
            for path in (*endpoint.constants, *endpoint.incidental):
                for parent, key in json_paths.places(data, path):
                    parent[key] = None
        contents.append([payload.event, data])
    headers = {name: None if _PER_RUN_HEADER.fullmatch(name) else values for name, values in response.headers.items()}
    error = response.error and response.error.kind
    answer = [response.status, headers, response.framing, response.done, error, response.tail, contents]
    return json_text.canonical(answer), [*ids]
