"""Tells a file's format by its content, and reads it."""

import re
from typing import Any, NamedTuple

from ...errors import CassetteError
from ...messages.recording import Recording
from . import reader
from .decoding import as_utf8, parse_json, refuse_conflict
from .vcrpy_format import recordings_from

_JSON = re.compile(rb"\s*(?:\[|\{(?!\s*(?:interactions|version|metadata):))")
# After a comment or a Markdown fence, a recording is still to be diagnosed as JSON.
_RECORDING_WITHIN = re.compile(rb"\A(?:(?://|```).*\n\s*)+[{\[]")


class Contents(NamedTuple):
    recordings: list[Recording]
    is_vcrpy: bool = False  # and so not scrubbed
    is_blank: bool = False


def read(data: bytes) -> Contents:
    data = as_utf8(data)
    if not data or data.isspace():
        return Contents([], is_blank=True)
    if not _JSON.match(data) and not _RECORDING_WITHIN.match(data, 0, 1000):
        from .yaml_text import parse_yaml

        return _vcrpy(parse_yaml(data), data)
    try:
        return Contents(reader.read(data))
    except reader.NotARecording:
        document = parse_json(data)
        if isinstance(document, dict) and "interactions" in document:
            return _vcrpy(document, data)
        raise


def _vcrpy(document: Any, data: bytes) -> Contents:
    if isinstance(document, dict) and "interactions" in document:
        return Contents(recordings_from(document), is_vcrpy=True)
    refuse_conflict(data)
    if isinstance(document, list) and document and isinstance(document[0], dict) and "request" in document[0]:
        raise CassetteError("it has the format of vcrpy before 1.0: run `python -m vcr.migration` on it first")
    raise reader.NotARecording("it is not a cassette: neither JSON recordings nor vcrpy's `interactions`")
