"""Our serializer, matcher and persister, for a plain `vcr.VCR`."""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace
from vcr.cassette import Cassette
from vcr.persisters.filesystem import CassetteNotFoundError

from ...core import test_context
from ...core.exchange import Sent
from ...core.playlist import Playlist, PlayRules
from ...display.json_diff import listing
from ...matching import request_key
from ...matching.volatile_fields import Normalizer, with_few_headers
from ...messages import capture
from ...messages.both_forms import respelled_answer
from ...messages.groups import Recordings
from ...messages.recording import FORMAT, Recording, Request
from ...scrub.block_secrets import BlockSecrets
from ...scrub.marks import may_answer
from ...scrub.names_of_tests import safe_test_id
from ...stages.credentials import sender_of
from ...stages.hooks.vcrpy_objects import VcrRequest, fields_of, from_vcr, to_vcr
from ...storage.formats import detect, vcrpy_format
from ...storage.formats.whole_file import data_of
from ...storage.location import Location, locate
from .releases import borrowed_paths

NAME = "llmcassette"
# Marks a loaded interaction, so that it is saved as it was. vcrpy copies responses, and this with them.
_POSITION = "llmcassette_position"


class _Keyed(NamedTuple):
    key: request_key.Key
    request: Request


class _Loaded:
    """The recordings of an open cassette, and the secrets of the calls that have been matched against them."""

    def __init__(self, own: Sequence[Recording], borrowed: Sequence[Recording] = ()) -> None:
        self.own = own
        self.playlist = Playlist(Recordings([*own, *borrowed]), PlayRules(request_key.DEFAULT))
        self.secrets = BlockSecrets(self.playlist.recordings)
        self._latest: tuple[dict[str, Any], list[_Keyed]] | None = None

    def methods(self) -> list["_Method"]:
        """For those that can be replayed."""
        methods = []
        for position, recording in enumerate(self.playlist.recordings):
            if recording.replayable:
                methods.append(_Method(recording.request.method))
                methods[-1].position, methods[-1].loaded = position, self
        return methods

    def forms(self, live: VcrRequest) -> list[_Keyed]:
        """The ways in which a recording may hold a request. vcrpy asks this anew for each recording."""
        fields = fields_of(live)
        asked, forms = self._latest or (None, [])
        if asked != fields:
            sent = from_vcr(live)
            self.secrets.note(sent.url, sent.headers)
            requests = self.secrets.stored_forms(_bare(sent), sent.url, sent.headers, checks_end=False)
            forms = [_Keyed(request_key.DEFAULT.key(each), each) for each in requests]
            self._latest = fields, forms
        return forms


class _Method(str):
    """A loaded request's method, which carries its recording: vcrpy passes nothing else through a serializer."""

    position: int
    loaded: _Loaded

    def __deepcopy__(self, _memo: object) -> "_Method":
        return self

    @property
    def recording(self) -> Recording:
        return self.loaded.playlist.recordings[self.position]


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


def _stored(recordings: Sequence[Recording], secrets: BlockSecrets) -> list[Recording]:
    """Scrubbed and normalized, as `use` stores them. Those that were loaded stay as they are."""
    normalizer, test_id = Normalizer(), safe_test_id(test_context.current().test_id or "") or None
    new = [each for each in recordings if not each.source]
    for recording in new:
        secrets.note(recording.request.url, recording.request.headers)
    senders = {sender_of(Sent(each.request.method, each.request.url, each.request.headers, b"")) for each in new}
    role = "" if len(senders) == 1 else None  # vcrpy's matchers cannot keep several apart
    requests = (replace(_bare(each.request), credential=role) for each in new)
    scrubbed = iter(secrets.all_stored([replace(each, request=next(requests)) for each in new]))
    stored = []
    for recording in recordings:
        if not recording.source:
            recording = next(scrubbed).recording
            response = with_few_headers(recording.request, recording.response)
            recording = normalizer(replace(recording, response=response, test_id=test_id, aliases=()))
        stored.append(recording)
    return [each if each.source or not normalizer.taken_back else normalizer.revised(each) for each in stored]


def _bare(request: Request) -> Request:
    """With only the headers that `use` stores."""
    return replace(capture.with_selected_headers(request, request.headers), wire=True, extra=None)


class Serializer:
    def serialize(self, document: dict[str, Any]) -> str:
        methods = [interaction["request"]["method"] for interaction in document["interactions"]]
        formats = (each.recording.format if isinstance(each, _Method) else FORMAT for each in methods)
        recordings = [replace(each, format=next(formats, 1)) for each in vcrpy_format.recordings_from(document)]
        return data_of(_stored(recordings, BlockSecrets())).decode()

    def deserialize(self, text: str) -> dict[str, Any]:
        recordings = detect.read(text.encode()).recordings
        document = vcrpy_format.document_of(recordings)
        for interaction, method in zip(document["interactions"], _Loaded(recordings).methods(), strict=True):
            interaction["request"]["method"] = method
        return document


class Persister:
    """Cassettes that use another serializer go to the persister that was there before."""

    def __init__(self, previous: Any) -> None:
        self._previous = previous
        self._loaded: dict[str, _Loaded] = {}

    def load_cassette(self, cassette_path: str, serializer: Any) -> tuple[Any, ...]:
        if not isinstance(serializer, Serializer):
            return tuple(self._previous.load_cassette(cassette_path, serializer))
        location = self._location(cassette_path)
        snapshot = location.read()
        recordings = list(snapshot.recordings)
        # pytest-recording's marker names more cassettes to read.
        others = [locate(path) for path in borrowed_paths(self._previous)]
        borrowed = [each for other in others if other != location for each in other.read().recordings]
        loaded = self._loaded[location.path] = _Loaded(recordings, borrowed)
        if not snapshot.exists and not borrowed:
            raise CassetteNotFoundError
        requests, responses = [], []
        for method in loaded.methods():
            requests.append(to_vcr(method.recording.request))
            requests[-1].method = method
            marker = method.position if method.position < len(recordings) else None
            responses.append(vcrpy_format.response_to(method.recording.response) | {_POSITION: marker})
        metadata = vcrpy_format.metadata_of(recordings)
        takes_metadata = hasattr(Cassette, "get_metadata")  # older releases of vcrpy have none
        return (requests, responses, metadata) if metadata and takes_metadata else (requests, responses)

    def save_cassette(self, cassette_path: str, cassette_dict: dict[str, Any], serializer: Any) -> None:
        if not isinstance(serializer, Serializer):
            self._previous.save_cassette(cassette_path, cassette_dict, serializer)
            return
        location = self._location(cassette_path)
        loaded = self._loaded.setdefault(location.path, _Loaded([]))
        before = loaded.own
        recordings = [recording for recording in before if not recording.replayable]
        for stored, response in zip(cassette_dict["requests"], cassette_dict["responses"], strict=True):
            if _POSITION not in response:
                request = from_vcr(stored)
                recordings.append(Recording(request, vcrpy_format.response_from(request, response), format=FORMAT))
            elif response[_POSITION] is not None:
                recordings.append(before[response[_POSITION]])
        after = vcrpy_format.with_metadata(_stored(recordings, loaded.secrets), cassette_dict.get("metadata"))
        location.save(before, after)
        loaded.own = after

    @staticmethod
    def _location(path: str) -> Location:
        """Where a test's .json file is yet to be made, its .yaml file still replays."""
        location = locate(path)
        unconverted = f"{location.path.removesuffix('.json')}.yaml"
        return Location(unconverted) if not os.path.exists(location.path) and os.path.isfile(unconverted) else location


def _keyed(method: str, uri: str, body: Any, headers: Any) -> _Keyed:
    request = vcrpy_format.request_from({"method": method, "uri": uri, "body": body, "headers": headers})
    secrets = BlockSecrets()
    request = secrets.request(_bare(request), secrets.credentials(request.url, request.headers))
    return _Keyed(request_key.DEFAULT.key(request), request)


_keyed_once = lru_cache(maxsize=4096)(_keyed)  # vcrpy compares each request with every recording


def _key_and_request(stored: dict[str, Any]) -> _Keyed:
    headers = tuple((name, values[0]) for name, values in stored["headers"].items())
    keyed = _keyed_once if isinstance(stored["body"], bytes | str | None) else _keyed
    return keyed(stored["method"], stored["uri"], stored["body"], headers)


def llmcassette_method(live: VcrRequest, stored: VcrRequest) -> bool:
    return bool(live.method.upper() == stored.method.upper())


def llmcassette(live: VcrRequest, stored: VcrRequest) -> None:
    """The matcher. vcrpy shows it under this name."""
    (new_key, new), (old_key, old) = (_key_and_request(fields_of(each)) for each in (live, stored))
    if isinstance(stored.method, _Method) and not isinstance(live.method, _Method):
        method = stored.method
        forms = [_Keyed(new_key, new), *method.loaded.forms(live)]
        matches = any(_answers(method, form, old_key) for form in forms)
    else:
        matches = new_key == old_key and new.address.is_at_server_of(old.address)
    if not matches:
        found = listing(request_key.DEFAULT.described(old), request_key.DEFAULT.described(new))
        raise AssertionError(found.lines[0] if found.lines else "the requests differ")


def _answers(method: _Method, form: _Keyed, stored_key: request_key.Key) -> bool:
    recording, (key, request) = method.recording, form
    if not may_answer(request, recording):
        return False
    if candidates := method.loaded.playlist.candidates(request):
        # vcrpy plays a response as it is, so one that would need another form is of no use.
        return method.position in candidates and (
            bool(recording.aliases) or respelled_answer(recording, request) is recording.response
        )
    # vcrpy's filters change a request as they load it, so it may match although the file's does not.
    if not recording.facts.knows_headers:
        key, stored_key = key.without_headers(), stored_key.without_headers()
    return key == stored_key and not request_key.DEFAULT.other_route(recording, request)
