"""A file's bytes as UTF-8 text, and plain words for text that is no cassette."""

import json
import re

from ... import json_text, lazy_re, limits
from ...errors import CassetteError
from ...messages.codecs.compression import GZIP_MAGIC, decompress
from .conflict_markers import conflict_error

_CONFLICT = lazy_re.compile(rb"^(?:<{7,}|>{7,})(?: |\r?$)", re.MULTILINE)
START_BYTES = 400
TOO_DEEP = f"its nesting is deeper than the limit of {limits.NESTING} levels"


def as_utf8(data: bytes) -> bytes:
    if data.startswith(GZIP_MAGIC):
        data = decompress(data, "gzip")
    try:
        text = data.decode(encoding := json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"byte {error.start} is not valid {error.encoding.upper()}"
        raise CassetteError(f"line {line}: {cause}: the file is truncated, or has another encoding") from None
    if text.startswith("version https://git-lfs"):
        raise CassetteError("it is a Git LFS pointer, not the cassette itself: run `git lfs pull`")
    return data if encoding == "utf-8" else text.encode()


def start_of(data: bytes) -> str:
    """Enough of any file's text to tell whether it is meant to be a cassette."""
    return data[:START_BYTES].decode(json.detect_encoding(data), "replace")


def refuse_conflict(data: bytes) -> None:
    if match := _CONFLICT.search(data):
        line = data.count(b"\n", 0, match.start()) + 1
        raise conflict_error(f"line {line}: it holds a merge conflict marker", data)


def parse_json(data: bytes) -> object:
    try:
        return json_text.loads(data)
    except json.JSONDecodeError as error:
        refuse_conflict(data)
        place = f"line {error.lineno}, column {error.colno}"
        rest = error.doc[error.pos :].strip()
        if error.msg.startswith("Unterminated") or (
            len(rest) < 9 and not re.search(r"[\]}]", rest) and "Extra" not in error.msg
        ):
            raise CassetteError(f"{place}: the JSON is truncated: it ends before it is complete") from None
        raise CassetteError(f"{place}: invalid JSON: {error.msg}") from None
    except RecursionError:
        raise CassetteError(TOO_DEEP) from None
    except ValueError as error:
        raise CassetteError(f"invalid JSON: {str(error).partition(';')[0]}") from None
