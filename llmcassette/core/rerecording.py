"""Fits a block's new recordings into the recordings that they replace, so that the file changes as little as it can."""

from collections.abc import Callable, Container, Sequence
from functools import cache, cached_property
from itertools import chain, tee

from msgspec import Struct
from msgspec.structs import replace

from .. import lazy_re
from ..matching.index import Index
from ..matching.renames import Renames
from ..matching.request_key import Key, Matcher, TieBreakers
from ..matching.volatile_fields import fingerprint
from ..messages import render
from ..messages.recording import Recording, changed

_STAND_IN = lazy_re.compile(r"((?:[a-z]+[_-])*)[0-9a-f]{9,24}")


class NewRecording(Struct, frozen=True):
    recording: Recording
    rank: int  # its place among the block's new recordings in the file
    is_concurrent: bool  # whether an equal request ran beside it
    stand_ins: Container[str] = ()  # the ids that we made up, and so are free to change
    checks_of_old: Sequence[Callable[[Recording], bool]] = ()  # as in `Exchange`


def rerecorded(
    old: Sequence[Recording],
    new_ones: Sequence[NewRecording],
    matcher: Matcher,
    *,
    replaces: Callable[[Recording], bool],
    normalize: bool,
) -> list[Recording]:
    """What the cassette is to hold. `new_ones` are in the order in which they were made.

    If the request of an old recording was made again, the new recording takes its place in the file, unless the answer
    is the same: then the old one stays as it is, ids included. If it was not made again, the old recording is dropped
    only if `replaces` is true of it.
    A new request that got the answer of such a dropped recording takes over its place and its stand-in ids.
    """
    earlier = _OldRecordings(old, matcher, replaces, normalize)
    fixed_ids: set[str] = set()
    while True:
        placement = _Placement(earlier, new_ones, fixed_ids)
        slots = [placement.place(entry) for entry in new_ones]
        if placement.not_renamed <= fixed_ids:
            break
        fixed_ids |= placement.not_renamed

    taken = {slot: recording for slot, recording in slots if slot is not None}
    dropped = placement.dropped()
    order = [((at, -1), taken.get(at, old[at])) for at in range(len(old)) if at in taken or at not in dropped]
    latest = -1
    for entry, (slot, recording) in sorted(zip(new_ones, slots, strict=True), key=lambda pair: pair[0].rank):
        if slot is None:
            order.append(((latest, entry.rank), recording))
        else:
            latest = max(latest, slot)
    return [recording for _, recording in sorted(order, key=lambda pair: pair[0])]


class _Queue(Struct, frozen=True):
    """What is equal for requests that replay in the order of the file."""

    key: Key
    ties: TieBreakers


class _OldRecordings:
    """The old recordings, and what is worked out from them once."""

    def __init__(
        self,
        old: Sequence[Recording],
        matcher: Matcher,
        replaces: Callable[[Recording], bool],
        normalize: bool,
    ) -> None:
        self.recordings, self.matcher, self._normalize = old, matcher, normalize
        self._index = Index(old, matcher)
        self.own = {at for at, each in enumerate(old) if each.replayable and replaces(each)}
        self.answer_at = cache(lambda position: self.answer(old[position]))

    def answer(self, recording: Recording) -> tuple[bytes, list[str]]:
        answer, ids = fingerprint(recording)
        if not self._normalize:
            answer += render.render_whole(recording.response)[1]
        ties = self.matcher.tie_breakers(recording.request)
        route = recording.facts.knows_headers, ties.site, ties.header_digests
        return ascii(route).encode() + answer, ids

    def of(self, key: Key, new: Recording) -> list[int]:
        """Those of the same request, the block's own first. Another test's may have been sent with other headers."""
        positions = self._index.positions_of(key, new.request)
        exact = self._index.get(key, ())
        mine = (at for at in positions if at in self.own or self.recordings[at].test_id in (None, new.test_id))
        return sorted({*mine, *{*positions}.intersection(exact)}, key=self._own_first)

    def _own_first(self, position: int) -> tuple[bool, int]:
        return position not in self.own, position


class _Placement:
    """One try at giving each new recording the place and the ids of an old recording.

    An id that it could not rename everywhere ends up in `not_renamed`. The next try has it in `fixed_ids`.
    """

    def __init__(self, earlier: _OldRecordings, new_ones: Sequence[NewRecording], fixed_ids: set[str]) -> None:
        self._earlier, self._old, self._matcher = earlier, earlier.recordings, earlier.matcher
        self._settled = set(fixed_ids)  # ids that keep their name, as an earlier recording has it
        self._renames = Renames()
        self._asked: dict[Key, dict[TieBreakers, Recording]] = {}
        for recording in (entry.recording for entry in new_ones):
            alike = self._asked.setdefault(self._matcher.key(recording.request), {})
            alike.setdefault(self._matcher.tie_breakers(recording.request), recording)
        self._sent_headers = {value for entry in new_ones for value in entry.recording.request.headers.values()}
        self._free: dict[_Queue, list[int]] = {}
        self._answers: dict[Key, set[bytes]] = {}
        self._taken: set[int] = set()
        self._last: dict[_Queue, int] = {}
        self.not_renamed: set[str] = set()

    def place(self, entry: NewRecording) -> tuple[int | None, Recording]:
        """The position that it takes, if any, and what is to stand there."""
        new, not_renamed = self._renames.recording(entry.recording)
        self.not_renamed |= not_renamed
        key = self._matcher.key(new.request)
        answer, ids = self._earlier.answer(new)
        self._answers.setdefault(key, set()).add(answer)
        queue = _Queue(key, self._matcher.tie_breakers(new.request))
        after = -1 if entry.is_concurrent else self._last.get(queue, -1)
        slot = self._slot(queue, new, after, answer if entry.is_concurrent else None)
        is_same_request = slot is not None and self._has_its_ties(slot, key, new)
        if slot is None and (orphans := self._orphans.get(_gist(new) if self._orphans else None)):
            slot = next((at for at in orphans if at > after and at not in self._taken), None)
        self._last[queue] = len(self._old) if slot is None else slot
        if slot is not None:
            self._taken.add(slot)
            new = self._in_place_of(slot, replace(entry, recording=new), answer, ids, is_same_request)
        self._settled.update(self._renames.names.get(id_, id_) for id_ in ids)
        return slot, new

    def _slot(self, queue: _Queue, new: Recording, after: int, answer: bytes | None) -> int | None:
        if queue not in self._free:
            self._free[queue] = self._earlier.of(queue.key, new)
        free = [at for at in self._free[queue] if at > after and at not in self._taken]
        tied, others = tee(at for at in free if self._has_its_ties(at, queue.key, new))
        # Equal requests that ran at once have no order.
        same = (at for at in tied if self._earlier.answer_at(at)[0] == answer) if answer else ()
        return next(chain(same, others, free), None)

    def _has_its_ties(self, position: int, key: Key, new: Recording) -> bool:
        """What breaks ties, such as a loopback port, matters only where this run's equal requests differ in it."""
        if key not in self._asked or len(self._asked[key]) == 1:
            return True
        old, now = (self._matcher.tie_breakers(each.request) for each in (self._old[position], new))
        return replace(old, other_headers="") == replace(now, other_headers="")

    @cached_property
    def _orphans(self) -> dict[object, list[int]]:
        """The recordings that are to be dropped, by what they say."""
        asked = ((key, recording) for key, alike in self._asked.items() for recording in alike.values())
        wanted = {at for key, recording in asked for at in self._earlier.of(key, recording)}
        orphans: dict[object, list[int]] = {}
        for position in sorted(self._earlier.own - wanted):
            orphans.setdefault(_gist(self._old[position]), []).append(position)
        return orphans

    def _in_place_of(self, slot: int, entry: NewRecording, answer: bytes, ids: list[str], is_same: bool) -> Recording:
        old, new = self._old[slot], entry.recording
        old_answer, old_ids = self._earlier.answer_at(slot)
        names = {id_: old_id for id_, old_id in zip(ids, old_ids, strict=False) if id_ != old_id}
        if (
            old_answer == answer
            and self._settled.isdisjoint([*names, *names.values()])
            and self._sent_headers.isdisjoint(_newer_date(old, new))
            # A server's own ids stand for the old prompt.
            and (is_same or (all(id_ in entry.stand_ins for id_ in names) and old.usage == new.usage))
            and bool(old.response.delays) == bool(new.response.delays)
            and all(check(old) for check in entry.checks_of_old)
        ):
            for id_, old_id in names.items():
                self._renames.add(id_, old_id)
            if not is_same:
                return changed(new, response=old.response)
            keeps_test = slot not in self._earlier.own or new.test_id in (None, old.test_id)
            return old if keeps_test else changed(old, test_id=new.test_id)
        spare = [id_ for id_ in old_ids if id_ not in self._settled and id_ not in entry.stand_ins]
        for id_ in (id_ for id_ in ids if id_ in entry.stand_ins and id_ not in self._settled):
            if heir := next((old_id for old_id in spare if _id_shape(old_id) == _id_shape(id_)), None):
                spare.remove(heir)
                self._renames.add(id_, heir)
        return self._renames.recording(new)[0]

    def dropped(self) -> set[int]:
        """Also another block's recording of a request that has just got a different answer."""
        own = self._earlier.own
        again = ((at, self._answers[queue.key]) for queue, positions in self._free.items() for at in positions)
        outdated = {at for at, answers in again if at in own or self._earlier.answer_at(at)[0] not in answers}
        return self._earlier.own | outdated


def _gist(recording: Recording) -> object:
    return recording.request.address.endpoint, repr(recording.choices or fingerprint(recording)[0])


def _id_shape(id_: str) -> tuple[str, int] | None:
    return (match[1], len(id_)) if (match := _STAND_IN.fullmatch(id_)) else None


def _newer_date(old: Recording, new: Recording) -> set[str]:
    return {*new.response.headers.get("last-modified", ())} - {*old.response.headers.get("last-modified", ())}
