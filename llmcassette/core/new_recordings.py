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
class _Entry:
    """One live call."""

    caller: object
    request: Request
    recording: Recording | None = None  # once it has ended, unless it was left out
    checks_of_old: Sequence[Callable[[Recording], bool]] = ()
    key: Key | None = None  # once it has been given its stable ids
    unfinished: Recording | None = None  # the recording with the mark of a block that has not ended well
    is_kept_for_retry: bool = False  # it is in the playlist, and so has the file's values for good


def _by_size(entry: _Entry) -> tuple[int, Key]:
    assert entry.key
    return len(entry.key.body), entry.key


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
        self._entries: list[_Entry] = []  # in the order in which they were made
        self._in_flight: dict[int, _Entry] = {}  # by the number of the exchange
        self._concurrent: set[object] = set()  # the callers whose calls have overlapped
        self._has_failed = False
        self._unsaved: list[_Entry] = []
        self._is_revised = False  # whether a saved call may have changed since
        self.count = 0

    def begin(self, exchange: Exchange) -> None:
        entry = _Entry(caller(), exchange.request)
        if others := {other.caller for other in [*self._in_flight.values()]} - {entry.caller}:
            self._concurrent |= {entry.caller, *others}
        self._in_flight[exchange.number] = entry
        self._entries.append(entry)

    def end(self, exchange: Exchange, *, has_failed: bool) -> Recording | None:
        """Gives the recording as a file holds it, if it is to stay for a retry."""
        entry = self._in_flight.pop(exchange.number, None) or self._reopened(exchange)
        self._has_failed |= has_failed
        if exchange.recording is None:
            return None
        entry.recording, entry.checks_of_old = exchange.recording, exchange.checks_of_old
        self.count += 1
        self._unsaved.append(entry)
        if not exchange.keeps_answer:
            return None
        entry.recording, entry.is_kept_for_retry = self._transforms.saved(entry.recording), True
        return entry.recording

    def _reopened(self, exchange: Exchange) -> _Entry:
        """That of a call whose response has grown since it was added."""
        entry = next(each for each in reversed(self._entries) if each.request is exchange.request)
        self.count -= entry.recording is not None
        entry.recording, entry.key, entry.unfinished, self._is_revised = None, None, None, True
        return entry

    @property
    def lacks_an_answer(self) -> bool:
        """Whether a call has failed, or is still under way."""
        return self._has_failed or bool(self._in_flight)

    def requests(self) -> list[Request]:
        return [entry.request for entry in self._entries]

    def finished(self, *, unfinished: bool = False) -> list[NewRecording]:
        """In the order in which they were made, each with its rank in the file.

        That is the same order, except that calls from threads or tasks that overlapped are sorted, since the order
        of their arrival is chance. Shorter requests come first, which keeps a conversation's turns in order.
        """
        self._revise()
        entries = [entry for entry in self._entries if entry.recording]
        self._give_ids(entries)
        order: list[_Entry] = []
        for is_concurrent, group in groupby(entries, lambda entry: entry.caller in self._concurrent):
            run = list(group)
            order += sorted(run, key=_by_size) if is_concurrent else run
        ranks = {entry: rank for rank, entry in enumerate(order)}
        askers: dict[Key | None, set[object]] = {}
        for entry in entries:
            askers.setdefault(entry.key, set()).add(entry.caller)
        return [
            NewRecording(
                self._as_written(entry, unfinished=unfinished),
                rank=ranks[entry],
                is_concurrent=entry.caller in self._concurrent and len(askers[entry.key]) > 1,
                stand_ins=self._normalizer.stand_ins if self._normalizer else (),
                checks_of_old=entry.checks_of_old,
            )
            for entry in entries
        ]

    def note_saved(self) -> None:
        self._unsaved, self._is_revised = [], False

    def only_addition(self, *, unfinished: bool) -> Recording | None:
        """The one call that has ended since `note_saved`, if it can go after the others and they stay as they are."""
        self._revise()
        if len(self._unsaved) != 1 or self._is_revised:
            return None
        entry = self._unsaved[0]
        later = [each for each in takewhile(lambda each: each is not entry, reversed(self._entries)) if each.recording]
        self._give_ids([entry, *reversed(later)])
        recording = self._as_written(entry, unfinished=unfinished)
        is_overtaken = any(each.key == entry.key for each in later)  # equal requests replay in the order of the file
        return None if self._is_revised or is_overtaken or recording.response.error else recording

    def _revise(self) -> None:
        revision = self._transforms.revision()
        if revision is None:
            return
        for entry in self._entries:
            if entry.recording is None:
                continue
            revised = revision(entry.recording)
            if entry.key is None:
                entry.recording = revised
            elif revised is not entry.recording:
                entry.key = self._matcher.key(revised.request)
                self._replace(entry, revised)

    def _give_ids(self, entries: list[_Entry]) -> None:
        """Stable ids, in the order in which the calls were made, since later ones quote earlier ones."""
        normalizer, has_new_ids = self._normalizer, False
        taken_back = len(normalizer.taken_back) if normalizer else 0
        for entry in entries:
            assert entry.recording
            if entry.key is None:
                entry.key, has_new_ids = self._matcher.key(entry.recording.request), True
                equal_before = len(self._earlier.get(entry.key, ()))
                recording = normalizer(entry.recording, equal_before) if normalizer else entry.recording
                entry.recording = self._with_text(recording)
            elif normalizer and has_new_ids:  # it ended before a stream that it may quote
                self._replace(entry, normalizer.revised(entry.recording))
        if normalizer and len(normalizer.taken_back) > taken_back:
            for entry in self._entries:
                if entry.recording and entry.key:
                    self._replace(entry, normalizer.revised(entry.recording))

    def _replace(self, entry: _Entry, recording: Recording) -> None:
        if recording is not entry.recording:
            entry.recording, entry.unfinished, self._is_revised = self._with_text(recording), None, True

    def _as_written(self, entry: _Entry, *, unfinished: bool) -> Recording:
        assert entry.recording
        if unfinished and entry.unfinished is None:
            entry.unfinished = self._with_text(changed(entry.recording, unfinished=True))
        recording = entry.unfinished if unfinished and entry.unfinished else entry.recording
        return recording if entry.is_kept_for_retry else self._transforms.saved(recording)
