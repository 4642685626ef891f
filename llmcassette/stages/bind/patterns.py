"""The patterns of `bind`. A file holds their values as they were recorded."""

import threading
from collections.abc import Sequence

from msgspec.structs import replace

from ...core.exchange import Exchange
from ...core.interfaces import Transform
from ...core.playlist import Playlist, PlayRules
from ...messages.recording import Recording, Request
from .pairs import Pairs, Patterns


class BoundPatterns(Transform):
    def __init__(self, patterns: Patterns, rules: PlayRules, replaced: Sequence[Recording]) -> None:
        """`replaced` are the recordings that mode `all` makes anew. Their values stay in the file."""
        self._patterns, self._replaced = patterns, replaced
        self._rules = PlayRules(rules.matcher, is_folder=rules.is_folder, test_id=rules.test_id)
        self._lock = threading.RLock()
        self.rewind()

    def rewind(self) -> None:
        self._pairs = Pairs(self._patterns, self._rules.matcher)
        self._old = Playlist(self._replaced, self._rules)

    def objection(self, form: Request, recorded: Request) -> str | None:
        with self._lock:
            return self._pairs.conflict(form, recorded)

    def replayed(self, recording: Recording, form: Request | None, exchange: Exchange) -> Recording:
        if form is None:
            return recording
        with self._lock:
            pairs = self._pairs.copy() if exchange.keeps_answer else self._pairs  # the retry may have other values
            pairs.pair(form, recording.request)
            return replace(recording, response=pairs.for_this_run(recording))

    def stored(self, recording: Recording, exchange: Exchange) -> Recording:
        if exchange.is_recorded:
            with self._lock:
                if self._replaced:
                    self._pair_with_replaced(recording.request)
                self._pairs.note_live(recording)
        return recording

    def _pair_with_replaced(self, request: Request) -> None:
        for choice in self._old.choices(request):
            if not self._pairs.conflict(request, choice.recording.request) and self._old.take(choice):
                return self._pairs.pair(request, choice.recording.request)

    def saved(self, recording: Recording) -> Recording:
        with self._lock:
            return self._pairs.as_recorded(recording)
