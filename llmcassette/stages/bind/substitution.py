"""Puts one value in place of another throughout a request or response, in the spelling in which it stands there."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar

from msgspec import Raw
from msgspec.structs import replace

from ... import json_paths, json_text, lazy_re
from ...matching.renames import CHECKSUM_HEADER
from ...messages import argument_numbers
from ...messages.codecs.payload import encode_text
from ...messages.recording import Request, Response
from ...messages.shared_json import Leaf, Members, SharedJson, arrays_of, leaf_of, mapped, tree_of, without_items
from ...scrub.encodings import encodings_of, occurrences, spelled
from ...scrub.replace_text import Finder, Rewriter, Span

Message = TypeVar("Message", Request, Response)
Text = TypeVar("Text", bound=Raw | SharedJson)
_UNMISTAKABLE = 16  # characters. A shorter value may be a part of some other number or word.
_MARK = lazy_re.compile("\ufdd0(.)", re.DOTALL)  # a noncharacter, and a number as a character for private use
_FIRST_NUMBER = 0xF0000
_WITHIN_DECIMAL = lazy_re.compile(r"(?<=\d)\.\d|(?<=\d\.)\d")
_BASE64 = lazy_re.compile(r"(?:data:[^,]*,)?(?:[A-Za-z0-9+/]{4}){16,}+(?:[A-Za-z0-9+/=]{4})?")
_ESCAPE = lazy_re.compile(r"(?:\\[nrt]|\\u[0-9a-fA-F]{4}|%[0-9a-fA-F]{2})\Z")


class _Replacement(Generic[Message]):
    """A `Rewriter` searches a stream's joined text and then each chunk, and would replace a replacement.

    So it first writes marks, which no search finds, and then their texts.
    """

    def __init__(self, message: Message, find: Finder) -> None:
        self._find = find
        self._numbers: dict[tuple[str, str], int] = {}
        self._used: list[tuple[str, str]] = []
        marked: Message = _rewritten(message, self._marks)
        self._pairs = [*self._numbers]
        self.result: Message = message if marked is message else _rewritten(marked, self._texts)
        self.replaced = dict.fromkeys(self._used)  # each old text with its new one

    def _marks(self, text: str) -> list[Span]:
        numbered = (
            (start, end, self._numbers.setdefault((text[start:end], new), len(self._numbers)))
            for start, end, new in self._find(text)
        )
        return [Span(start, end, f"\ufdd0{chr(_FIRST_NUMBER + number)}") for start, end, number in numbered]

    def _texts(self, text: str) -> list[Span]:
        spans: list[Span] = []
        for mark in _MARK.finditer(text):
            if 0 <= (number := ord(mark[1]) - _FIRST_NUMBER) < len(self._pairs):
                self._used.append(self._pairs[number])
                spans.append(Span(mark.start(), mark.end(), self._pairs[number][1]))
        return spans


def _rewritten(message: Message, find: Finder) -> Message:
    rewriter = Rewriter(find)
    return rewriter.response(message) if isinstance(message, Response) else rewriter.request_below_origin(message)


def _with_arguments(message: Message, change: Callable[[Any], Any]) -> Message:
    """`change` gets each JSON document that may hold a tool's arguments."""

    def changed(text: Text) -> Text | Raw:
        if not argument_numbers.may_hold_arguments(bytes(text)):
            return text
        return text if (new := change(old := json_text.loads(text))) == old else json_text.raw(new)

    if isinstance(message, Request) and message.address.protocol == "tool":  # its whole body is arguments
        return replace(message, json=json_text.raw(change({"arguments": message.body})["arguments"]))
    if isinstance(message, Request):
        return replace(message, json=changed(message.json))
    return replace(message, payloads=tuple(replace(each, json=changed(each.json)) for each in message.payloads))


def matches_in(response: Response, patterns: Sequence[re.Pattern[str]]) -> list[str]:
    """Also those that run across chunks."""

    def find(text: str) -> list[Span]:
        if _BASE64.fullmatch(text):
            return []
        return _first_of([Span(*match.span(), "") for each in patterns for match in each.finditer(text) if match[0]])

    return [old for old, _ in _Replacement(_with_arguments(response, argument_numbers.as_strings), find).replaced]


def substituted(message: Message, values: Mapping[str, str], *, to_placeholders: bool = False) -> Message:
    """With each key of `values` replaced by its value, all at once; or the same object, if that changes nothing.

    A value of the same length is spread over the chunks of a stream as the old one was. A placeholder stays whole.
    """
    if not (changing := [old for old, new in values.items() if old != new]):
        return message
    if isinstance(message, Request) and _has_shared_items(message):
        return _by_item(message, _substitution(tuple(values.items()), to_placeholders))
    # One that stays matters only if it holds one that changes.
    wanted = [old for old, new in values.items() if old != new or any(each in old for each in changing)]
    shortest = min(map(len, wanted))

    def find(text: str) -> list[Span]:
        if len(text) < shortest:
            return []
        found = _first_of([Span(start, end, old) for old in wanted for start, end in occurrences(old, text)])
        is_json = bool(found) and json_text.is_document(encode_text(text))  # as a tool's arguments are
        spans: list[Span] = []
        for start, end, old in found:
            new = text[start:end]  # it is marked all the same, or a chunk that holds only this part would match
            if values[old] != old and not _is_part_of_another(start, end, old, text, found, is_strict=to_placeholders):
                new = _spelled_like(new, old, values[old], is_json=is_json)
            if not to_placeholders and len(new) == end - start:
                spans += [Span(at, at + 1, char) for at, char in enumerate(new, start)]
            else:
                spans.append(Span(start, end, new))
        return spans

    def as_number(text: str) -> Any:
        return argument_numbers.as_number(text, may_stay=to_placeholders)

    once = _Replacement(_with_arguments(message, argument_numbers.as_strings), find)
    if all(old == new for old, new in once.replaced):
        return message
    return _without_checksums(
        _with_arguments(once.result, lambda document: json_paths.map_strings(document, as_number))
    )


@lru_cache(maxsize=8)
def _substitution(values: tuple[tuple[str, str], ...], to_placeholders: bool) -> Callable[[Request], Request]:
    """The same object for the same values, under which a leaf knows what becomes of it."""
    return partial(substituted, values=dict(values), to_placeholders=to_placeholders)


def _by_item(request: Request, change: Callable[[Request], Request]) -> Request:
    """Each item of its body's arrays is changed once, for all the turns that hold it."""
    body = request.json
    assert isinstance(body, SharedJson) and isinstance(body.root, Members)

    def changed(leaf: Leaf) -> Leaf:
        new = leaf.known.get(change)
        if new is None:
            alone = Request(request.method, "", Raw(b"[%b]" % leaf.text))
            result = change(alone)
            new = leaf.remember(change, result is not alone and leaf_of(bytes(result.json)[1:-1]))
        return new or leaf

    arrays = arrays_of(body)
    bare = replace(request, json=without_items(body, arrays))
    rest = change(bare)
    outline = tree_of(rest.json)
    if not isinstance(outline, Members) or outline.names != body.root.names:
        return change(replace(request, json=Raw(bytes(body))))
    root = Members.of(
        {name: mapped(arrays[name], changed) if name in arrays else each for name, each in outline.items()}
    )
    return request if rest is bare and root == body.root else replace(rest, json=SharedJson(root))


def _has_shared_items(request: Request) -> bool:
    return request.encoding == "json" and request.address.protocol != "tool" and bool(arrays_of(request.json))


def _without_checksums(message: Message) -> Message:
    """A changed body would fail them."""
    if isinstance(message, Request):
        return message
    kept = {name: values for name, values in message.headers.items() if not CHECKSUM_HEADER.fullmatch(name)}
    return replace(message, headers=kept)


def _first_of(spans: list[Span]) -> list[Span]:
    """Of those that overlap, the earliest and then the longest."""
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not kept or span.start >= kept[-1].end:
            kept.append(span)
    return kept


def _is_part_of_another(start: int, end: int, old: str, text: str, found: list[Span], *, is_strict: bool) -> bool:
    """As 42 is of 1425 or of base64, and if `is_strict`, of a42f.

    Another value may stand right beside it, since the items of a list in a chunk are joined.
    """
    if len(old) >= _UNMISTAKABLE:
        return False
    if _BASE64.fullmatch(text):
        return True

    def goes_on(at: int) -> bool:
        pair = text[at - 1 : at + 1] if at else ""
        is_one_word = (
            len(pair) == 2
            and pair.isascii()
            and (pair.isdigit() or pair.isalpha() or (is_strict and len(old) < 6 and pair.isalnum()))
        )
        is_one_word = is_one_word or bool(_WITHIN_DECIMAL.match(text, at))
        return is_one_word and not any(at in (span.start, span.end) and span.replacement != old for span in found)

    return goes_on(end) or (goes_on(start) and not _ESCAPE.search(text, max(0, start - 6), start))


def _spelled_like(spelling: str, old: str, new: str, *, is_json: bool) -> str:
    names = encodings_of(spelling, old)
    if is_json and not {"json", "quoted"}.intersection(names):
        names = ("quoted", *names) if names == ("slashes",) else (*names, "quoted")
    return spelled(new, names)
