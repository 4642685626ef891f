"""The words in which two texts differ, found in time linear in their length."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

from .. import lazy_re
from ..matching.request_key import MASK

_WORDS = lazy_re.compile(r"\w+(?:[-'.:/]\w+)*|\s+|.", re.DOTALL)
_BARE_WORDS = lazy_re.compile(r"[^\W\u2e80-\U0010ffff]+|\S")  # in Chinese and Japanese, each character
_CONTROL = lazy_re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_UNUSUAL_SPACE = lazy_re.compile(r"[^\S ]|[\xad\u200b\u2060\ufeff]")
# difflib is quadratic. Past these sizes, a stretch is reported as one change.
_MOST_WORDS = 1500
_MOST_LINES = 3000
_LONGEST_WORD = 60
_CONTEXT = 30  # characters that are shown on each side of a change


class Change(NamedTuple):
    start: int  # `old[start:end]` became `new`
    end: int
    new: str


def printable(text: str) -> str:
    """Escapes what could drive a terminal. Newlines and tabs stay."""
    return _CONTROL.sub(_escaped, text)


def _escaped(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def one_line(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[: limit * 2 // 3]} … {text[-(limit // 3) :]}"
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def net_change(old: str, new: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The words lost and gained, sorted. Unlike a diff's alignment, they do not depend on the text around them."""
    before, after = Counter(_BARE_WORDS.findall(old)), Counter(_BARE_WORDS.findall(new))
    return tuple(sorted(before - after)), tuple(sorted(after - before))


def common_prefix(a: Sequence[object], b: Sequence[object]) -> int:
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[low:middle] == b[low:middle] else (low, middle - 1)
    return low


def changes(old: str, new: str) -> list[Change]:
    start = common_prefix(old, new)
    end = common_prefix(old[start:][::-1], new[start:][::-1])
    # Widened to whole words.
    start -= len(re.split(r"\s", old[max(0, start - _LONGEST_WORD) : start])[-1])
    end -= len(re.split(r"\s", old[len(old) - end :][:_LONGEST_WORD])[0])
    return list(_changes(old[start : len(old) - end], new[start : len(new) - end], start)) if old != new else []


def _changes(old: str, new: str, offset: int, by_line: bool = True) -> Iterator[Change]:
    if len(old) + len(new) < 40 * _MOST_WORDS:
        a, b = _WORDS.findall(old), _WORDS.findall(new)
        if max(len(a), len(b)) <= _MOST_WORDS and (not by_line or max(len(a), len(b)) <= 200 or "\n" not in old):
            yield from _merged(old, offset, _differing(a, b, offset))
            return
    a, b = old.splitlines(keepends=True), new.splitlines(keepends=True)
    if by_line and max(len(a), len(b)) <= _MOST_LINES:
        for start, end, text in _differing(a, b, offset):
            yield from _changes(old[start - offset : end - offset], text, start, by_line=False)
    else:
        yield Change(offset, offset + len(old), new)


def _differing(a: list[str], b: list[str], offset: int) -> Iterator[Change]:
    starts = list(accumulate(map(len, a), initial=offset))
    for tag, a_start, a_end, b_start, b_end in SequenceMatcher(str.isspace, a, b, autojunk=len(b) > 400).get_opcodes():
        if tag != "equal":
            yield Change(starts[a_start], starts[a_end], "".join(b[b_start:b_end]))


def _merged(old: str, offset: int, found: Iterator[Change]) -> list[Change]:
    """Changes with only a space between them read better as one."""
    merged: list[Change] = []
    for change in found:
        if merged and old[merged[-1].end - offset : change.start - offset] == " ":
            last = merged.pop()
            change = Change(last.start, change.end, f"{last.new} {change.new}")
        merged.append(change)
    return merged


def in_context(old: str, change: Change, *, limit: int = 100, colour: bool = False) -> str:
    """One line, marked as `git diff --word-diff` does."""
    before, after = old[max(0, change.start - _CONTEXT) : change.start], old[change.end : change.end + _CONTEXT]
    changed = old[change.start : change.end], change.new
    removed, added = (_UNUSUAL_SPACE.sub(_escaped, one_line(text, limit)) for text in changed)
    removed, added = removed and f"[-{removed}-]", added and f"{{+{added}+}}"
    if colour:
        removed, added = f"\x1b[31m{removed}\x1b[0m", f"\x1b[32m{added}\x1b[0m"
    lead = "…" if change.start > _CONTEXT else ""
    trail = "…" if change.end + _CONTEXT < len(old) else ""
    return f"{lead}{one_line(before, 99)}{removed}{added}{one_line(after, 99)}{trail}".replace(MASK, "<ignored>")


def old_and_new(old: str, new: str, *, limit: int, colour: bool) -> str:
    """Indented lines, each after a newline. Lines that both texts begin or end with are left out."""
    before, after = old.split("\n"), new.split("\n")
    start = common_prefix(before, after)
    end = common_prefix(before[start:][::-1], after[start:][::-1])
    shown = ""
    for name, lines, code in ("old", before, 31), ("new", after, 32):
        text = "\n".join(["…"] * bool(start) + lines[start : len(lines) - end] + ["…"] * bool(end))
        text = printable(text if len(text) <= limit else f"{text[:limit]}…").replace("\n", "\n         ")
        shown += f"\n    {name}: \x1b[{code}m{text}\x1b[0m" if colour else f"\n    {name}: {text}"
    return shown
