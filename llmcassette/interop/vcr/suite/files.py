"""Our file beside a suite's own, and what the suite's serializer and persister would make of an interaction."""

import copy
import os
import re
import tempfile
import warnings
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from vcr.persisters.filesystem import CassetteNotFoundError, FilesystemPersister
from vcr.serialize import deserialize, serialize

from ....core.store import Snapshot
from ....errors import CassetteError
from ....scrub.secret_patterns import MARKER, is_secret_header
from ....storage import tree
from ....storage.formats.reader import NotARecording
from ....storage.location import Location
from .confined_writes import WritesElsewhere, writing_only_in

Interaction = tuple[Any, Any]  # vcrpy's request and response
_REPLAYS = "which replays in its place. If it was recorded again, convert it with --force."


def ours_beside(path: str) -> tuple[Location, Snapshot]:
    """`a.json` for `a.yaml`, as `convert` names it, or `a.llmcassette.json` where that name is the suite's."""
    path = os.path.abspath(path)
    stem = tree.stem(path)
    usual, spare = Location(f"{stem}.json"), Location(f"{stem}.llmcassette.json")
    if not os.path.exists(spare.path):
        if not os.path.exists(usual.path) and _is_split(stem):
            usual = Location(stem, True)
        with suppress(NotARecording):
            snapshot = usual.read()
            if not snapshot.is_foreign and (snapshot.exists or usual.path != path):
                if snapshot.exists and tree.has_changed_since(path, usual.path):
                    warnings.warn(f"llmcassette: {path} has changed since {usual.path}, {_REPLAYS}", stacklevel=2)
                return usual, snapshot
    return spare, spare.read()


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


def through_persister(interaction: Interaction, serializer: Any, persister: Any, name: str) -> list[Interaction]:
    """And in their persisters, which can only be asked to write a file. It is one that nobody else can read."""
    document, texts = _as_saved(interaction), []
    headers = document["requests"][0].headers
    headers.update({key: MARKER for key, value in headers.items() if is_secret_header(str(key).lower(), str(value))})

    def noting(data: Any) -> Any:
        texts.append(serializer.serialize(data))
        if is_bound:
            raise WritesElsewhere
        return texts[-1]

    with tempfile.TemporaryDirectory(prefix="llmcassette-") as folder:
        path = os.path.join(folder, os.path.basename(folder) + name[len(tree.stem(name)) :])
        is_bound = False  # to one store, which need not be a file, whatever the path
        with suppress(Exception):  # older persisters say "not found" in ways of their own
            is_bound = bool(persister.load_cassette(path, serializer=serializer)[0])
        try:
            with writing_only_in(folder):
                watched = SimpleNamespace(serialize=noting, deserialize=serializer.deserialize)
                persister.save_cassette(path, document, serializer=watched)
            return _paired(persister.load_cassette(path, serializer=serializer))
        except (NotImplementedError, CassetteNotFoundError):  # it only reads
            return [interaction]
        except WritesElsewhere:
            problem = f"{name}: its persister chooses its own file, so we cannot see all that it takes out"
    if not texts:
        raise CassetteError(f"{problem}. Record this cassette without --llm-vcr.")
    warnings.warn(f"llmcassette: {problem}: what it removes from the serialized text is stored", stacklevel=2)
    return _paired(deserialize(texts[-1], serializer))


def _as_saved(interaction: Interaction) -> dict[str, list[Any]]:
    request, response = copy.deepcopy(interaction)
    return {"requests": [request], "responses": [response]}


def _paired(loaded: Any) -> list[Interaction]:
    return list(zip(loaded[0], loaded[1], strict=False))
