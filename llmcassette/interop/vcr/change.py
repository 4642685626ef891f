"""One way in which a request's body differs from the recorded one, as plain data that xdist can send."""

import re
import time
from collections.abc import Collection
from typing import Any, TypedDict

from ... import json_paths
from ...display.body_diff import Weight, weight_of
from ...display.hints import EPOCH, TMP_PATH, is_epoch_number
from ...display.json_diff import Difference, edits, field_of, listing
from ...matching.ignore_patterns import BY_NAME, DATE

_MOST_FOR_A_VALUE = 8
_DAY = 24 * 60 * 60
_LONGEST_SEARCHED = 500_000
_RANDOM_HEX = re.compile(r"\b[0-9a-f]{16,}\b")
_TEMPORARY_NAME = re.compile(r"(?<=[/\\]tmp)[a-z0-9_]{8}\b")  # as `tempfile` gives it
# As the ini option takes them, in the order in which they must be applied.
_VARYING = {f"re:{each.pattern}": each for each in (TMP_PATH, _TEMPORARY_NAME)} | BY_NAME
_VARYING |= {f"re:{each.pattern}": each for each in (_RANDOM_HEX, EPOCH)}
_RANDOM_WORD = re.compile(r"(?=.*[A-Za-z])(?=.*\d|.*[A-Z]{2}.*[a-z]|.*[a-z].*[A-Z]{2})[A-Za-z0-9]{8,}")


class Change(TypedDict):
    line: str
    cause: str  # equal for the same words changed in the same field
    weight: int  # from `Weight`
    to_ignore: list[str]  # for a value that seems to vary by run: what the ini option would need
    has_more: bool  # its request has further changes, which are not listed


def remark(line: str) -> Change:
    return Change(line=line, cause=line, weight=int(Weight.OTHER), to_ignore=[], has_more=False)


def changes_between(old: Any, new: Any) -> list[Change]:
    found: list[Change] = []
    for difference in listing(old, new).differences:
        to_ignore = _to_ignore(difference, new)
        weight = Weight.OTHER if to_ignore else weight_of(difference.path)
        for count, edit in enumerate(edits(difference)):
            if count == (1 if to_ignore else _MOST_FOR_A_VALUE):
                found[-1]["has_more"] = not to_ignore
                break
            cause = repr((field_of(difference.path), to_ignore) if to_ignore else edit.key)
            found.append(Change(line=edit.line, cause=cause, weight=int(weight), to_ignore=to_ignore, has_more=False))
    return found


def in_order_of_use(items: Collection[str]) -> list[str]:
    """For items of `to_ignore`."""
    return [*sorted({*items} - _VARYING.keys()), *(name for name in _VARYING if name in items)]


def _to_ignore(difference: Difference, body: Any) -> list[str]:
    """A field is named where it can be, since a pattern hides its matches in all of a request."""
    path, old, new = difference
    weight, field = weight_of(path), field_of(path)
    if weight == Weight.MODEL:
        return []
    can_name = weight == Weight.OTHER and bool(re.fullmatch(r"[\w.*-]+", field) and json_paths.values(body, field))
    if not (isinstance(old, str) and isinstance(new, str)):
        return [field] if can_name and is_epoch_number(old) and is_epoch_number(new) and _is_now(str(new)) else []
    patterns = _patterns_between(old, new)
    is_prose = " " in old.strip() and " " in new.strip()
    return [field] if can_name and not is_prose and (patterns or _are_random_ids(old, new)) else patterns


def _patterns_between(old: str, new: str) -> list[str]:
    """Those that make the texts equal, if any do."""
    needed = []
    for name, pattern in _VARYING.items() if len(old) + len(new) <= _LONGEST_SEARCHED else ():
        before, now = pattern.findall(old), pattern.findall(new)
        if before != now and all(_may_be_of_this_run(value, pattern) for value in {*now} - {*before}):
            old, new = pattern.sub("\0", old), pattern.sub("\0", new)
            needed.append(name)
    return needed if old == new else []


def _may_be_of_this_run(value: str, pattern: re.Pattern[str]) -> bool:
    """A date or a number that no clock shows now was written by someone."""
    if pattern is DATE:
        numbers = {*map(int, re.findall(r"\d+", value))}
        days = (time.gmtime(time.time() + offset) for offset in (-_DAY, 0, _DAY))
        return any({day.tm_year, day.tm_mday} <= numbers for day in days)
    if pattern is EPOCH:
        return _is_now(value)
    return pattern is not _RANDOM_HEX or not value.isdigit()


def _is_now(epoch: str) -> bool:
    return abs(int(epoch[:10]) - time.time()) < _DAY


def _are_random_ids(old: str, new: str) -> bool:
    """Such as `run_7fK2mQ9x` and `run_Zp41bbT0`."""
    words = zip(*(re.split(r"[\W_]+", text) for text in (old, new)), strict=False)
    differing = [word for pair in words if pair[0] != pair[1] for word in pair]
    return len(old) == len(new) < 200 and bool(differing) and all(map(_RANDOM_WORD.fullmatch, differing))
