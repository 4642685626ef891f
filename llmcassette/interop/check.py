"""Finds invalid files, secrets and stale previews, and mends the last two."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from .. import json_text
from ..errors import CassetteError
from ..messages.recording import Recording, changed
from ..scrub.block_secrets import BlockSecrets
from ..scrub.key_shapes import shaped_like_keys
from ..scrub.scrubber import Scrubber
from ..storage import disk
from ..storage.formats import detect, reader, writer
from ..storage.formats.decoding import as_utf8
from ..storage.location import Location
from . import unplayable


class Finding(NamedTuple):
    message: str
    fixed: bool = False
    is_warning: bool = False  # and so no problem


def findings(path: str, *, fix: bool, in_tree: bool) -> Iterator[Finding]:
    """Secrets are counted, never shown."""
    try:
        with disk.naming(path):
            data = disk.read_bytes(path)
            recordings, is_vcrpy, _ = detect.read(data)
    except CassetteError as error:
        if not (in_tree and isinstance(error, reader.NotARecording)):
            yield Finding(str(error))
        return
    yield from (Finding(f"warning: {each}", is_warning=True) for each in unplayable.warnings_for(path, recordings))
    problems, mended = [], []
    for position, (recording, scrubbed) in enumerate(
        zip(recordings, BlockSecrets().all_stored(recordings), strict=True), 1
    ):
        clean, secrets = _scrubbed_as_text(*scrubbed)
        place = f"{path}: {'interaction' if is_vcrpy else 'recording'} {position}"
        if secrets:
            problems.append(f"{place}: {secrets} secret{'s' * (secrets > 1)}")
        if recording.response.preview not in (None, writer.preview_of(recording)):
            problems.append(f"{place}: stale preview: it is not the text of the chunks")
            clean = changed(clean)
        mended.append(clean)
    if is_vcrpy and not problems and any(shaped_like_keys(as_utf8(data).decode())):
        problems.append(f"{path}: a secret outside its requests and responses")
    if fix and problems and is_vcrpy:
        problems.append(f"{path}: a vcrpy cassette is never written to; `llmcassette convert` removes its secrets")
    elif fix and problems:
        try:
            Location(os.path.abspath(path)).save(recordings, mended)
        except CassetteError as error:
            problems.append(str(error))
        else:
            yield from (Finding(problem, fixed=True) for problem in problems)
            return
    yield from map(Finding, problems)


def _scrubbed_as_text(recording: Recording, secrets: int) -> tuple[Recording, int]:
    """Once more over all of its text, for unknown keys and for recordings that are no HTTP."""
    scrubber = Scrubber()
    document = json_text.loads(writer.text_of(recording))
    if (clean := scrubber.value(document)) is not document:
        (recording,) = reader.read(writer.pretty(json_text.dumps(clean)))
        recording = changed(recording) if recording.replayable else recording
    return recording, secrets + scrubber.count
