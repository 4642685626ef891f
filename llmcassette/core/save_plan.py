"""What each record mode does to a cassette, as pure functions of what was loaded and what the block did."""

from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from ..matching.request_key import DEFAULT_ASPECTS, Matcher
from ..messages import groups
from ..messages.recording import Recording, Request, changed
from ..options import Options
from ..storage.snapshot import Snapshot
from .modes import Mode
from .playlist import FOR_ITS_TEST
from .rerecording import NewRecording, rerecorded
from .test_context import Run


class Outcome(NamedTuple):
    played: Set[int]  # positions among the loaded recordings
    new: Sequence[NewRecording]
    failed: Sequence[Request]  # sent, but without an answer to store
    complete: bool  # the block has ended well
    drops_unused: bool
    may_drop: Callable[[Recording], bool]  # whether we can be sure that the block did not need it


class SavePolicy(NamedTuple):
    mode: Mode
    options: Options
    is_folder: bool
    test_id: str | None
    run: Run
    may_use_file: Callable[[str], bool]  # from the id of another test

    def is_own(self, recording: Recording) -> bool:
        """A file's recordings belong to the block, unless another test that still exists made them.

        In a folder, only those of its own test do. Outside a test there is no id to go by, so there the block takes
        only unfinished recordings without one for its own.
        """
        if not self.is_folder:
            return (owner := recording.test_id) is None or owner == self.test_id or not self.may_use_file(owner)
        return recording.test_id == self.test_id and (self.test_id is not None or recording.unfinished)

    def may_write(self, loaded: Snapshot) -> bool:
        return self.mode not in ("none", "verify", "off") and not loaded.is_vcrpy

    def resumes(self, loaded: Snapshot) -> bool:
        return any(map(self.is_own, groups.unfinished(loaded.recordings)))

    def may_record(self, loaded: Snapshot) -> bool:
        if not self.may_write(loaded) or self.mode != "once" or not loaded.exists or self.resumes(loaded):
            return self.may_write(loaded)
        if not self.is_folder or self.test_id is None or loaded.oldest_write < self.run.started:
            return False
        # A folder is recorded once too: by all the tests of the run that creates it.
        owners = groups.by_test(loaded.recordings).keys()
        return self.test_id not in owners and owners <= self.run.known

    def plan(self, loaded: Sequence[Recording], outcome: Outcome) -> list[Recording]:
        """What the cassette is to hold."""

        is_clean = outcome.complete and not outcome.failed
        broken = {each.recording.response.error.kind for each in outcome.new if each.recording.response.error}

        def drops(recording: Recording) -> bool:
            """After a failed call, the program may have skipped others that it will make again."""
            is_sure = is_clean and not broken & {"disconnect", "timeout"} and outcome.may_drop(recording)
            return is_sure and recording.replayable and self.is_own(recording)

        # A stream that its caller cancelled is stored as far as it came, as the caller will cancel it in a replay too.
        # In a block that failed, the failure may have cancelled it, and a later run would need all of it.
        if "cancelled" in broken and not is_clean:
            outcome = outcome._replace(new=[each for each in outcome.new if not _is_cancelled(each.recording)])
        if self.mode == "all":
            return self._rerecorded(loaded, outcome, drops)
        if outcome.complete and (self.mode == "once" or outcome.new):
            loaded = self._finished(loaded)
        new = in_file_order(outcome.new)
        goes = self._unused(loaded, outcome, drops) if outcome.drops_unused and is_clean else []
        copies = self._copies(loaded, outcome.played) if self.mode == "changed" else []
        if not any(goes):
            return groups.joined(loaded, [*copies, *new])
        if self.mode != "changed":
            return [*(each for each, gone in zip(loaded, goes, strict=True) if not gone), *new]
        # New recordings take the places, and where they can the ids, of those that go: most likely their old versions.
        old, options = list(compress(loaded, goes)), self.options
        new = rerecorded(
            old, outcome.new, self._strict_matcher(), replaces=drops, failed=(), normalize=options.normalize
        )
        rest = iter(new)
        planned = [next(rest, None) if gone else each for each, gone in zip(loaded, goes, strict=True)]
        return [*filter(None, planned), *copies, *rest]

    def _copies(self, loaded: Sequence[Recording], played: Set[int]) -> list[Recording]:
        """For this test, of the recordings that it played but another test owns, since that test may drop them."""
        positions = [] if self.is_folder or not self.test_id else sorted(played)
        borrowed = (loaded[at] for at in positions if not self.is_own(loaded[at]))
        return [_for_its_test(changed(each, test_id=self.test_id)) for each in borrowed]

    def _unused(self, loaded: Sequence[Recording], outcome: Outcome, drops: Callable[[Recording], bool]) -> list[bool]:
        goes = [False] * len(loaded)
        for at in groups.by_test(loaded).get(self.test_id, ()) if self.is_folder else range(len(loaded)):
            goes[at] = at not in outcome.played and drops(loaded[at])
        return goes

    def only_adds(self, loaded: Snapshot) -> bool:
        """Whether, until the block ends, the plan is what was loaded and then the new recordings."""
        return self.mode != "all" or not loaded.recordings

    def _rerecorded(
        self, loaded: Sequence[Recording], outcome: Outcome, drops: Callable[[Recording], bool]
    ) -> list[Recording]:
        # If two tests of this run make the same request, each keeps its own recording of it. Replacing the other's
        # would make that test miss, as its next request quotes the answer that it got.
        others = self.run.selected - {self.test_id} if self.is_folder else set()
        is_others = [each.test_id in others if self.is_folder else not self.is_own(each) for each in loaded]
        own: Sequence[Recording] = [each for each, other in zip(loaded, is_others, strict=True) if not other]
        own, matcher = self._finished(own) if outcome.complete else own, self._strict_matcher()
        failed = {*map(matcher.key, outcome.failed)}
        own = rerecorded(own, outcome.new, matcher, replaces=drops, failed=failed, normalize=self.options.normalize)
        # They stay where the first of them stood.
        kept, first = list(compress(loaded, is_others)), [*is_others, False].index(False)
        if kept and not self.is_folder:
            theirs = {matcher.key(each.request) for each in kept}
            own = [_for_its_test(each) if matcher.key(each.request) in theirs else each for each in own]
        return [*kept[:first], *own, *kept[first:]]

    def _finished(self, recordings: Sequence[Recording]) -> Sequence[Recording]:
        if not any(map(self.is_own, groups.unfinished(recordings))):
            return recordings
        return [changed(old, unfinished=False) if old.unfinished and self.is_own(old) else old for old in recordings]

    def _strict_matcher(self) -> Matcher:
        """Decides whether an old recording may stay in place of a new one with the same answer.

        It compares the body even if `match_on` does not, or the file would keep an outdated prompt. With a request
        filter it compares ignored fields too, or the file would keep a value that the filter is there to remove.
        """
        aspects = dict.fromkeys((*DEFAULT_ASPECTS, *self.options.matcher.aspects))
        matcher = Matcher() if self.options.filters_requests else self.options.matcher
        # Bound values count too: an old recording that stays must agree in them with the new ones beside it.
        patterns = tuple(each for each in matcher.ignored_patterns if each not in self.options.bound_patterns)
        return replace(matcher, aspects=tuple(aspects), ignored_patterns=patterns)


def in_file_order(new: Sequence[NewRecording]) -> list[Recording]:
    return [each.recording for each in sorted(new, key=lambda each: each.rank)]


def _for_its_test(recording: Recording) -> Recording:
    extra = recording.extra or {}
    return recording if FOR_ITS_TEST in extra else changed(recording, extra=extra | {FOR_ITS_TEST: True})


def _is_cancelled(recording: Recording) -> bool:
    return recording.response.error is not None and recording.response.error.kind == "cancelled"
