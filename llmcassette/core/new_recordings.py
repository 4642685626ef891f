"""The live calls of one run, and the order and form in which they are stored."""

import sys
import threading
from collections.abc import Callable, Mapping
from itertools import groupby, takewhile

from ..matching.request_key import Key, Matcher
from ..matching.volatile_fields import Normalizer
from ..messages.recording import Recording, changed
from ..storage.formats.writer import sealed
from .exchange import LiveCall
from .rerecording import NewRecording


def caller() -> object:
    """The task or thread that is running."""
    asyncio = sys.modules.get("asyncio")
    if asyncio and asyncio._get_running_loop():
        return asyncio.current_task()
    trio = getattr(sys.modules.get("trio"), "lowlevel", None)  # which it lacks while it is being imported
    try:
        return trio.current_task() if trio else threading.current_thread()
    except RuntimeError:
        return threading.current_thread()


def _by_size(call: LiveCall) -> tuple[int, tuple[bytes, ...]]:
    return len(call.key[2]), call.key


class LiveCalls:
    """Not thread-safe."""

    def __init__(self, matcher: Matcher, earlier: Mapping[Key, list[int]], normalizer: Normalizer | None) -> None:
        self._matcher = matcher
        self._earlier = earlier
        self._normalizer = normalizer
        self.made: list[LiveCall] = []
        self._in_flight: set[LiveCall] = set()
        self._concurrent: set[object] = set()
        self._abandoned: list[LiveCall] = []
        self.recorded = 0
        self._unsaved: list[LiveCall] = []
        self._is_revised = False  # whether a saved call may have changed since
        self.may_stay: dict[LiveCall, Callable[[Recording], bool]] = {}  # as in `NewRecording`

    def start(self, call: LiveCall) -> None:
        call.caller = caller()
        if others := {other.caller for other in self._in_flight} - {call.caller}:
            self._concurrent |= {call.caller, *others}
        self._in_flight.add(call)
        self.made.append(call)

    def end(self, call: LiveCall, recording: Recording | None) -> None:
        """`recording` is None if a filter has dropped it."""
        self._in_flight.discard(call)
        call.recording = recording
        if recording:
            self.recorded += 1
            self._unsaved.append(call)

    def abandon(self, call: LiveCall) -> None:
        """For a call that got no answer worth storing."""
        self.end(call, None)
        self._abandoned.append(call)

    def revise(self, change: Callable[[Recording], Recording]) -> None:
        for call in self.made:
            if call.recording and (new := change(call.recording)) is not call.recording:
                call.recording, self._is_revised = new, True
                if call.stored:
                    call.key, call.stored = self._matcher.key(new.request), {False: sealed(new)}

    def without_answer(self) -> list[LiveCall]:
        return [*self._abandoned, *self._in_flight]

    def finished(self, *, unfinished: bool = False) -> list[NewRecording]:
        """In the order in which they were made, each with its rank in the file.

        That is the same order, except that calls from threads or tasks that overlapped are sorted, since the order
        of their arrival is chance. Shorter requests come first, which keeps a conversation's turns in order.
        """
        calls = [call for call in self.made if call.recording]
        self._normalize(calls)
        recordings = [self._stored(call, unfinished) for call in calls]
        order: list[LiveCall] = []
        for concurrent, group in groupby(calls, lambda call: call.caller in self._concurrent):
            order += sorted(group, key=_by_size if concurrent else lambda _: (0, ()))
        ranks = {call: rank for rank, call in enumerate(order)}
        askers: dict[Key, set[object]] = {}
        for call in calls:
            askers.setdefault(call.key, set()).add(call.caller)
        stand_ins = self._normalizer.stand_ins if self._normalizer else ()
        return [
            NewRecording(
                each,
                ranks[call],
                call.caller in self._concurrent and len(askers[call.key]) > 1,
                stand_ins,
                self.may_stay.get(call, lambda _: True),
            )
            for call, each in zip(calls, recordings, strict=True)
        ]

    def note_saved(self) -> None:
        self._unsaved, self._is_revised = [], False

    def only_addition(self, *, unfinished: bool) -> Recording | None:
        """The one call that has ended since `note_saved`, if it can go after the others and they stay as they are."""
        if len(self._unsaved) != 1 or self._is_revised:
            return None
        call = self._unsaved[0]
        later = [each for each in takewhile(lambda each: each is not call, reversed(self.made)) if each.recording]
        self._normalize([call, *reversed(later)])
        recording = self._stored(call, unfinished)
        is_overtaken = any(each.key == call.key for each in later)  # equal requests replay in the order of the file
        return None if self._is_revised or is_overtaken or recording.response.error else recording

    def _keep(self, call: LiveCall, recording: Recording) -> None:
        if recording is not call.stored.get(False):
            self._is_revised |= bool(call.stored)
            call.recording = sealed(recording)
            call.stored = {False: call.recording}

    def _normalize(self, calls: list[LiveCall]) -> None:
        normalizer, has_new_ids = self._normalizer, False
        taken_back = len(normalizer.taken_back) if normalizer else 0
        for call in calls:
            assert call.recording
            if not call.stored:
                call.key, has_new_ids = self._matcher.key(call.recording.request), True
                earlier = len(self._earlier.get(call.key, ()))
                self._keep(call, normalizer(call.recording, earlier) if normalizer else call.recording)
            elif normalizer and has_new_ids:  # it ended before a stream that it may quote
                self._keep(call, normalizer.revised(call.recording))
        if normalizer and len(normalizer.taken_back) > taken_back:
            for call in (call for call in self.made if call.stored):
                self._keep(call, normalizer.revised(call.stored[False]))

    def _stored(self, call: LiveCall, unfinished: bool) -> Recording:
        if unfinished not in call.stored:
            call.stored[True] = sealed(changed(call.stored[False], unfinished=True))
        return call.stored[unfinished]
