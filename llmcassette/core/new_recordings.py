"""The live calls of one block, and the order and form in which they are stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile

from ..matching.index import Index
from ..matching.request_key import Key, Matcher
from ..matching.volatile_fields import Normalizer
from ..messages.recording import Recording, Request, changed
from .callers import caller
from .exchange import Exchange
from .interfaces import Transform
from .rerecording import NewRecording


@dataclass(eq=False)
class _Call:
    caller: object
    request: Request
    recording: Recording | None = None  # once it has ended, unless it was left out
    checks_of_old: Sequence[Callable[[Recording], bool]] = ()
    key: Key | None = None  # once it has been given its stable ids
    unfinished: Recording | None = None  # the recording with the mark of a block that has not ended well
    is_replayable: bool = False  # it is in the playlist, and so has the file's values for good


def _by_size(call: _Call) -> tuple[int, Key]:
    assert call.key
    return len(call.key.body), call.key


class NewRecordings:
    """Not thread-safe."""

    def __init__(
        self,
        matcher: Matcher,
        earlier: Index,
        transforms: Transform,
        normalizer: Normalizer | None,
        with_text: Callable[[Recording], Recording],
    ) -> None:
        """`earlier` holds the recordings that these will follow. `with_text` is that of the store."""
        self._matcher, self._earlier, self._transforms = matcher, earlier, transforms
        self._normalizer, self._with_text = normalizer, with_text
        self._calls: list[_Call] = []  # in the order in which they were made
        self._in_flight: dict[int, _Call] = {}  # by the number of the exchange
        self._concurrent: set[object] = set()  # the callers whose calls have overlapped
        self._has_failed = False
        self._unsaved: list[_Call] = []
        self._is_revised = False  # whether a saved call may have changed since
        self.count = 0

    def begin(self, exchange: Exchange) -> None:
        call = _Call(caller(), exchange.request)
        if others := {other.caller for other in self._in_flight.values()} - {call.caller}:
            self._concurrent |= {call.caller, *others}
        self._in_flight[exchange.number] = call
        self._calls.append(call)

    def end(self, exchange: Exchange, *, has_failed: bool) -> Recording | None:
        """Gives the recording as a file holds it, if it is to stay for a retry."""
        call = self._in_flight.pop(exchange.number)
        self._has_failed |= has_failed
        if exchange.recording is None:
            return None
        call.recording, call.checks_of_old = exchange.recording, exchange.checks_of_old
        self.count += 1
        self._unsaved.append(call)
        if not exchange.keeps_answer:
            return None
        call.recording, call.is_replayable = self._transforms.saved(call.recording), True
        return call.recording

    @property
    def lacks_an_answer(self) -> bool:
        """Whether a call has failed, or is still under way."""
        return self._has_failed or bool(self._in_flight)

    def requests(self) -> list[Request]:
        return [call.request for call in self._calls]

    def finished(self, *, unfinished: bool = False) -> list[NewRecording]:
        """In the order in which they were made, each with its rank in the file.

        That is the same order, except that calls from threads or tasks that overlapped are sorted, since the order
        of their arrival is chance. Shorter requests come first, which keeps a conversation's turns in order.
        """
        self._revise()
        calls = [call for call in self._calls if call.recording]
        self._give_ids(calls)
        order: list[_Call] = []
        for is_concurrent, group in groupby(calls, lambda call: call.caller in self._concurrent):
            run = list(group)
            order += sorted(run, key=_by_size) if is_concurrent else run
        ranks = {call: rank for rank, call in enumerate(order)}
        askers: dict[Key | None, set[object]] = {}
        for call in calls:
            askers.setdefault(call.key, set()).add(call.caller)
        return [
            NewRecording(
                self._as_written(call, unfinished=unfinished),
                rank=ranks[call],
                is_concurrent=call.caller in self._concurrent and len(askers[call.key]) > 1,
                stand_ins=self._normalizer.stand_ins if self._normalizer else (),
                checks_of_old=call.checks_of_old,
            )
            for call in calls
        ]

    def note_saved(self) -> None:
        self._unsaved, self._is_revised = [], False

    def only_addition(self, *, unfinished: bool) -> Recording | None:
        """The one call that has ended since `note_saved`, if it can go after the others and they stay as they are."""
        self._revise()
        if len(self._unsaved) != 1 or self._is_revised:
            return None
        call = self._unsaved[0]
        later = [each for each in takewhile(lambda each: each is not call, reversed(self._calls)) if each.recording]
        self._give_ids([call, *reversed(later)])
        recording = self._as_written(call, unfinished=unfinished)
        is_overtaken = any(each.key == call.key for each in later)  # equal requests replay in the order of the file
        return None if self._is_revised or is_overtaken or recording.response.error else recording

    def _revise(self) -> None:
        revision = self._transforms.revision()
        if revision is None:
            return
        for call in self._calls:
            if call.recording is None:
                continue
            revised = revision(call.recording)
            if call.key is None:
                call.recording = revised
            elif revised is not call.recording:
                call.key = self._matcher.key(revised.request)
                self._replace(call, revised)

    def _give_ids(self, calls: list[_Call]) -> None:
        """Stable ids, in the order in which the calls were made, since later ones quote earlier ones."""
        normalizer, has_new_ids = self._normalizer, False
        taken_back = len(normalizer.taken_back) if normalizer else 0
        for call in calls:
            assert call.recording
            if call.key is None:
                call.key, has_new_ids = self._matcher.key(call.recording.request), True
                equal_before = len(self._earlier.get(call.key, ()))
                recording = normalizer(call.recording, equal_before) if normalizer else call.recording
                call.recording = self._with_text(recording)
            elif normalizer and has_new_ids:  # it ended before a stream that it may quote
                self._replace(call, normalizer.revised(call.recording))
        if normalizer and len(normalizer.taken_back) > taken_back:
            for call in self._calls:
                if call.recording and call.key:
                    self._replace(call, normalizer.revised(call.recording))

    def _replace(self, call: _Call, recording: Recording) -> None:
        if recording is not call.recording:
            call.recording, call.unfinished, self._is_revised = self._with_text(recording), None, True

    def _as_written(self, call: _Call, *, unfinished: bool) -> Recording:
        assert call.recording
        if unfinished and call.unfinished is None:
            call.unfinished = self._with_text(changed(call.recording, unfinished=True))
        recording = call.unfinished if unfinished and call.unfinished else call.recording
        return recording if call.is_replayable else self._transforms.saved(recording)
