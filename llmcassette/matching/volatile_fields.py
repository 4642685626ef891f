"""Per-run noise in responses: taking it out, and looking past it."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import count

from msgspec.structs import replace

from .. import json_paths, json_text, lazy_re, providers
from ..json_text import Json
from ..messages import failures
from ..messages.capture import media_type
from ..messages.codecs.payload import encode_line
from ..messages.groups import Recordings, positions_by
from ..messages.recording import Payload, Recording, Request, Response, changed, llm_endpoint_of
from ..messages.render import default_content_type
from ..providers.base import Endpoint
from . import request_key
from .renames import CHECKSUM_HEADER, Renames, is_distinctive
from .sent_frames import chosen_ids

_REQUEST_ID = lazy_re.compile("|".join(providers.HEADERS.request_ids))
_ACTED_ON = lazy_re.compile(
    r"content-(?:type|length|encoding|disposition|range)|location|operation-location|link|allow|accept-ranges"
    r"|etag|last-modified|www-authenticate|retry-after|mcp-session-id|x-repo-commit|x-linked-(?:etag|size)"
    rf"|x-error-code|x-final-url|sec-websocket-protocol|{_REQUEST_ID.pattern}|{'|'.join(providers.HEADERS.response)}"
)
_OWN_HEADERS = [
    (lazy_re.compile("|".join(each.headers.request_ids)), lazy_re.compile("|".join(each.headers.own_response)))
    for each in providers.ALL
    if each.headers.own_response
]
_VALIDATORS = ("etag", "last-modified")
_ID_HEADER = lazy_re.compile(rf"etag|.*[-t]id|{_REQUEST_ID.pattern}")
_TIME_HEADER = lazy_re.compile(r"date|expires|last-modified|retry-after.*")
# Ids such as "functions.get_weather:0" mean something to the model.
_RANDOM_TOOL_ID = lazy_re.compile(r"(?P<prefix>(?:[a-z]{2,12}[_-]){0,2})[\w-]+")
_COMMENTS = lazy_re.compile(r"(?:(?::[^\r\n]*+)?+[\r\n])*+")
_OWN_ID = lazy_re.compile(rb"rec-[0-9a-f]{12}")
_IdMaker = Callable[[str, str], str]  # a new id, from the real one and a seed
_StandIn = Callable[[str, _IdMaker], str]  # what is stored for a real id


def with_few_headers(
    request: Request, response: Response, keep: Collection[str] = (), *, is_exact: bool = False
) -> Response:
    """Keeps the headers that clients act on. `is_exact` says that the body is still the one that was sent."""
    patterns = [_ACTED_ON, *(own for mark, own in _OWN_HEADERS if any(map(mark.fullmatch, response.headers)))]
    patterns += [CHECKSUM_HEADER] if is_exact else []
    headers = {
        name: values
        for name, values in response.headers.items()
        if name in keep or any(pattern.fullmatch(name) for pattern in patterns)
    }
    if (endpoint := llm_endpoint_of(request, response)) and (endpoint.label or endpoint.chunk_label):
        declared = "".join(headers.get("content-type", ()))
        usual = [media_type(declared)] == [*map(media_type, default_content_type(response))]
        plain = declared.lower().replace(" ", "").partition(";")[2] in ("", "charset=utf-8")
        idle = (*_VALIDATORS, "content-type") if usual and plain else _VALIDATORS
        headers = {name: values for name, values in headers.items() if name in keep or name not in idle}
    if ":" in "".join(headers.get("retry-after", ())) and failures.ends_retries(request, response):
        headers["retry-after"] = [f"{failures.retry_wait(headers):.0f}"]  # that date would soon be past
    return replace(response, headers=headers)


class Normalizer:
    """Takes a cassette's recordings in the order in which they were made, as later ones quote earlier ids.

    An id gets its stand-in everywhere or nowhere. If one turns up where it cannot be replaced, as in a binary upload,
    `taken_back` grows, and the recordings so far are to be `revised`.
    """

    def __init__(self, stored: Sequence[Recording] = (), real_headers: Collection[str] = ()) -> None:
        """The ids in `stored` are not given out again."""
        self._occurrences: Counter[str] = Counter()
        self._renames = Renames()
        self._stored = stored if isinstance(stored, Recordings) else Recordings(stored)
        self._real_headers = real_headers
        self.stand_ins: set[str] = set()
        self.taken_back: set[str] = set()

    def __call__(self, recording: Recording, earlier: int = 0) -> Recording:
        """`earlier` is the number of equal requests that the cassette held before."""
        endpoint, request, response = recording.llm_endpoint, recording.request, recording.response
        seed = cache(lambda: self._seed(self._renames.request(request), earlier))
        numbers = count()
        self.taken_back |= chosen_ids(endpoint, response) - self._renames.names.keys()

        @cache
        def stand_in(real: str, make_id: _IdMaker) -> str:
            if real in self._renames.names or real in self.stand_ins or real in self.taken_back:
                return real if real in self.stand_ins else self._renames.names.get(real, real)
            if is_distinctive(real) and (real in request.url or real.encode() in bytes(request.json)):
                return real  # the caller chose it, or the server uses the function's name
            number = next(numbers)
            if (new := make_id(real, f"{seed()}:{number}" if number else seed())) != real:
                self._renames.add(real, new)
                self.stand_ins.add(new)
            return new

        if endpoint and (endpoint.label or endpoint.chunk_label or endpoint.ids):
            keeps_state = endpoint.state_field and request.field(endpoint.state_field)
            response = _without_noise(endpoint, response, (lambda real, _: real) if keeps_state else stand_in)
        headers = dict(response.headers)
        for name in filter(_REQUEST_ID.fullmatch, headers):
            # One that the body gives too may name something on the server.
            value = "".join(headers[name][:1])
            if name not in self._real_headers and json_text.dumps(value)[1:-1] not in _start_of_body(response):
                headers[name] = [stand_in(value, _own_id)]
        return self.revised(changed(recording, response=replace(response, headers=headers)))

    def _seed(self, request: Request, earlier: int) -> str:
        digest = request_key.digest(request)
        while True:
            seed = f"{digest}:{earlier + self._occurrences[digest]}"
            self._occurrences[digest] += 1
            if _own_id("", seed).encode() not in positions_by(_own_ids, self._stored):
                return seed

    def revised(self, recording: Recording) -> Recording:
        """With each id as it is now known, or the same object if that changes nothing."""
        renamed, left = self._renames.recording(recording)
        if not (left := left - self.stand_ins):
            return renamed
        for real in left:
            self._renames.add(self._renames.names[real], real)
            self._renames.remove(real)
        self.taken_back |= left
        return self._renames.recording(recording)[0]


def _own_ids(recording: Recording) -> list[bytes]:
    return _OWN_ID.findall(_start_of(recording.response))


def _start_of(response: Response) -> bytes:
    return ascii(response.headers).encode() + _start_of_body(response)


def _start_of_body(response: Response) -> bytes:
    return b" ".join(map(encode_line, response.payloads[:2]))


def _without_noise(endpoint: Endpoint, response: Response, stand_in: _StandIn) -> Response:
    payloads = list(response.payloads)
    positions = [at for at, payload in enumerate(payloads) if payload.json]
    for batch in json_text.batches(positions):
        documents = [json_text.loads(payloads[at].json) for at in batch]
        received = [each for at, each in zip(batch, documents, strict=True) if payloads[at].direction != "send"]
        _take_noise_out(endpoint, documents, received, stand_in)
        for at, text in zip(batch, json_text.raw_each(documents), strict=True):
            payloads[at] = replace(payloads[at], json=text, envelope=payloads[at].envelope and {})
    payloads = [
        replace(each, before="") if each.before and _COMMENTS.fullmatch(each.before) else each for each in payloads
    ]
    if response.framing == "sse" and payloads[-1:] == [Payload(text="[DONE]")] and not response.done:
        return replace(response, payloads=tuple(payloads[:-1]), done=True)
    return replace(response, payloads=tuple(payloads))


def _take_noise_out(endpoint: Endpoint, documents: list[Json], received: list[Json], stand_in: _StandIn) -> None:
    names = set().union(*documents) if {*map(type, documents)} == {dict} else None

    def occurs(path: str) -> bool:
        top = path.partition(".")[0]
        return (names is None or top == "*" or top in names) and bool(json_paths.values(documents, f"*.{path}"))

    kinds = (endpoint.ids, _own_id), (endpoint.tool_call_ids, _tool_id)
    present = [((f"*.{path}",), make_id) for paths, make_id in kinds for path in filter(occurs, paths)]
    # In order, which numbers the stand-ins.
    for some in [documents] if len(present) < 2 else [[each] for each in documents]:
        for paths, make_id in present:
            for parent, key in _id_places(some, paths):
                parent[key] = stand_in(parent[key], make_id)
    for path in filter(occurs, endpoint.constants):
        for parent, key in json_paths.places(received, f"*.{path}"):
            parent[key] = parent[key] and endpoint.constants[path]


def _hex(seed: str) -> str:
    return hashlib.sha256(seed.encode()).hexdigest()


def _own_id(_real: str, seed: str) -> str:
    return f"rec-{_hex(seed)[:12]}"


def _tool_id(real: str, seed: str) -> str:
    """Keeps the form that a provider checks when a replayed conversation goes on live."""
    match = _RANDOM_TOOL_ID.fullmatch(real)
    if not match or real.startswith(providers.FIELDS.server_tool_ids):
        return real
    if len(real) == 9 and real.isalnum():  # servers that give such ids accept no other length
        return f"a{_hex(seed)[:7]}0"
    return match["prefix"] + _hex(seed)[:24]


def _id_places(data: Json, paths: tuple[str, ...]) -> list[json_paths.Slot]:
    places = [place for path in paths for place in json_paths.places(data, path)]
    return [(parent, key) for parent, key in places if isinstance(parent[key], str) and parent[key]]


def renamed(request: Request, names: Mapping[str, str]) -> Request:
    """With other ids where it quotes earlier responses."""
    return Renames(names).request(request)


def fingerprint(recording: Recording) -> tuple[bytes, list[str]]:
    """What is equal for equal answers whatever their ids, and those ids in order."""
    response, endpoint = recording.response, recording.llm_endpoint
    ids: dict[str, int] = {}
    contents, chosen = [], chosen_ids(endpoint, response)
    for payload in response.payloads:
        data = payload.data.hex() if payload.binary is not None else payload.data
        if endpoint and payload.json:
            if payload.event == "ping":
                continue
            for parent, key in _id_places(data, (*endpoint.ids, *endpoint.tool_call_ids, *endpoint.server_ids)):
                parent[key] = parent[key] if parent[key] in chosen else ids.setdefault(parent[key], len(ids))
            for path in (*endpoint.constants, *endpoint.incidental) if payload.direction != "send" else ():
                for parent, key in json_paths.places(data, path):
                    del parent[key]
        contents.append([payload.event, data, payload.direction])
    headers: dict[str, Json] = {}
    for name, values in sorted(response.headers.items()):
        if _ID_HEADER.fullmatch(name):
            headers[name] = [ids.setdefault(value.removeprefix("W/").strip('"'), len(ids)) for value in values]
        else:
            headers[name] = None if _TIME_HEADER.fullmatch(name) else values
    ending = [response.error and response.error.kind, failures.ends_retries(recording.request, response)]
    answer = json_text.canonical(
        [response.status, headers, response.framing, response.done, ending, response.tail, contents]
    )
    numbered = Renames({id_: f"<id {number}>" for id_, number in ids.items()})
    change = numbered.change(numbered.found(answer))
    return change(answer.decode()).encode() if change else answer, [*ids]


def volatile_values(recording: Recording) -> Iterator[tuple[str, Json]]:
    """What `fingerprint` leaves out: each header or path, with its values."""
    for name, values in recording.response.headers.items():
        if _ID_HEADER.fullmatch(name) or _TIME_HEADER.fullmatch(name):
            yield f"header {name}", values
    if endpoint := recording.llm_endpoint:
        documents = recording.response.documents()
        for path in (*endpoint.ids, *endpoint.server_ids, *endpoint.incidental):
            yield path, [value for document in documents for value in json_paths.values(document, path)]
