"""The secrets of one open cassette: what its calls have sent and been issued, taken out of all that it keeps."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from ..messages import capture
from ..messages.groups import positions_by
from ..messages.recording import Recording, Request, Response
from . import format1
from .quoted_credentials import guesses, recording_without, request_without, without_suspects
from .replace_text import Rewriter
from .scrubber import Scrubber, credentials_in, finder_of
from .secret_patterns import MARKER
from .sensitive_data import SensitiveData

_MOST_UNREAD = 4096
_LARGEST_UNRECORDED_BODY = 65_536  # that is searched for credentials
_SIGNATURE = re.compile(r"Signature=([^&, ]+)")  # good for one request, so no other call has a use for it


def _masks_of(recording: Recording) -> list[format1.Masks]:
    return [format1.masks_in(recording.request)] if recording.format == 1 else []


class BlockSecrets:
    def __init__(self, loaded: Sequence[Recording], sensitive: Callable[[], SensitiveData | None]) -> None:
        """`sensitive` gives the values of `filter_sensitive_data` that are known so far."""
        self._loaded, self._sensitive = loaded, sensitive
        self._unread: deque[tuple[str, Mapping[str, str]]] = deque()
        self._used: set[str] = set()
        self._late: set[str] = set()  # first seen after a recording was made, which may quote them
        self._has_recorded = False
        self._assumed: list[set[str]] = []

    def note(self, url: str, headers: Mapping[str, str]) -> None:
        """For every call that has new ones. Most replays never need to know the credentials, so they are read late."""
        self._unread.append((url, headers))
        if len(self._unread) > _MOST_UNREAD:
            self._known()

    def note_unrecorded(self, method: str, url: str, headers: Mapping[str, str], content: bytes) -> None:
        """For a call that the cassette lets pass, which may have credentials in its body."""
        if 0 < len(content) <= _LARGEST_UNRECORDED_BODY:
            self._own_scrubbed(capture.capture_request(method, url, headers, content), ())

    def _learn(self, credentials: Iterable[str]) -> None:
        new = set(credentials) - self._used
        if new and (sensitive := self._sensitive()):
            new -= sensitive.placeholders
        self._used.update(new)
        self._late.update(new if self._has_recorded else ())

    def _known(self) -> set[str]:
        while True:
            try:
                url, headers = self._unread.popleft()
            except IndexError:
                return self._used.copy()
            signatures = _SIGNATURE.findall(f"{url} {headers.get('authorization')}")
            with suppress(ValueError):  # no URL, which was that call's trouble
                self._learn(self.credentials(url, headers).difference(signatures))

    def credentials(self, url: str, headers: Mapping[str, str]) -> set[str]:
        """Those of a call that is sent with this URL and these headers."""
        scrubber = Scrubber(credentials_in(url, headers.items()))
        if "?" in url:
            scrubber.request(Request("GET", url))
        return scrubber.credentials

    def _own_scrubbed(self, request: Request, credentials: Collection[str]) -> tuple[Request, Scrubber]:
        scrubber = Scrubber(credentials)
        request = scrubber.request(request)
        self._learn(scrubber.credentials.difference(credentials))
        return request, scrubber

    def request(self, request: Request, credentials: set[str]) -> Request:
        request, scrubber = self._own_scrubbed(request, credentials)
        return request_without(self._known() - scrubber.credentials, request)

    def stored_forms(self, request: Request, url: str, headers: Mapping[str, str]) -> Iterator[Request]:
        """What a cassette may hold in place of this request.

        Take no more of them than the first that matches.
        """
        credentials = self.credentials(url, headers)
        own, scrubber = self._own_scrubbed(request, credentials)
        scrubbed = request_without(self._known() - scrubber.credentials, own)
        if scrubbed is not own:
            yield scrubbed
        if own is not request:
            yield own
        if (sensitive := self._sensitive()) and (hidden := sensitive.hider().request(request)) is not request:
            yield sensitive.restored_request(self.request(hidden, credentials))
        if self._format1_masks is not None:
            yield (old := format1.scrubbed(request, url, headers.items()))
            yield from format1.with_other_masks(old, self._format1_masks)
        for words in guesses(scrubbed, self._loaded):
            self._assumed.append(words)
            yield request_without(words, scrubbed)
            self._assumed.remove(words)

    @cached_property
    def _format1_masks(self) -> set[format1.Masks] | None:
        """None if no recording is of format 1."""
        masks = set(positions_by(_masks_of, self._loaded))
        return masks - {frozenset()} if masks else None

    def wrong_assumption(self) -> str | None:
        """For the end of the block: a request was taken to quote a credential, and no call has used that since."""
        if not self._assumed:
            return None
        rewriter = Rewriter(finder_of(self._known(), by_looks=False))
        if all(rewriter.text(word) == MARKER for words in self._assumed for word in words):
            return None
        return (
            "a request was replayed from a recording that quoted another call's credential, but has something else "
            "in that place. To record again, use the record mode 'all'."
        )

    def exchange(
        self, request: Request, response: Response, credentials: set[str], keep_headers: Collection[str]
    ) -> tuple[Request, Response]:
        request, scrubber = self._own_scrubbed(request, credentials)
        known = self._known()
        request = request_without(known - scrubber.credentials, request)
        scrubber.learn(known)
        sent = scrubber.credentials.copy()
        response = scrubber.response(request, response, keep_headers)
        self._learn(scrubber.credentials - sent)
        self._has_recorded = True
        self._late.update(self._used - scrubber.credentials)  # of other threads, meanwhile
        return request, response

    def revision(self) -> Callable[[Recording], Recording] | None:
        """What takes the credentials of later calls out of earlier recordings, if there are any since last time."""
        if self._has_recorded:
            self._known()
        late, self._late = self._late, set()
        return (lambda recording: recording_without(late, recording)[0]) if late else None

    def shown(self, request: Request) -> Request:
        """A live or stored request as a message may show it."""
        sensitive = self._sensitive()
        request = Scrubber(self._known()).request(sensitive.hider().request(request) if sensitive else request)
        return without_suspects(request, self._loaded)

    def message(self, text: str) -> str:
        sensitive = self._sensitive()
        return Rewriter(finder_of(self._known())).text(sensitive.hider().text(text) if sensitive else text)
