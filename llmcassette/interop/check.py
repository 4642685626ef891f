"""Finds invalid files, secrets and stale previews, and mends the last two."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from .. import json_text
from ..errors import CassetteError
from ..messages.recording import Recording, changed
from ..scrub import environment
from ..scrub.block_secrets import BlockSecrets
from ..scrub.key_shapes import shaped_like_keys
from ..scrub.scrubber import Scrubber, finder_of
from ..scrub.secret_patterns import is_mask
from ..storage import disk, tree
from ..storage.formats import detect, reader, writer
from ..storage.formats.decoding import as_utf8
from ..storage.location import Location
from . import unplayable

_OF_A_RECORDER = re.compile(r"""(?s)(?=.*?\brequest["']?\s*:).*?\bresponse["']?\s*:""")


class Finding(NamedTuple):
    message: str
    fixed: bool = False
    is_warning: bool = False  # and so no problem
    is_unread: bool = False  # so the file does not count as checked


def findings_by_file(root: str, *, fix: bool) -> Iterator[list[Finding]]:
    passed_over: list[str] = []
    for path in tree.files_under(root, passed_over.append) if os.path.isdir(root) else [root]:
        yield [*_findings(path, fix=fix, in_tree=path != root)]
    yield from ([Finding(f"skipped {cause}", is_warning=True, is_unread=True)] for cause in passed_over)


def _findings(path: str, *, fix: bool, in_tree: bool) -> Iterator[Finding]:
    """Secrets are counted, never shown."""
    try:
        with disk.naming(path):
            data = disk.read_bytes(path)
            recordings, is_vcrpy, _ = detect.read(data)
    except CassetteError as error:
        is_stray = in_tree and isinstance(error, reader.NotARecording)
        yield _of_stray_file(str(error), as_utf8(data).decode()) if is_stray else Finding(str(error), is_unread=True)
        return
    if _holds_key(os.path.basename(path)):
        yield Finding(f"{path}: a secret in its name; delete it, and record its test again")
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
    if is_vcrpy and not problems and _holds_key(as_utf8(data).decode()):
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


def _of_stray_file(cause: str, text: str) -> Finding:
    """One in a tree that is no cassette to us. It is a problem only if it may hold a secret."""
    if _holds_key(text):
        return Finding(f"skipped {cause}; but it holds a secret", is_unread=True)
    if _OF_A_RECORDER.match(text):
        return Finding(f"skipped {cause}; but it has requests and responses, which may hold secrets", is_unread=True)
    return Finding(f"skipped {cause}", is_warning=True, is_unread=True)


def _holds_key(text: str) -> bool:
    shaped = (text[start:end] for start, end in shaped_like_keys(text))
    return not all(map(is_mask, shaped)) or bool(finder_of(environment.secrets(), by_looks=False)(text))


def _scrubbed_as_text(recording: Recording, secrets: int) -> tuple[Recording, int]:
    """Once more over all of its text, for unknown keys and for recordings that are no HTTP."""
    scrubber = Scrubber(environment.secrets())
    document = json_text.loads(writer.text_of(recording))
    if (clean := scrubber.value(document)) is not document:
        (recording,) = reader.read(json_text.pretty(json_text.dumps(clean)))
        recording = changed(recording) if recording.replayable else recording
    return recording, secrets + scrubber.secrets
