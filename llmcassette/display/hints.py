"""What would make a request match, where only what varies from run to run differs: `ignore`, `bind` or `tool`."""

import re
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from msgspec.structs import replace

from .. import json_text, lazy_re
from ..matching.ignore_patterns import BY_NAME
from ..matching.request_key import Matcher, respelled_key
from ..messages.recording import Recording, Request
from . import passages, tool_calls
from .json_diff import Difference
from .word_diff import printable

EPOCH = re.compile(r"(?<!\d)(?:1\d|20)\d{8}(?:\d{3}){0,3}(?:\.\d+)?(?!\d)")
_PARENTS = r"(?<![\w/\\])(?:[A-Za-z]:)?(?:[/\\]+[\w.@~+-]+)*?[/\\]+"
TMP_PATH = re.compile(r"pytest-of-[^/\\]+[/\\]+pytest-\d+(?:[/\\]+popen-gw\d+)?")
# In the order in which they must be applied: a path may hold a date, and a UUID ten digits.
_PATTERNS = {
    # Only a temporary folder, so that any other path, and the name of a file in that folder, still count.
    lazy_re.compile(_PARENTS + r"tmp[a-z0-9_]{8}\b"): "a path",  # as `tempfile` names it
    lazy_re.compile(_PARENTS + TMP_PATH.pattern): "a path",
    TMP_PATH: "a path",
    **{pattern: f"a {name.lower()}" for name, pattern in BY_NAME.items()},
    lazy_re.compile(r"(?<![0-9a-f])[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}(?![0-9a-f])"): "a uuid",  # `uuid4().hex`
    EPOCH: "an epoch time",
}
_NAMES = {pattern: name for name, pattern in BY_NAME.items()}
_FOR_RECORDED_TOOLS = (
    "If it timed out while it was recorded, pass timing=True, and record again. "
    "If it returns a set, whose order differs in each process, return a sorted list."
)


class Hint(NamedTuple):
    what: str  # such as "a date and a path"
    text: str
    matcher: Matcher


def without_times_and_ids(text: str) -> str:
    for pattern in (*BY_NAME.values(), EPOCH):
        text = pattern.sub("", text)
    return text


def tool_hint(stored: Request, request: Request, recordings: Sequence[Recording]) -> str | None:
    """For prompts that differ in tools' results alone."""
    before, now = passages.of_request(stored), passages.of_request(request)
    differing = {new.role for old, new in zip(before, now, strict=False) if old != new}
    if len(before) != len(now) or differing != {"tool result"}:
        return None
    recorded = {tool_calls.bare_name(each.request) for each in recordings if tool_calls.is_tool_or_mcp(each.request)}
    called = [each.text.partition("(")[0] for each in now if each.role == "tool call"]
    differs = [old != new for old, new in zip(before, now, strict=True) if new.role == "tool result"]
    suspects = {*compress(called, differs)} if len(called) == len(differs) else {*called}
    if suspects and suspects <= recorded:
        return f"A tool's result differs, although its call is recorded. {_FOR_RECORDED_TOOLS}"
    hint = "A tool's result differs. If it does with each run, mark that tool with @llmcassette.tool, and record again."
    return f"{hint} If it is marked already: {_FOR_RECORDED_TOOLS}" if recorded else hint


def option_hint(
    matcher: Matcher, stored: Request, request: Request, found: Sequence[Difference], recordings: Sequence[Recording]
) -> Hint | None:
    """An option is given whole, with what it holds already, and leaves out as little as will do."""
    texts = [(old, new) for _, old, new in found if isinstance(old, str) and isinstance(new, str)]
    # Patterns see only strings, so a time that is a number is ignored by its field.
    fields = [path for path, *values in found if all(map(is_epoch_number, values))]
    if len(texts) + len(fields) < len(found) or sum(len(old) + len(new) for old, new in texts) > 500_000:
        return None
    meant = {path: BY_NAME.get(path.removeprefix("llmcassette.")) for path in matcher.ignored_paths}
    mistaken = {path: pattern for path, pattern in meant.items() if pattern}
    paths = (*(path for path in matcher.ignored_paths if path not in mistaken), *fields)

    def matching(added: list[re.Pattern[str]]) -> Matcher | None:
        patterns = tuple(dict.fromkeys((*matcher.ignored_patterns, *added, *mistaken.values())))
        other = replace(matcher, ignored_paths=paths, ignored_patterns=patterns)
        keys = {respelled_key(other.key(each), each) for each in (stored, request)}
        return other if len(keys) == 1 else None

    needed = [each for each in _PATTERNS if any(each.findall(old) != each.findall(new) for old, new in texts)]
    best = matching(needed) if needed or fields else None
    if best is None:
        return None
    for pattern in needed[:]:
        if pattern in mistaken.values():
            continue
        if narrower := matching([each for each in needed if each != pattern]):
            best = narrower
            needed.remove(pattern)
    varying = [*needed, EPOCH] if fields else needed
    what = " and ".join(dict.fromkeys(_PATTERNS[each] for each in varying))
    quoted = [each for each in needed if _is_quoted(_recorded_values(each, texts), recordings)]
    if quoted:
        best = replace(best, bound_patterns=(*best.bound_patterns, *quoted))
        options = [f"bind=[{', '.join(map(_source, best.bound_patterns))}]"]
        options += [ignore_option(best)] if fields or quoted != needed else []
        text = (
            f"Only {what} differs, and an answer quotes it: for this run's value there, pass {' and '.join(options)}."
        )
        if any(TMP_PATH.search(old) for old, _ in texts):
            text += ' Or put bind=["tmp_path"] in the test\'s marker, and record again.'
    else:
        text = f"Only {what} differs: to replay anyway, pass {ignore_option(best)}."
    for path, pattern in mistaken.items():
        text += f" The string {_quoted(path)} names a field; the pattern is {_source(pattern)}, without quotes."
    return Hint(what, printable(text), best)


def _recorded_values(pattern: re.Pattern[str], texts: Sequence[tuple[str, str]]) -> set[str]:
    return {value for old, new in texts for value in {*pattern.findall(old)} - {*pattern.findall(new)}}


def _is_quoted(values: set[str], recordings: Sequence[Recording]) -> bool:
    """Of a model's answer only its words count, since it may also be stamped with today's date."""

    def said_in(recording: Recording) -> Iterator[str]:
        if choices := recording.choices:
            yield from (text for each in choices for text in (each.text, each.reasoning, *each.tool_calls))
        else:
            yield from (bytes(each.json).decode() or each.text or "" for each in recording.response.payloads)

    spellings = {*values, *(json_text.dumps(value).decode()[1:-1] for value in values)}
    asking = (
        each
        for each in recordings
        if any(text.encode() in bytes(each.request.json) or text in each.request.url for text in spellings)
    )
    return any(text in said for recording in asking for said in said_in(recording) for text in spellings)


def ignore_option(matcher: Matcher) -> str:
    """As Python source."""
    patterns = (each for each in matcher.ignored_patterns if each not in matcher.bound_patterns)
    return printable(f"ignore=[{', '.join([*map(_quoted, matcher.ignored_paths), *map(_source, patterns)])}]")


def is_epoch_number(value: object) -> bool:
    return type(value) in (int, float) and EPOCH.fullmatch(str(value)) is not None


def _quoted(text: str) -> str:
    return f'"{text}"' if re.fullmatch(r"[\w.*-]+", text) else repr(text)


def _source(pattern: re.Pattern[str]) -> str:
    if pattern in _NAMES:
        return f"llmcassette.{_NAMES[pattern]}"
    if pattern in _PATTERNS:
        return f're.compile(r"{pattern.pattern}")'
    flags = re.RegexFlag(pattern.flags & ~re.UNICODE)
    return f"re.compile({pattern.pattern!r}{f', {flags!r}' if flags else ''})"
