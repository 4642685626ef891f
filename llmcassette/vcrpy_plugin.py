"""Our serializer, matcher and persister, for a plain `vcr.VCR`."""

import os
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from vcr.cassette import Cassette
from vcr.persisters.filesystem import CassetteNotFoundError

from .display.json_diff import described, differences
from .matching import request_key
from .matching.volatile_fields import Normalizer, with_few_headers
from .messages.recording import Recording, Request
from .scrub import format1
from .scrub.scrubber import Scrubber, credentials_in, without_keys
from .scrub.secret_patterns import MARKER
from .session import test_context
from .session.vcrpy_filters import from_vcr, to_vcr
from .storage.formats import detect, vcrpy_format, writer
from .storage.location import Location, locate

NAME = "llmcassette"
# Marks a loaded interaction, so that it is saved as it was. vcrpy copies responses, and this with them.
_POSITION = "llmcassette_position"


def register(my_vcr: Any) -> Any:
    """Makes our serializer, persister and matcher the defaults of `my_vcr`, which is returned."""
    if not isinstance(my_vcr.persister, Persister):
        my_vcr.register_persister(Persister(my_vcr.persister))
        if my_vcr.path_transformer:
            my_vcr.path_transformer = _with_json_suffix(my_vcr.path_transformer)
    my_vcr.register_serializer(NAME, Serializer())
    my_vcr.register_matcher(NAME, llmcassette)
    my_vcr.serializer = NAME
    # vcrpy explains a miss only by recordings that some matcher accepts, so one that accepts most comes along.
    my_vcr.register_matcher(f"{NAME}_method", llmcassette_method)
    my_vcr.match_on = (f"{NAME}_method", NAME)
    if test_context.current().run.rewrites:  # pytest-recording has deleted the .yaml file, but we read the .json file
        my_vcr.record_mode, my_vcr.drop_unused_requests = "all", True
    return my_vcr


def _with_json_suffix(transformer: Callable[[str], str]) -> Callable[[str], str]:
    def transform(path: str) -> str:
        given, result = os.fspath(path), os.fspath(transformer(path))
        if result != f"{given}.yaml":
            return result
        return given if given.lower().endswith((".json", "/", os.sep)) else f"{given}.json"

    return transform


def _stored(recordings: Iterable[Recording]) -> list[Recording]:
    """Scrubbed and normalized, as `use` stores them."""
    normalizer, test_id = Normalizer(), without_keys(test_context.current().test_id or "") or None
    stored = []
    for recording in recordings:
        if not recording.source:
            scrubber = Scrubber(credentials_in(recording.request.url, recording.request.headers.items()))
            request = _bare(recording.request, scrubber)
            response = with_few_headers(request, scrubber.response(request, recording.response))
            recording = normalizer(Recording(request, response, test_id, extra=recording.extra))
        stored.append(recording)
    return stored


def _bare(request: Request, scrubber: Scrubber) -> Request:
    return scrubber.request(Request(request.method, request.url, request.json, request.encoding, wire=True))


class Serializer:
    def serialize(self, document: dict[str, Any]) -> str:
        return writer.file_of([*map(writer.text_of, _stored(vcrpy_format.recordings_from(document)))]).decode()

    def deserialize(self, text: str) -> dict[str, Any]:
        return vcrpy_format.document_of(detect.read(text.encode()).recordings)


class Persister:
    """Cassettes that use another serializer go to the persister that was there before."""

    def __init__(self, previous: Any) -> None:
        self._previous = previous
        self._loaded: dict[str, list[Recording]] = {}

    def load_cassette(self, cassette_path: str, serializer: Any) -> tuple[Any, ...]:
        if not isinstance(serializer, Serializer):
            return tuple(self._previous.load_cassette(cassette_path, serializer))
        location = self._location(cassette_path)
        snapshot = location.read()
        recordings = self._loaded[location.path] = list(snapshot.recordings)
        # pytest-recording's marker names more cassettes to read.
        others = [locate(path) for path in getattr(self._previous, "extra_paths", ())]
        borrowed = [each for other in others if other != location for each in other.read().recordings]
        if not snapshot.exists and not borrowed:
            raise CassetteNotFoundError
        requests, responses = [], []
        for position, recording in enumerate(recordings + borrowed):
            if recording.replayable:
                requests.append(to_vcr(recording.request))
                requests[-1].llmcassette_aliases = [vcrpy_format.request_to(alias) for alias in recording.aliases]
                marker = position if position < len(recordings) else None
                responses.append(vcrpy_format.response_to(recording.response) | {_POSITION: marker})
        metadata = vcrpy_format.metadata_of(recordings)
        takes_metadata = hasattr(Cassette, "get_metadata")  # older releases of vcrpy have none
        return (requests, responses, metadata) if metadata and takes_metadata else (requests, responses)

    def save_cassette(self, cassette_path: str, cassette_dict: dict[str, Any], serializer: Any) -> None:
        if not isinstance(serializer, Serializer):
            self._previous.save_cassette(cassette_path, cassette_dict, serializer)
            return
        location = self._location(cassette_path)
        before = self._loaded.get(location.path, [])
        recordings = [recording for recording in before if not recording.replayable]
        for stored, response in zip(cassette_dict["requests"], cassette_dict["responses"], strict=True):
            if _POSITION not in response:
                request = from_vcr(stored)
                recordings.append(Recording(request, vcrpy_format.response_from(request, response)))
            elif response[_POSITION] is not None:
                recordings.append(before[response[_POSITION]])
        after = vcrpy_format.with_metadata(_stored(recordings), cassette_dict.get("metadata"))
        location.save(before, after)
        self._loaded[location.path] = after

    @staticmethod
    def _location(path: str) -> Location:
        """Where a test's .json file is yet to be made, its .yaml file still replays."""
        location = locate(path)
        unconverted = f"{location.path.removesuffix('.json')}.yaml"
        return Location(unconverted) if not os.path.exists(location.path) and os.path.isfile(unconverted) else location


def _keyed(method: str, uri: str, body: Any, headers: Any) -> tuple[request_key.Key, Request]:
    request = vcrpy_format.request_from({"method": method, "uri": uri, "body": body, "headers": headers})
    request = _bare(request, Scrubber(credentials_in(request.url, request.headers.items())))
    return request_key.DEFAULT.key(request), request


_keyed_once = lru_cache(maxsize=4096)(_keyed)  # vcrpy compares each request with every recording


def _key_and_request(stored: dict[str, Any]) -> tuple[request_key.Key, Request]:
    headers = tuple((name, values[0]) for name, values in stored["headers"].items())
    keyed = _keyed_once if isinstance(stored["body"], bytes | str | None) else _keyed
    return keyed(stored["method"], stored["uri"], stored["body"], headers)


def _format1_keys(live: dict[str, Any], stored: Request) -> list[request_key.Key]:
    masks = format1.masks_in(stored)
    if not masks and MARKER not in stored.url and MARKER.encode() not in bytes(stored.json):
        return []
    request = vcrpy_format.request_from(live)
    request = format1.scrubbed(request, request.url, request.headers.items())
    forms = (request, *format1.with_other_masks(request, [masks]))
    return [request_key.DEFAULT.key(_bare(each, Scrubber())) for each in forms]


def llmcassette_method(live: Any, stored: Any) -> bool:
    return bool(live.method.upper() == stored.method.upper())


def llmcassette(live: Any, stored: Any) -> None:
    """The matcher. vcrpy shows it under this name."""
    forms = [[request._to_dict(), *getattr(request, "llmcassette_aliases", ())] for request in (live, stored)]
    new, old = ([*map(_key_and_request, each)] for each in forms)
    keys = {key for key, _ in old}
    if not any(key in keys for key, _ in new) and keys.isdisjoint(_format1_keys(forms[0][0], old[0][1])):
        found = differences(request_key.DEFAULT.comparable(old[0][1]), request_key.DEFAULT.comparable(new[0][1]))
        lines = (line for difference in found for line in described(difference))
        raise AssertionError(next(lines, "the requests differ"))
