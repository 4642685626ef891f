"""Finds a recording whose marks stand elsewhere than today's rules would put them.

It may have been scrubbed by other rules, or it may quote the credential of a call that is yet to come. Either way the
recording shows where its marks stand, and its `Reading` says what each may stand for. No rule about secrets is kept
for the sake of old files, so those rules are free to change.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from itertools import islice
from urllib.parse import parse_qsl

from msgspec import Struct
from msgspec.structs import replace

from .. import lazy_re
from ..messages.groups import positions_by
from ..messages.recording import Recording, Request
from .encodings import within_base64
from .quoted_credentials import quotes_credential, quotes_variable
from .replace_text import Rewriter, Span
from .secret_patterns import AMBIGUOUS, MARKER
from .stand_ins import forms_with_marks, marked_frames

# Cassettes are found by these, so they are no rules about secrets, and none may become stricter.
_SHORTEST, _LONGEST = 12, 4096
_CONTEXT = 4  # characters before a mark by which its place is known
_MOST_ENDS = 4  # that are tried for one token, so that a text full of punctuation takes no longer than another
_START = lazy_re.compile(rf"(?<![A-Za-z0-9]{{9}})(?=\S{{{_SHORTEST}}})")  # also after an escape or a colour code
_BLOB = lazy_re.compile(rf"(?:data:[^,]{{,100}},)?+[A-Za-z0-9+/=_-]{{{_LONGEST},}}+")
_UNBROKEN = lazy_re.compile(rf"\S{{,{_LONGEST}}}")
_PUNCTUATION = lazy_re.compile(r"(?=([^A-Za-z0-9\s]{,2}\s|[^A-Za-z0-9\s]{1,3}))")
_TOKEN = lazy_re.compile(r"""[^\s"'<>,;&?\\]+""")
_KEY_CHARACTERS = lazy_re.compile(r"[\w.+%~-]+=*", re.ASCII)
_UUID = lazy_re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_FILE_NAME = lazy_re.compile(r"\.[a-z][a-z0-9]{1,3}$")
_NO_WORD = lazy_re.compile(r"(?<=\d)[A-Za-z]{1,2}(?![a-z])|(?<=[a-z])[A-Z](?![a-z]{2})|(?<=[A-Z])\d")
_OWN_MASK = lazy_re.compile(rf"(?<![\w-])((?:{'|'.join(AMBIGUOUS)})=)((?:<|%3C)[^&<>]{{,78}}?(?:>|%3E))", re.IGNORECASE)
_IN_A_BLOB = "in a blob"  # says that a recording has a mark there; no token has a space
_ONLY_FOR = "only_for"  # a key of a form's `extra`


class Reading(Enum):
    """What a recording's marks may stand for."""

    SECRET = auto()  # what `could_be_secret`
    TOKEN = auto()  # one long token, since content was marked too
    CREDENTIAL = auto()  # any long word, if some call of the block turns out to use it as a credential


class Form(Struct, frozen=True):
    """A request as a recording may hold it."""

    request: Request
    assumed_credentials: frozenset[str] = frozenset()


class _OnlyFor(Struct, frozen=True):
    """The recordings that may answer a form."""

    reading: Reading | None  # None for any
    fields: frozenset[str]  # which they must have marked too, since a request's key leaves a marked field out


class _Place(Struct, frozen=True):
    """Of a mark."""

    before: str
    after: str | None  # the punctuation that follows, or None for any


def could_be_secret(token: str) -> bool:
    """Whether its letters and digits alternate as those of words, numbers, UUIDs and file names do not."""
    if not _KEY_CHARACTERS.fullmatch(token) or _FILE_NAME.search(token):
        return False
    return len(_NO_WORD.findall(_UUID.sub("", token))) >= 3


def could_be_credential(token: str) -> bool:
    """For a place where a recording has had one. Then a UUID, base64 or words with a digit will do too."""
    is_mixed = any(map(str.isdigit, token)) and any(map(str.isalpha, token))
    return could_be_secret(token) or (is_mixed and not _FILE_NAME.search(token))


def may_answer(form: Request, recording: Recording) -> bool:
    """A form that was made for one reading of marks is of no use for a recording that has another."""
    only_for = (form.extra or {}).get(_ONLY_FOR)
    if not isinstance(only_for, _OnlyFor):
        return True
    marked = (name for request in (recording.request, *marked_frames(recording)) for name in _marked_fields(request))
    return only_for.reading in (None, _reading_of(recording)) and (not only_for.fields or only_for.fields <= {*marked})


def marked_forms(
    sent: Request, scrubbed: Request, recordings: Sequence[Recording], scrub: Callable[[str], str]
) -> Iterator[Form]:
    """`scrubbed` is `sent` by today's rules, and `scrub` applies those to a text."""
    for form in forms_with_marks(scrubbed, recordings):
        yield Form(_only_for(None, form, scrubbed))
    for reading in Reading:
        marks = _Marks(reading, recordings, scrub)
        if not marks.exist():
            continue
        start = marks.with_values_that_are_stored(scrubbed, sent)
        tried = [scrubbed]
        for spares_stored in (True, False):
            form, tokens = marks.put_into(start, spares_stored=spares_stored)
            if form not in tried:
                tried.append(form)
                assumed = tokens if reading is Reading.CREDENTIAL else frozenset()
                yield Form(_only_for(reading, form, scrubbed), assumed)
    for masks in positions_by(_own_masks, recordings):
        if (form := _with_own_masks(scrubbed, masks)) is not scrubbed:
            yield Form(_only_for(Reading.TOKEN, form, scrubbed))


class _Marks:
    """Those of the recordings that have one reading. Each lookup takes the same time however many there are."""

    def __init__(self, reading: Reading, recordings: Sequence[Recording], scrub: Callable[[str], str]) -> None:
        self._reading, self._scrub = reading, scrub
        self._index = positions_by(_places_and_tokens, recordings)

    def _has(self, item: _Place | str) -> bool:
        return (self._reading, item) in self._index

    def exist(self) -> bool:
        return self._has(MARKER)

    def with_values_that_are_stored(self, scrubbed: Request, sent: Request) -> Request:
        """A text stays as it was sent if the recordings hold what today's rules take out of it."""
        sent_texts = _texts(replace(sent, headers=scrubbed.headers))
        if len(sent_texts) != len(_texts(scrubbed)):
            return scrubbed
        originals = iter(sent_texts)

        def find(text: str) -> list[Span]:
            original = next(originals)
            taken_out = set(_TOKEN.findall(original)).difference(_TOKEN.findall(text)) if original != text else ()
            return [Span(0, len(text), original)] if any(map(self._has, taken_out)) else []

        return Rewriter(find).request_below_origin(scrubbed)

    def put_into(self, request: Request, *, spares_stored: bool) -> tuple[Request, frozenset[str]]:
        """Also the tokens that have become marks, and that today's rules would have left."""
        tokens: set[str] = set()

        def find(text: str) -> list[Span]:
            spans = self._spans(text, spares_stored=spares_stored)
            tokens.update(text[span.start : span.end] for span in spans)
            return spans

        find_encoded = within_base64(find)
        marked = Rewriter(lambda text: find_encoded(text) or find(text)).request_below_origin(request)
        return marked, frozenset(token for token in tokens if self._scrub(token) != MARKER)

    def _spans(self, text: str, *, spares_stored: bool) -> list[Span]:
        if not self._has(_IN_A_BLOB) and _BLOB.fullmatch(text):
            return []
        spans: list[Span] = []
        text, position, written = f"{text}\n", 0, "\n"  # `written` is what the result has before `position`
        for match in _START.finditer(text):
            start = match.start()
            if start < position:
                continue
            before = (written + text[max(position, start - _CONTEXT) : start])[-_CONTEXT:]
            if not self._has(_Place(before, None)):
                continue
            end = self._end_of_token(text, start, before)
            if end and not (spares_stored and self._is_stored(text, start, end)):
                spans.append(Span(start, end, MARKER))
                position, written = end, MARKER
        return spans

    def _is_stored(self, text: str, start: int, end: int) -> bool:
        """Whether a recording holds the token unmarked, with whatever is joined to it."""
        offset = max(0, start - _LONGEST)
        around = _TOKEN.finditer(text, offset, end + _LONGEST)
        return any(self._has(each[0]) for each in around if each.start() <= start < each.end())

    def _end_of_token(self, text: str, start: int, before: str) -> int | None:
        unbroken = _UNBROKEN.match(text, start)
        assert unbroken
        following = _PUNCTUATION.finditer(text, start + _SHORTEST, unbroken.end() + 1)
        ends = (each.start() for each in following if self._has(_Place(before, each[1])))
        return next((end for end in islice(ends, _MOST_ENDS) if self._may_stand_for(text[start:end], before)), None)

    def _may_stand_for(self, token: str, before: str) -> bool:
        if MARKER in token:
            return False
        if (scrubbed := self._scrub(token)) != token:  # what is joined to a secret is content
            return scrubbed == MARKER
        if self._reading is Reading.TOKEN and _TOKEN.fullmatch(token):
            return before.endswith("=") or not token.isalpha() or could_be_secret(token)
        return self._reading is Reading.CREDENTIAL or could_be_secret(token)


def _reading_of(recording: Recording) -> Reading:
    if quotes_credential(recording):
        return Reading.CREDENTIAL
    return Reading.SECRET if recording.facts.marks_only_secrets else Reading.TOKEN


def _texts(request: Request) -> list[str]:
    texts: list[str] = []

    def note(text: str) -> list[Span]:
        texts.append(text)
        return []

    Rewriter(note).request_below_origin(request)
    return texts


def _places_and_tokens(recording: Recording) -> set[tuple[Reading, _Place | str]]:
    """Nothing for a recording that has no mark."""
    request, frames = recording.request, marked_frames(recording)
    is_marked = MARKER in f"{request.url} {request.headers}" or MARKER.encode() in bytes(request.json)
    if not (is_marked or frames or quotes_credential(recording) or quotes_variable(recording)):
        return set()
    found: set[_Place | str] = {MARKER}

    def note(text: str) -> list[Span]:
        found.update(_TOKEN.findall(text))
        if MARKER in text and _BLOB.fullmatch(text):
            found.add(_IN_A_BLOB)
        text = f"\n{text}\n"
        for mark in re.finditer(MARKER, text):
            before = text[max(0, mark.start() - _CONTEXT) : mark.start()]
            if punctuation := _PUNCTUATION.match(text, mark.end()):
                found.update((_Place(before, None), _Place(before, punctuation[1])))
        return []

    note_encoded = within_base64(note)
    for each in (request, *frames):
        Rewriter(lambda text: note(text) + note_encoded(text)).request_below_origin(each)
    reading = _reading_of(recording)
    return {(reading, each) for each in found}


def _only_for(reading: Reading | None, form: Request, scrubbed: Request) -> Request:
    only_for = _OnlyFor(reading, _marked_fields(form) - _marked_fields(scrubbed))
    return replace(form, extra=(form.extra or {}) | {_ONLY_FOR: only_for})


def _marked_fields(request: Request) -> frozenset[str]:
    """Of the query, and at the top of the body."""
    fields, body = [*request.address.query], request.body
    if request.encoding == "form":
        fields += parse_qsl(body)
    elif request.encoding == "multipart":
        fields += [(part.get("name", ""), part.get("text", "")) for part in body]
    elif isinstance(body, dict):
        fields += body.items()
    return frozenset(name for name, value in fields if value == MARKER)


def _own_masks(recording: Recording) -> list[frozenset[tuple[str, str]]]:
    """Another recorder's marks, such as `key=<MINE>`. Each is the parameter's name with its `=`, and the mask."""
    request = recording.request
    if recording.facts.marks_only_secrets:
        return []
    masks = frozenset(_OWN_MASK.findall(f"{request.url} {request.body if request.encoding == 'form' else ''}"))
    return [masks] if masks else []


def _with_own_masks(request: Request, masks: frozenset[tuple[str, str]]) -> Request:
    def find(text: str) -> list[Span]:
        return [Span(*each.span(), name + mask) for name, mask in masks for each in re.finditer(name + MARKER, text)]

    return Rewriter(find).request_below_origin(request)
