"""Writes the recordings of one file, so that it holds each large part of their requests once."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, count

from msgspec import Raw, Struct
from msgspec.structs import replace

from ... import json_text
from ...errors import CassetteError
from ...messages.recording import FORMAT, Recording
from ...messages.shared_json import LARGE, Node, digest_of, quoted, shared
from .. import disk
from . import writer
from .references import USUAL_KEY, Expander
from .repeats import Repeats, whole
from .split_text import BORROWED, KNOWN_AS, REFERENCE_KEY, Sharing, SplitText, dedented, sharing_of


def data_of(recordings: Sequence[Recording]) -> bytes:
    """Raises `CassetteError` for a file that would be too large to read."""
    return Layout().data(recordings)


def identity_of(recording: Recording) -> str:
    """Equal in any process for recordings that are written alike, but for white space and references."""
    return hashlib.sha256(identifying_text(recording)).hexdigest()


def identifying_text(recording: Recording) -> bytes:
    source = with_shared_body(recording).source
    if isinstance(source, SplitText) and len(source.body) >= LARGE:
        return source.without_body() + digest_of(source.body.root)
    return json_text.reformat(source)


def with_shared_body(recording: Recording) -> Recording:
    """Lets one that was read whole take part in references, whatever its format."""
    recording = writer.with_text(recording)
    if not isinstance(source := recording.source, Raw) or len(source) < LARGE:
        return recording
    body = shared(sharing_of(source).body)
    return replace(recording, source=SplitText(source, body)) if body and len(body) >= LARGE else recording


def _split(recording: Recording) -> SplitText | None:
    """None for one that stays whole: it is small, or has the text of an older format."""
    recording = with_shared_body(recording) if recording.format == FORMAT else writer.with_text(recording)
    source = recording.source
    return source if isinstance(source, SplitText) and len(source.body) >= LARGE else None


class _Stored(Struct, frozen=True):
    text: bytes
    body: bytes
    borrowed: Sequence[Node]
    has_digest: bool


class Layout:
    """Takes a file's recordings in their order. It reads each reference as it writes it, within a reader's limits."""

    def __init__(self) -> None:
        self._expander, self._repeats = Expander(), Repeats()
        self._size = 0
        self.has_references = False  # if not, the file needs no names either

    def data(self, recordings: Sequence[Recording]) -> bytes:
        """Of a file that begins with these."""
        splits = [*map(_split, recordings)] if len(recordings) > 1 else []
        last = {recordings[at].test_id: at for at, split in enumerate(splits) if split}
        texts = [
            self._add(recordings[at], split, is_tests_last=last.get(recordings[at].test_id) == at)
            for at, split in enumerate(splits)
        ]
        data = writer.file_of(texts if self.has_references else [*map(writer.text_of, recordings)])
        disk.check_size(len(data))
        return data

    def appended(self, recording: Recording) -> bytes | None:
        """The text of one more. None if it has the file's first reference, for which the others need their names."""
        had_references, text = self.has_references, self._add(recording, _split(recording), is_tests_last=True)
        if had_references:
            return text
        return None if self.has_references else writer.text_of(recording)

    def _add(self, recording: Recording, split: SplitText | None, *, is_tests_last: bool) -> bytes:
        """The text that stands for it in a file with references."""
        text = self._text(recording, split, is_tests_last=is_tests_last) if split else writer.text_of(recording)
        self._size += len(text)
        disk.check_size(self._size)
        return text

    def _text(self, recording: Recording, split: SplitText, *, is_tests_last: bool) -> bytes:
        was = sharing_of(split.stored)
        name = was.name if was.name and was.name not in self._expander else self._new_name(recording, split)
        stored = self._as_it_was(was, split, is_tests_last=is_tests_last) if name == was.name else None
        stored = stored or self._anew(split, name, was.test_id, is_tests_last=is_tests_last)
        self.has_references |= bool(stored.borrowed)
        self._expander.add(name, split.body)
        self._expander.borrowed.add(was.test_id, name, stored.borrowed, has_digest=stored.has_digest)
        self._expander.allow_for(stored.body)
        self._repeats.add(name, split.body.root, was.test_id)
        return stored.text

    def _new_name(self, recording: Recording, split: SplitText) -> str:
        """From the test and the answer, so that it outlasts an edit to the prompt, and is not another branch's too."""
        answer = recording.choices or [each.data for each in recording.response.payloads]
        seed = ascii([recording.test_id, recording.request.endpoint, answer]).encode()
        ending = b"".join(map(bytes, self._repeats.new_endings(split.body.root)))
        first, second = (hashlib.sha256(each).hexdigest()[:8] for each in (seed, seed + ending))
        numbered = (f"{second}-{number}" for number in count(len(self._expander) + 1))
        return next(name for name in chain((first, second), numbered) if name not in self._expander)

    def _as_it_was(self, was: Sharing, split: SplitText, *, is_tests_last: bool) -> _Stored | None:
        """If its references lead to the same parts as when it was read, and it has the digest that it needs."""
        try:
            body, parts = self._expander.expanded(was.body, was.reference_key)
        except CassetteError:
            return None
        vouches = is_tests_last or was.borrowed_sha256
        digest = self._expander.borrowed.digest_with(was.test_id, was.name, parts) if vouches else ""
        if body != split.body or digest != was.borrowed_sha256:
            return None
        return _Stored(dedented(split.stored), was.body, parts, has_digest=bool(digest))

    def _anew(self, split: SplitText, name: str, test_id: object, *, is_tests_last: bool) -> _Stored:
        key, text = USUAL_KEY, bytes(split.body)
        while quoted(key) in text:
            key += "_"
        body, parts = self._with_references(split, key) or (whole(split.body.root), [])
        digest = self._expander.borrowed.digest_with(test_id, name, parts) if is_tests_last else ""
        keys = {KNOWN_AS: name, REFERENCE_KEY: key if parts else "", BORROWED: digest}
        keys = {name: value for name, value in keys.items() if value}
        return _Stored(split.with_body(body, keys), body, parts, has_digest=bool(digest))

    def _with_references(self, split: SplitText, key: str) -> tuple[bytes, list[Node]] | None:
        """Its body's text, and the parts that this borrows."""
        if body := self._repeats.text(split.body.root, key):
            with suppress(CassetteError):  # past a limit of references, so it is written whole
                expansion = self._expander.expanded(body, key)
                if expansion.body == split.body:
                    return body, expansion.borrowed
        return None
