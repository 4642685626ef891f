"""The patterns of `bind`. A file holds their values as they were recorded."""

import threading
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ...core.exchange import Exchange
from ...core.interfaces import Transform
from ...core.modes import Mode
from ...core.playlist import Playlist, PlayRules
from ...matching.sent_frames import as_request
from ...messages import groups
from ...messages.recording import Recording, Request
from .pairs import Pairs, Patterns


class BoundPatterns(Transform):
    def __init__(self, patterns: Patterns, rules: PlayRules, loaded: Sequence[Recording], mode: Mode) -> None:
        """The values of recordings that the mode makes anew stay in the file."""
        self._patterns, self._replaced = patterns, loaded if mode == "all" else ()
        own = groups.by_test(loaded).get(rules.test_id, ()) if mode in ("all", "changed") else ()
        self._outgoing = [loaded[position] for position in own]
        self._rules = PlayRules(rules.matcher, is_folder=rules.is_folder, test_id=rules.test_id)
        self._lock = threading.RLock()
        self.rewind()

    def rewind(self) -> None:
        self._pairs = Pairs(self._patterns, self._rules.matcher, self._outgoing)
        self._old = Playlist(self._replaced, self._rules)

    def objection(self, form: Request, recorded: Request) -> str | None:
        with self._lock:
            conflict = self._pairs.conflict(form, recorded)
        return conflict and f"Under bind, equal values must stay equal, and distinct ones distinct.\nHere {conflict}."

    def replayed(self, recording: Recording, form: Request | None, exchange: Exchange) -> Recording:
        if form is None:
            return recording
        with self._lock:
            pairs = self._pairs.copy() if exchange.keeps_answer else self._pairs  # the retry may have other values
            pairs.pair(form, recording.request)
            return replace(recording, response=pairs.for_this_run(recording))

    def stored(self, recording: Recording, exchange: Exchange) -> Recording:
        if not exchange.is_recorded:
            return recording
        with self._lock:
            old = self._replaced_by(recording.request) if self._replaced else None
            if old and exchange.keeps_answer:  # it is the retry whose values are to be paired with the old ones
                recording = self._pairs.with_free_values_of(old.request, recording)
            elif old:
                for live, recorded in zip(_all_sent(recording), _all_sent(old), strict=False):
                    if not self._pairs.conflict(live, recorded):
                        self._pairs.pair(live, recorded)
            self._pairs.note_live(recording)
        return recording

    def _replaced_by(self, request: Request) -> Recording | None:
        for choice in self._old.choices(request):
            if not self._pairs.conflict(request, choice.recording.request) and self._old.take(choice):
                return choice.recording
        return None

    def saved(self, recording: Recording) -> Recording:
        with self._lock:
            return self._pairs.as_recorded(recording)


def _all_sent(recording: Recording) -> Iterator[Request]:
    """The request, and then each frame of the client's."""
    yield recording.request
    for frame in recording.response.payloads:
        if frame.is_sent_message:
            yield as_request(frame, recording.request.url)
