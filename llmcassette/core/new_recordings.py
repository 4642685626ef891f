"""The live calls of one block, and the order and form in which they are stored."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count, takewhile

from msgspec import Struct

from ..matching.index import Index
from ..matching.request_key import Key, Matcher
from ..matching.volatile_fields import Normalizer
from ..messages.recording import Recording, Request, changed
from .exchange import Exchange
from .interfaces import Transform
from .rerecording import NewRecording


class _Entry(Struct, eq=False):
    """One live call."""

    request: Request
    began: int  # each start and end of a call is one tick
    ended: float = math.inf
    recording: Recording | None = None  # once it has ended, unless it was left out
    checks_of_old: Sequence[Callable[[Recording], bool]] = ()
    first_key: Key | None = None  # of its request with this run's ids
    key: Key | None = None  # once it has been given its stable ids
    unfinished: Recording | None = None  # the recording with the mark of a block that has not ended well
    is_in_playlist: bool = False  # so it has the file's values for good


def _in_file_order(entries: Sequence[_Entry]) -> Iterator[_Entry]:
    """A call that ended before another began comes before it. `entries` are in the order in which they began.

    Calls that overlapped began in an order of chance, so among them the shortest request comes first.
    """
    by_end = sorted(entries, key=lambda entry: entry.ended, reverse=True)
    waiting, placed = [*reversed(entries)], set()
    ready: list[tuple[int, Key | None, int, _Entry]] = []
    while by_end:
        while waiting and waiting[-1].began < by_end[-1].ended:
            entry = waiting.pop()
            heapq.heappush(ready, (len(entry.key.body) if entry.key else 0, entry.key, entry.began, entry))
        *_, entry = heapq.heappop(ready)
        placed.add(entry)
        yield entry
        while by_end and by_end[-1] in placed:
            by_end.pop()


def _overlapping_equals(entries: Sequence[_Entry]) -> set[Key | None]:
    """The keys of the requests that were made again while they were under way."""
    ends: dict[Key | None, float] = {}
    keys = set()
    for entry in entries:
        if ends.get(entry.key, -1) > entry.began:
            keys.add(entry.key)
        ends[entry.key] = max(entry.ended, ends.get(entry.key, -1))
    return keys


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
        self._by_number: dict[int, _Entry] = {}  # that of the exchange, in the order in which they were made
        self._entries = self._by_number.values()
        self._in_flight: set[int] = set()
        self._tick = count().__next__
        self._has_failed = False
        self._unsaved: list[_Entry] = []
        self._is_revised = False  # whether a saved call may have changed since
        self.count = 0

    def begin(self, exchange: Exchange) -> None:
        self._by_number[exchange.number] = _Entry(exchange.request, self._tick())
        self._in_flight.add(exchange.number)

    def end(self, exchange: Exchange, *, has_failed: bool, is_to_replay: bool) -> Recording | None:
        """Gives the recording as a file holds it, if this very block is to replay it."""
        entry = self._by_number[exchange.number]
        if exchange.number in self._in_flight:
            self._in_flight.remove(exchange.number)
            entry.ended = self._tick()
        else:  # its response has grown since it was added
            self.count -= entry.recording is not None
            entry.recording, entry.key, entry.unfinished, self._is_revised = None, None, None, True
        self._has_failed |= has_failed
        self.take_recording(exchange)
        if entry.recording is None or not is_to_replay:
            return None
        entry.recording, entry.is_in_playlist = self._transforms.saved(entry.recording), True
        return entry.recording

    def take_recording(self, exchange: Exchange) -> None:
        """Takes the recording of a call that has ended, if it has one."""
        if exchange.recording:
            entry = self._by_number[exchange.number]
            entry.recording, entry.checks_of_old = exchange.recording, exchange.checks_of_old
            self.count += 1
            self._unsaved.append(entry)

    def last_answered(self) -> dict[Key, int]:
        """For the key of each stored request, the number of its last exchange."""
        last = {}
        for number, entry in self._by_number.items():
            if entry.recording:
                entry.first_key = entry.first_key or entry.key or self._matcher.key(entry.recording.request)
                last[entry.first_key] = number
        return last

    @property
    def lacks_an_answer(self) -> bool:
        """Whether a call has failed, or is still under way."""
        return self._has_failed or bool(self._in_flight)

    def requests(self) -> list[Request]:
        return [entry.request for entry in self._entries]

    def finished(self, *, unfinished: bool = False) -> list[NewRecording]:
        """In the order in which they were made, each with its rank in the file."""
        if not self._entries:
            return []
        self._revise()
        entries = [entry for entry in self._entries if entry.recording]
        self._give_ids(entries)
        ranks = {entry: rank for rank, entry in enumerate(_in_file_order(entries))}
        overlapping = _overlapping_equals(entries)
        return [
            NewRecording(
                self._as_written(entry, unfinished=unfinished),
                rank=ranks[entry],
                is_concurrent=entry.key in overlapping,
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
        return recording if entry.is_in_playlist else self._transforms.saved(recording)
