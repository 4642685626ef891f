"""Tells a file's format by its content, and reads it."""

from typing import NamedTuple

from ... import lazy_re
from ...errors import CassetteError
from ...messages.recording import Recording
from . import layouts, reader
from .decoding import TOO_DEEP, as_utf8, parse_json, refuse_conflict
from .vcrpy_format import recordings_from

_JSON = lazy_re.compile(rb"\s*(?:\[|\{(?!\s*(?:interactions|version|metadata|requests):))")
# After a comment or a Markdown fence, a recording is still to be diagnosed as JSON.
_RECORDING_WITHIN = lazy_re.compile(rb"\A(?:(?://|```).*\n\s*)+[{\[]")
_TOML = lazy_re.compile(rb"\s*+(?:#.*+\s*+)*+(?:[\w.-]++ *=|\[\[?[A-Za-z][\w.-]*+\]\]?+\s++[\w\[#])")
_STATUS_OBJECT = lazy_re.compile(rb'"status"\s*:\s*\{')


class Contents(NamedTuple):
    recordings: list[Recording]
    is_foreign: bool = False  # from vcrpy or another recorder of HTTP, and so not scrubbed
    is_blank: bool = False


def read(data: bytes) -> Contents:
    data = as_utf8(data)
    if not data or data.isspace():
        return Contents([], is_blank=True)
    if _TOML.match(data):
        return _foreign(_parse_toml(data), data)
    if not _JSON.match(data) and not _RECORDING_WITHIN.match(data, 0, 1000):
        from .yaml_text import parse_yaml

        return _foreign(parse_yaml(data), data)
    try:
        return Contents(reader.read(data))
    except CassetteError as error:
        may_be_foreign = isinstance(error, reader.NotARecording) or _STATUS_OBJECT.search(data)
        if may_be_foreign and (document := layouts.vcrpy_document(parse_json(data))):
            return Contents(recordings_from(document), is_foreign=True)
        raise


def _parse_toml(data: bytes) -> dict[str, object]:
    import tomllib

    try:
        return tomllib.loads(data.decode())
    except RecursionError:
        raise CassetteError(TOO_DEEP) from None
    except ValueError as error:
        refuse_conflict(data)
        raise (CassetteError if b"interactions" in data else reader.NotARecording)(f"invalid TOML: {error}") from None


def _foreign(document: object, data: bytes) -> Contents:
    if reshaped := layouts.vcrpy_document(document):
        return Contents(recordings_from(reshaped), is_foreign=True)
    refuse_conflict(data)
    if isinstance(document, list) and document and isinstance(document[0], dict) and "request" in document[0]:
        raise CassetteError("it has the format of vcrpy before 1.0: run `python -m vcr.migration` on it first")
    raise reader.NotARecording("it is not a cassette: neither JSON recordings nor vcrpy's `interactions`")
