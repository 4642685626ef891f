"""What each record mode does to a cassette, as pure functions of what was loaded and what the block did."""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from itertools import compress

from msgspec import Struct

from ..matching.request_key import Matcher
from ..messages import groups
from ..messages.recording import Recording, changed
from .modes import Mode
from .playlist import FOR_ITS_TEST
from .rerecording import NewRecording, rerecorded
from .store import Snapshot
from .test_context import Run


class Outcome(Struct, frozen=True, kw_only=True):
    """What a block has done."""

    used: Set[int]  # positions among the loaded recordings
    new: Sequence[NewRecording]
    is_complete: bool  # it has ended well
    lacks_an_answer: bool  # a live call has none to store
    drops_unused: bool
    may_drop: Callable[[Recording], bool]  # whether there is proof that it is not needed, if it was not used
    of_this_run: Set[int]  # the `id` of each loaded recording that mode `all` has made already, in an earlier block

    @property
    def is_clean(self) -> bool:
        return self.is_complete and not self.lacks_an_answer

    @property
    def is_sure(self) -> bool:
        """After a failed call, the program may have skipped others that it will make again."""
        return self.is_clean and not any(_ended_by(each.recording) in ("disconnect", "timeout") for each in self.new)


class SavePolicy(Struct, frozen=True, kw_only=True):
    mode: Mode
    drops_unused: bool
    matcher: Matcher  # decides whether an old recording may stay in place of a new one with the same answer
    normalizes: bool  # so answers that differ only in volatile fields are the same
    is_folder: bool
    test_id: str | None
    own_ids: Set[str | None]  # under which the cassette holds the test's recordings
    id_to_store: Callable[[], str | None]  # the test's, as far as it is no secret
    run: Run
    may_use_file: Callable[[str], bool]  # from the id of another test

    def is_own(self, recording: Recording) -> bool:
        """A file's recordings belong to the block, unless another test that still exists made them.

        In a folder, only those of its own test do. Outside a test there is no id to go by, so there the block takes
        only unfinished recordings without one for its own.
        """
        owner = recording.test_id
        if self.is_folder:
            return owner in self.own_ids and (owner is not None or recording.unfinished)
        return owner is None or owner in self.own_ids or not self.may_use_file(owner)

    def may_write(self, loaded: Snapshot) -> bool:
        return self.mode not in ("none", "verify", "off") and not loaded.is_foreign

    def resumes(self, loaded: Snapshot) -> bool:
        return any(map(self.is_own, groups.unfinished(loaded.recordings)))

    def may_record(self, loaded: Snapshot) -> bool:
        if not self.may_write(loaded):
            return False
        if self.mode != "once" or not loaded.exists or self.resumes(loaded):
            return True
        if not self.is_folder or self.test_id is None or loaded.oldest_write < self.run.started:
            return False
        # A folder is recorded once too: by all the tests of the run that creates it.
        owners = groups.by_test(loaded.recordings).keys()
        return self.own_ids.isdisjoint(owners) and owners <= self.run.known

    def only_adds(self, loaded: Snapshot) -> bool:
        """Whether, until the block ends, the plan is what was loaded and then the new recordings."""
        return self.mode != "all" or not loaded.recordings

    def plan(self, loaded: Sequence[Recording], outcome: Outcome) -> list[Recording]:
        """What the cassette is to hold."""
        is_sure = outcome.is_sure

        def drops(recording: Recording) -> bool:
            return is_sure and outcome.may_drop(recording) and recording.replayable and self.is_own(recording)

        # A stream that its caller cancelled is stored as far as it came, as the caller will cancel it in a replay too.
        # In a block that failed, the failure may have cancelled it, and a later run would need all of it.
        new = [each for each in outcome.new if outcome.is_clean or _ended_by(each.recording) != "cancelled"]
        if self.mode == "all":
            return self._all_anew(loaded, new, drops, outcome)
        if outcome.is_complete and (self.mode == "once" or new):
            loaded = self._finished(loaded)
        goes = self._unused(loaded, outcome.used, drops) if outcome.drops_unused and is_sure else []
        copies = self._copies(loaded, outcome.used, new)
        if not any(goes):
            return groups.joined(loaded, [*copies, *in_file_order(new)])
        if self.mode != "changed":
            return [*(each for each, gone in zip(loaded, goes, strict=True) if not gone), *in_file_order(new)]
        # New recordings take the places, and where they can the ids, of those that go: most likely their old versions.
        successors = iter(self._in_place_of(list(compress(loaded, goes)), new, drops))
        planned = [next(successors, None) if gone else each for each, gone in zip(loaded, goes, strict=True)]
        return [*filter(None, planned), *copies, *successors]

    def _copies(self, loaded: Sequence[Recording], used: Set[int], new: Sequence[NewRecording]) -> list[Recording]:
        """For this test, of recordings that it played but another test owns.

        In a file, that test may drop them. In a folder, they would no longer play once this test has recorded the same
        request, since its own come first.
        """
        if not self.test_id or not (new if self.is_folder else self.mode == "changed"):
            return []
        borrowed = [loaded[at] for at in sorted(used) if at < len(loaded) and not self.is_own(loaded[at])]
        if not self.is_folder:
            return [_for_its_test(changed(each, test_id=self.id_to_store())) for each in borrowed]
        asked_again = {self.matcher.key(each.recording.request) for each in new} if borrowed else set()
        return [
            changed(each, test_id=self.id_to_store())
            for each in borrowed
            if self.matcher.key(each.request) in asked_again
        ]

    def _unused(self, loaded: Sequence[Recording], used: Set[int], drops: Callable[[Recording], bool]) -> list[bool]:
        goes = [False] * len(loaded)
        own = (at for test_id in self.own_ids for at in groups.by_test(loaded).get(test_id, ()))
        for at in own if self.is_folder else range(len(loaded)):
            goes[at] = at not in used and drops(loaded[at])
        return goes

    def _all_anew(
        self,
        loaded: Sequence[Recording],
        new: Sequence[NewRecording],
        drops: Callable[[Recording], bool],
        outcome: Outcome,
    ) -> list[Recording]:
        # If two tests of this run make the same request, each keeps its own recording of it. Replacing the other's
        # would make that test miss, as its next request quotes the answer that it got.
        other_tests = self.run.selected - self.own_ids if self.is_folder else set()
        is_others = [each.test_id in other_tests if self.is_folder else not self.is_own(each) for each in loaded]
        stays = [other or id(each) in outcome.of_this_run for each, other in zip(loaded, is_others, strict=True)]
        old = [each for each, staying in zip(loaded, stays, strict=True) if not staying]
        old = list(self._finished(old)) if outcome.is_complete else old
        ours = self._in_place_of(old, new, drops)
        ours += self._surplus(old, ours, drops)
        if any(is_others) and not self.is_folder:
            their_keys = {self.matcher.key(each.request) for each in compress(loaded, is_others)}
            ours = [_for_its_test(each) if self.matcher.key(each.request) in their_keys else each for each in ours]
        first = [*stays, False].index(False)  # ours stay where the first of them stood
        return [*loaded[:first], *ours, *compress(loaded[first:], stays[first:])]

    def _surplus(
        self, old: Sequence[Recording], planned: Sequence[Recording], drops: Callable[[Recording], bool]
    ) -> list[Recording]:
        """A request that was made again, but less often than before, keeps its further answers unless they may go."""
        kept = [each for each in old if self.is_own(each) and each.replayable and not drops(each)]
        if not kept:
            return []
        places = Counter(self.matcher.key(each.request) for each in planned)
        surplus = []
        for recording in kept:
            places[key := self.matcher.key(recording.request)] -= 1
            if places[key] < 0:
                surplus.append(recording)
        return surplus

    def _in_place_of(
        self, old: Sequence[Recording], new: Sequence[NewRecording], drops: Callable[[Recording], bool]
    ) -> list[Recording]:
        return rerecorded(old, new, self.matcher, replaces=drops, normalize=self.normalizes)

    def _finished(self, recordings: Sequence[Recording]) -> Sequence[Recording]:
        if not any(map(self.is_own, groups.unfinished(recordings))):
            return recordings
        return [changed(old, unfinished=False) if old.unfinished and self.is_own(old) else old for old in recordings]


def in_file_order(new: Sequence[NewRecording]) -> list[Recording]:
    return [each.recording for each in sorted(new, key=lambda each: each.rank)]


def _for_its_test(recording: Recording) -> Recording:
    extra = recording.extra or {}
    return recording if FOR_ITS_TEST in extra else changed(recording, extra=extra | {FOR_ITS_TEST: True})


def _ended_by(recording: Recording) -> str | None:
    return recording.response.error.kind if recording.response.error else None
