"""A JSON cassette that takes the place of another recorder's file notes that file's digest, to tell when it changes."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from ..errors import CassetteError
from ..matching import request_key
from ..matching.volatile_fields import Normalizer, fingerprint
from ..messages.recording import Recording, changed
from ..scrub.block_secrets import BlockSecrets
from . import disk
from .formats import detect
from .formats.decoding import as_utf8

_NOTE = "source_sha256"  # a key of one of the recordings


class _Call(NamedTuple):
    request: request_key.Key
    answer: bytes


def digest_of(source: str) -> str | None:
    """The same in any checkout, whatever its line ends. None if there is no such file."""
    if not os.path.isfile(source):
        return None
    with disk.naming(source):
        data = disk.read_bytes(source)
    with suppress(CassetteError):  # a suite's persister may have a format of its own
        data = as_utf8(data)
    return hashlib.sha256(data.replace(b"\r\n", b"\n").rstrip()).hexdigest()


def _notes(recordings: Sequence[Recording]) -> list[object]:
    return [each.extra[_NOTE] for each in recordings if each.extra and _NOTE in each.extra]


def noted(recordings: list[Recording], digest: str | None) -> list[Recording]:
    if digest is None or not recordings or _notes(recordings) == [digest]:
        return recordings
    first, *rest = map(_without_note, recordings)
    return [changed(first, extra=(first.extra or {}) | {_NOTE: digest}), *rest]


def _without_note(recording: Recording) -> Recording:
    extra = {name: value for name, value in (recording.extra or {}).items() if name != _NOTE}
    return changed(recording, extra=extra or None) if _notes([recording]) else recording


def why_outdated(source: str, ours: str, recordings: Sequence[Recording]) -> str | None:
    """`recordings` are those of the cassette `ours`. Without a note, they must have each call that `source` has."""
    digest = digest_of(source)
    if digest is None or digest in _notes(recordings):
        return None
    if _notes(recordings):
        return f"{source} has changed since {ours} was made from it"
    with suppress(CassetteError):
        theirs, held = _calls(detect.read(disk.read_bytes(source)).recordings), _calls(recordings)
        if recordings and all(each.facts.knows_headers for each in recordings):
            # `use` has recorded these, so they were never a copy. Only another answer to one of them is a conflict.
            asked = {call.request for call in held}
            theirs = Counter(call for call in theirs.elements() if call.request in asked)
        if theirs <= held:
            return None
    return f"{source} has calls that {ours} lacks, and nothing says which of the two is newer"


def _calls(recordings: Sequence[Recording]) -> Counter[_Call]:
    """Without all that a conversion may have taken out: secrets, ids and headers."""
    calls: Counter[_Call] = Counter()
    normalizer = Normalizer()
    for recording, _ in BlockSecrets().all_stored([each for each in recordings if each.replayable]):
        request, response = replace(recording.request, headers={}), replace(recording.response, headers={})
        bare = normalizer(Recording(request, response))
        answer, _ids = fingerprint(bare)
        calls[_Call(request_key.DEFAULT.key(bare.request), answer)] += 1
    return calls
