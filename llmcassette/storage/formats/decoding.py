"""A file's bytes as UTF-8 text, and plain words for text that is no cassette."""

import codecs
import json
import re
from typing import Any

from ... import json_text, limits
from ...errors import CassetteError
from ...messages.codecs.compression import GZIP_MAGIC, decompress
from .own_layout import STARTS

_CONFLICT = re.compile(rb"^(?:<{7}|>{7})(?: |\r?$)", re.MULTILINE)
_PIECE = 32_768
TOO_DEEP = f"its nesting is deeper than the limit of {limits.NESTING} levels"


def as_utf8(data: bytes) -> bytes:
    if data.startswith(GZIP_MAGIC):
        data = decompress(data, "gzip")
    encoding = "utf-8" if data.startswith(STARTS) else json.detect_encoding(data)
    if encoding != "utf-8" or not (data.isascii() or _is_utf8(data)):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            if "unexpected end" in error.reason or "truncated" in error.reason:
                raise CassetteError(f"it is truncated: it ends within a character, at byte {error.start}") from None
            line = data.count(b"\n", 0, error.start) + 1
            raise CassetteError(f"line {line}: byte {error.start} is not valid {encoding.upper()}") from None
        if encoding != "utf-8":
            data = text.encode()
    if data.startswith(b"version https://git-lfs"):
        raise CassetteError("it is a Git LFS pointer, not the cassette itself: run `git lfs pull`")
    return data


def _is_utf8(data: bytes) -> bool:
    """A piece at a time, which spares a copy of a large file."""
    view, start = memoryview(data), 0
    try:
        while start < len(data):
            start += codecs.utf_8_decode(view[start : start + _PIECE], "strict", start + _PIECE >= len(data))[1]
    except UnicodeDecodeError:
        return False
    return True


def refuse_conflict(data: bytes) -> None:
    if match := _CONFLICT.search(data):
        line = data.count(b"\n", 0, match.start()) + 1
        raise CassetteError(f"line {line}: it holds a merge conflict marker")


def parse_json(data: bytes) -> Any:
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
