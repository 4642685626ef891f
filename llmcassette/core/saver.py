"""Carries out the save plan: when a block ends, and after each call of one that may never end."""

from collections.abc import Callable, Set

from msgspec.structs import replace

from ..errors import CassetteError
from ..messages import groups
from ..messages.recording import Recording, changed
from .new_recordings import NewRecordings
from .save_plan import Outcome, SavePolicy
from .store import Appender, Snapshot, Store


class Saver:
    """Not thread-safe."""

    def __init__(self, store: Store, loaded: Snapshot, policy: SavePolicy, new: NewRecordings, used: Set[int]) -> None:
        """`used` holds the positions of the loaded recordings that the block has needed so far."""
        self._store, self._loaded, self._policy, self._new, self._used = store, loaded, policy, new, used
        self.on_disk = loaded.recordings  # what we last knew the cassette to hold
        self.may_drop: Callable[[Recording], bool] = lambda _: True  # until the block ends, and `Proof` decides
        self.of_this_run: Set[int] = set()  # as in `Outcome`
        self._appender: Appender | None = None  # between the saves of a running block

    def plan(self, *, complete: bool, drops_unused: bool = False) -> list[Recording]:
        return self._policy.plan(self._loaded.recordings, self._outcome(complete=complete, drops_unused=drops_unused))

    def _outcome(self, *, complete: bool, drops_unused: bool = False) -> Outcome:
        return Outcome(
            used=self._used,
            new=self._new.finished(unfinished=self._policy.mode == "once" and not complete),
            is_complete=complete,
            lacks_an_answer=self._new.lacks_an_answer,
            drops_unused=drops_unused,
            may_drop=self.may_drop,
            of_this_run=self.of_this_run,
        )

    @property
    def drops(self) -> bool:
        """Whether the block is to drop what is not needed."""
        return self._policy.may_write(self._loaded) and (self._policy.drops_unused or self._policy.mode == "all")

    def has_failed_call(self) -> bool:
        return not self._outcome(complete=True).is_sure

    def has_removed(self) -> bool:
        """Whether a loaded recording is gone from a cassette that is still there."""
        return not {*map(id, self._loaded.recordings)} <= {*map(id, self.on_disk)} and self._store.read().exists

    def identity(self, recording: Recording) -> int:
        """The same for a recording that a later block has read from the disk."""
        return self._store.identity(recording)

    def needed(self) -> list[Recording]:
        """Those on disk that the block has played or recorded."""
        loaded = self._loaded.recordings
        if self._policy.mode == "all":
            outdated = {*map(id, self.not_asked_again())}
            return [each for each in self.on_disk if id(each) not in outdated and self._policy.is_own(each)]
        played = [loaded[at] for at in self._used if at < len(loaded)]
        if self.on_disk is loaded:
            return played
        old = {*map(id, loaded)}
        return played + [each for each in self.on_disk if id(each) not in old]

    def not_asked_again(self) -> list[Recording]:
        """What mode `all` has left on disk only for want of proof."""
        loaded, key = self._loaded.recordings, self._policy.matcher.key
        old = {*map(id, loaded)}
        left = [each for each in self.on_disk if id(each) in old and self._policy.is_own(each)]
        if not left:
            return []
        with_proof = self._policy.plan(loaded, replace(self._outcome(complete=True), may_drop=lambda _: True))
        asked = {key(each.request) for each in with_proof}
        return [each for each in left if key(each.request) not in asked]

    def would_alter_loaded(self) -> bool:
        """Whether a block that has recorded nothing would, by ending well, drop or change a recording."""
        policy, loaded = self._policy, self._loaded
        if not policy.may_write(loaded) or not (policy.drops_unused or policy.resumes(loaded)):
            return False
        return self.plan(complete=True, drops_unused=policy.drops_unused) != loaded.recordings

    def save(self, succeeded: bool | None) -> None:
        """`succeeded` is None while the block is still running."""
        policy = self._policy
        if not policy.may_write(self._loaded) or (succeeded is None and self._append()):
            return
        if self._appender:
            self._appender.close()
            self._appender = None
        if policy.mode == "all" and succeeded is False:
            return
        has_news = self._new.count > 0 or policy.mode == "all"
        if not (has_news or policy.drops_unused or policy.resumes(self._loaded)):
            return
        wanted = self.plan(complete=bool(succeeded), drops_unused=policy.drops_unused)
        try:
            self._store.save(self.on_disk, wanted)
        except CassetteError:
            if has_news:
                raise
            return  # there was only something to drop, for which a read-only checkout must not fail the test
        self.on_disk = wanted
        self._new.note_saved()
        if succeeded is None and policy.only_adds(self._loaded):
            self._appender = self._store.appender()

    def _append(self) -> bool:
        """Saves the latest call at the cost of one call, if it can. The last save sorts calls that overlapped."""
        if self._appender is None or not isinstance(self.on_disk, list):
            return False
        recording = self._new.only_addition(unfinished=self._policy.mode == "once")
        if recording is None or not self._appender.append(recording):
            return False
        self.on_disk.append(recording)
        self._new.note_saved()
        return True

    def mark_finished(self) -> None:
        """For a block that an exception has ended, in a test that passed, skipped or failed as expected."""

        def is_ours(recording: Recording) -> bool:
            return recording.unfinished and recording.test_id in (*self._policy.own_ids, self._policy.id_to_store())

        if self._policy.mode == "once" and any(map(is_ours, groups.unfinished(self.on_disk))):
            before = self._store.read().recordings
            self._store.save(before, [changed(each, unfinished=False) if is_ours(each) else each for each in before])
