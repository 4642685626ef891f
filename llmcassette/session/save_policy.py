"""What each record mode does to the cassette on disk."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..matching.keep_unchanged import rerecorded
from ..matching.request_key import DEFAULT_ASPECTS, Key, Matcher
from ..messages.recording import Recording, changed
from ..scrub.scrubber import Scrubber
from ..storage.location import Location
from ..storage.snapshot import Snapshot
from . import test_context
from .live_calls import LiveCall, Takes
from .modes import Mode
from .options import Options


class Ledger:
    """Each save is worked out anew from what was loaded and all calls so far. Not thread-safe."""

    def __init__(self, location: Location, options: Options, mode: Mode, test_id: str | None) -> None:
        self._location = location
        self._options = options
        self._mode = mode
        self._test_id = test_id
        self.snapshot = Snapshot() if mode == "off" else location.read()
        self.played: set[int] = set()  # positions among the loaded recordings
        self.added = 0
        self.keeps_the_rest = False  # set when we cannot know which recordings were used, as after a fork
        self.spares: Callable[[Recording], bool] = lambda _: False  # from being dropped by mode `all`
        self.saved = self._base = self.snapshot.recordings
        self._takes: Takes | None = None
        self._failed: set[Key] = set()
        self._is_forked = False
        self._is_writable = mode not in ("none", "off") and not self.snapshot.is_vcrpy
        self._resumed = self._is_writable and any(each.unfinished and self._is_own(each) for each in self._base)

    @property
    def takes(self) -> Takes:
        if self._takes is None:
            earlier = {} if self._mode == "all" else self.snapshot.index(self._options.matcher)
            self._takes = Takes(self._options.matcher, earlier, normalize=self._options.normalize)
        return self._takes

    def _is_own(self, recording: Recording) -> bool:
        """In a folder, a recording without a test id is nobody's, unless it is an unfinished one."""
        if not self._location.is_folder:
            return True
        return recording.test_id == self._test_id and (self._test_id is not None or recording.unfinished)

    def may_record(self) -> bool:
        if not self._is_writable or self._mode != "once" or not self.snapshot.exists or self._resumed:
            return self._is_writable
        if (
            not self._location.is_folder
            or self._test_id is None
            or self.snapshot.oldest_write < test_context.current.started
        ):
            return False
        # A folder is recorded once too: by all the tests of the run that creates it.
        owners = {recording.test_id for recording in self._base}
        return self._test_id not in owners and owners <= test_context.current.test_ids

    def add(self, call: LiveCall, recording: Recording | None) -> None:
        """None if a hook has dropped it."""
        self.takes.end(call, recording)
        self.added += recording is not None

    def abandon(self, call: LiveCall) -> None:
        self.takes.end(call, None)
        if self._mode == "all":
            self._failed.add(self._strict_key(call))

    def after_fork(self) -> None:
        """The calls so far are the parent's to save."""
        self._takes, self._base, self._is_forked = None, self.saved, True

    def new(self, *, unfinished: bool = False) -> list[Recording]:
        takes = sorted(self.takes.finished(unfinished=unfinished), key=lambda take: take.rank)
        return [take.recording for take in takes]

    def save(self, succeeded: bool | None) -> None:
        """`succeeded` is None while the block is still running."""
        if not self._is_writable or (self._mode == "all" and succeeded is False):
            return
        if self.added or self._resumed or self._mode == "all" or self._options.drop_unused_requests:
            wanted = self.wanted(complete=bool(succeeded), drop_unused=self._options.drop_unused_requests)
            self._location.save(self.saved, wanted)
            self.saved = wanted

    def wanted(self, *, complete: bool, drop_unused: bool = False) -> list[Recording]:
        drops = complete and not self.keeps_the_rest
        if self._mode == "all":
            return self._rerecorded(complete, drops)
        kept = self._base
        if drops and drop_unused:
            unused = {at for at, each in enumerate(kept) if each.replayable and self._is_own(each)} - self.played
            kept = [each for at, each in enumerate(kept) if at not in unused]
        if complete and (self._mode == "once" or self.added):
            kept = self._finished(kept)
        return [*kept, *self.new(unfinished=self._mode == "once" and not complete and not self._is_forked)]

    def _rerecorded(self, complete: bool, drops: bool) -> list[Recording]:
        # Another test of this run answers for its own recordings: its later requests quote them.
        others = test_context.current.selected - {self._test_id} if self._location.is_folder else set()
        own = [each for each in self._base if each.test_id not in others]
        return [each for each in self._base if each.test_id in others] + rerecorded(
            self._finished(own) if complete else own,
            self.takes.finished(),
            self._strict_matcher(),
            replaces=lambda each: drops and self._is_own(each) and not self.spares(each),
            failed=self._failed | {*map(self._strict_key, self.takes.in_flight())},
            normalize=self._options.normalize,
        )

    def _finished(self, recordings: Sequence[Recording]) -> list[Recording]:
        return [
            changed(each, unfinished=False) if each.unfinished and self._is_own(each) else each for each in recordings
        ]

    def _strict_key(self, call: LiveCall) -> Key:
        return self._strict_matcher().key(Scrubber(call.credentials).request(call.request))

    def _strict_matcher(self) -> Matcher:
        """A loose `match_on` must not keep an old request in place of a changed one, nor `ignore` an unfiltered one."""
        aspects = dict.fromkeys((*DEFAULT_ASPECTS, *self._options.matcher.aspects))
        matcher = Matcher() if self._options.filters_requests else self._options.matcher
        return replace(matcher, aspects=tuple(aspects))
