"""The values of `filter_sensitive_data`: hidden behind their placeholders in any encoding, and put back.

A placeholder says how its value was spelled: `<EMAIL>~as.percent~` stands for `bob%40corp.test`.
"""

import re
from collections.abc import Collection
from functools import lru_cache, partial

from msgspec.structs import replace

from ..messages.codecs.payload import encode_text
from ..messages.recording import Recording, Request
from .encodings import ENCODINGS, anchor_of, encodings_of, occurrences, spelled, within_base64
from .replace_text import PureFinder, Rewriter, Span

_IN_BASE64 = "placeholders_in_base64"  # a key of the stored request, which spares other recordings the search
_TAG = rf"~as(?P<encodings>(?:\.(?:{'|'.join(ENCODINGS)}))*)_{{0,2}}~"


class SensitiveData:
    def __init__(self, pairs: Collection[tuple[str, str]]) -> None:
        """Each pair is a placeholder and its value."""
        self._values = dict(pairs)
        self._placeholders = {value: placeholder for placeholder, value in pairs}
        names = "|".join(map(re.escape, sorted(self._values, key=len, reverse=True))) or "(?!)"
        self._tagged = re.compile(f"(?P<name>{names})(?:{_TAG})?")
        self._hide_in_base64 = PureFinder(within_base64(partial(self._hide, is_base64=True), self._placeholders))
        self._hide_anywhere = PureFinder(self._hide_all)
        inner = within_base64(partial(self._restore, is_base64=True), [f"{each}~as" for each in self._values])
        self._restore_plain = PureFinder(self._restore)
        self._restore_anywhere = PureFinder(lambda text: self._restore(text) + inner(text))

    @property
    def placeholders(self) -> set[str]:
        return set(self._values)

    def _hide(self, text: str, *, is_base64: bool = False) -> list[Span]:
        spans = []
        for value, placeholder in self._placeholders.items():
            for start, end in occurrences(value, text):
                tag = "".join(f".{name}" for name in encodings_of(text[start:end], value))
                if is_base64:  # the rest of the base64 keeps its offset, and so its padding
                    tag += "_" * ((len(encode_text(text[start:end])) - len(encode_text(f"{placeholder}~as{tag}~"))) % 3)
                spans.append(Span(start, end, f"{placeholder}~as{tag}~" if tag or is_base64 else placeholder))
        return spans

    def hider(self) -> Rewriter:
        return Rewriter(self._hide_anywhere)

    def _hide_all(self, text: str) -> list[Span]:
        plain = self._hide(text)
        encoded = self._hide_in_base64(text)
        return plain + [new for new in encoded if not any(new.start < old.end and old.start < new.end for old in plain)]

    def _restore(self, text: str, *, is_base64: bool = False) -> list[Span]:
        spans = []
        for match in self._tagged.finditer(text):
            if match["encodings"] is not None or not is_base64:
                names = (match["encodings"] or "").split(".")[1:]
                spans.append(Span(*match.span(), spelled(self._values[match["name"]], names)))
        return spans

    def _restorer(self, *, in_base64: bool) -> Rewriter:
        return Rewriter(self._restore_anywhere if in_base64 else self._restore_plain)

    def hidden(self, recording: Recording) -> Recording:
        hider = self.hider()
        request, response = hider.request(recording.request), hider.response(recording.response)
        if hider.count and self._has_any_in_base64(recording):
            request = replace(request, extra=(request.extra or {}) | {_IN_BASE64: True})
        return replace(recording, request=request, response=response)

    def _has_any_in_base64(self, recording: Recording) -> bool:
        finder = Rewriter(self._hide_in_base64)
        finder.request(recording.request)
        finder.response(recording.response)
        return finder.count > 0

    def restored_request(self, request: Request) -> Request:
        return self._restorer(in_base64=True).request(request)

    def restored(self, recording: Recording) -> Recording:
        in_base64 = _IN_BASE64 in (recording.request.extra or ())
        restorer = self._restorer(in_base64=in_base64)
        request, *aliases = map(restorer.request, (recording.request, *recording.aliases))
        # A placeholder is written whole into one chunk, so the others need not be parsed.
        signs = [b""] if in_base64 else [anchor_of(each).encode() for each in self._values]
        response = restorer.response(recording.response, only_with=signs)
        return replace(recording, request=request, aliases=tuple(aliases), response=response)


@lru_cache(maxsize=32)
def sensitive_data(*pairs: tuple[str, str]) -> SensitiveData:
    """The same object for the same pairs, so that what a conversation's turns repeat is searched once."""
    return SensitiveData(pairs)
