"""Our file beside a suite's own, and what the suite's serializer and persister would make of an interaction."""

import copy
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from vcr.persisters.filesystem import CassetteNotFoundError, FilesystemPersister
from vcr.request import Request
from vcr.serialize import deserialize, serialize

from ....core.store import Snapshot
from ....errors import CassetteError
from ....scrub.secret_patterns import MARKER, is_secret_header
from ....stages.hooks.vcrpy_objects import VcrRequest, VcrResponse
from ....storage import conversion_note, tree
from ....storage.formats.reader import NotARecording
from ....storage.location import Location

Interaction = tuple[VcrRequest, VcrResponse]


def ours_beside(path: str) -> tuple[Location, Snapshot]:
    """`a.json` for `a.yaml`, as `convert` names it, or `a.llmcassette.json` where that name is the suite's."""
    path = os.path.abspath(path)
    stem = tree.stem(path)
    usual, spare = Location(f"{stem}.json"), Location(f"{stem}.llmcassette.json")
    if not os.path.exists(spare.path):
        if not os.path.exists(usual.path) and _is_split(stem):
            usual = Location(stem, is_folder=True)
        with suppress(NotARecording):
            snapshot = usual.read()
            if not snapshot.is_foreign and (snapshot.exists or usual.path != path):
                return usual, snapshot
    return spare, spare.read()


def why_outdated(path: str, location: Location, snapshot: Snapshot) -> str | None:
    """Why our file may not replay in place of the suite's, and what to do about it."""
    path = os.path.abspath(path)
    if not snapshot.exists or location.path == path:
        return None
    why = conversion_note.why_outdated(path, location.path, snapshot.recordings)
    return why and (
        f"{why}. To replay the first, delete the second, or run `llmcassette convert --force` on the two; to replay "
        "the second, delete the first. Or record again, with --llm-record=all."
    )


def _is_split(folder: str) -> bool:
    """Whether `convert --split` made it. A folder of this name may as well hold a module's cassettes."""
    return os.path.isdir(folder) and any(re.fullmatch(r"\d{4,9}-.*\.json", name) for name in os.listdir(folder))


def writes_plain_files(persister: Any) -> bool:
    return getattr(persister, "save_cassette", None) is FilesystemPersister.save_cassette


def through_serializer(interaction: Interaction, serializer: Any) -> list[Interaction]:
    """Suites take secrets out in their own serializers."""
    if getattr(serializer, "__name__", "").startswith("vcr.serializers."):
        return [interaction]
    return _paired(deserialize(serialize(_as_saved(interaction), serializer), serializer))


def check_persister(persister: Any, serializer: Any, name: str) -> None:
    """Refuses one that chooses its own file. It is only asked to read, since it might write to the suite's cassette.

    One that goes by the path that it is given fares differently once there is a file at that path.
    """
    if writes_plain_files(persister):
        return
    with _private_path(name) as path:
        without_file = _outcome_of_loading(persister, serializer, path)
        request = Request("GET", "http://localhost/", None, {})
        response = {"status": {"code": 200, "message": "OK"}, "headers": {}, "body": {"string": b""}}
        FilesystemPersister.save_cassette(path, _as_saved((request, response)), serializer)
        if _outcome_of_loading(persister, serializer, path) == without_file:
            raise CassetteError(
                f"{name}: its persister chooses its own file, so we cannot see what it takes out. "
                "Record this cassette without --llm-vcr."
            )


def _outcome_of_loading(persister: Any, serializer: Any, path: str) -> int | type[Exception]:
    """How many requests it gives, or what it raises."""
    try:
        return len(persister.load_cassette(path, serializer=serializer)[0])
    except Exception as error:  # such as for a file that it cannot decrypt
        return type(error)


def through_persister(interaction: Interaction, serializer: Any, persister: Any, name: str) -> list[Interaction]:
    """Suites take secrets out in their persisters, which can only be asked to write a file. Check it first."""
    document = _as_saved(interaction)
    headers = document["requests"][0].headers
    headers.update({key: MARKER for key, value in headers.items() if is_secret_header(str(key).lower(), str(value))})
    with _private_path(name) as path:
        try:
            persister.save_cassette(path, document, serializer=serializer)
            return _paired(persister.load_cassette(path, serializer=serializer))
        except (NotImplementedError, CassetteNotFoundError):  # it only reads
            return [interaction]


@contextmanager
def _private_path(like: str) -> Iterator[str]:
    """For a file with the same suffix, which nobody else can read."""
    with tempfile.TemporaryDirectory(prefix="llmcassette-") as folder:
        yield os.path.join(folder, os.path.basename(folder) + like[len(tree.stem(like)) :])


def _as_saved(interaction: Interaction) -> dict[str, list[Any]]:
    request, response = copy.deepcopy(interaction)
    return {"requests": [request], "responses": [response]}


def _paired(loaded: Any) -> list[Interaction]:
    return list(zip(loaded[0], loaded[1], strict=False))
