"""Carries out the save plan: when a block ends, and after each call of one that may never end."""

from collections.abc import Callable, Set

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
        self.may_drop: Callable[[Recording], bool] = lambda _: True  # false for those that the block may have needed
        self._appender: Appender | None = None  # between the saves of a running block

    def plan(self, *, complete: bool, drops_unused: bool = False) -> list[Recording]:
        outcome = Outcome(
            used=self._used,
            new=self._new.finished(unfinished=self._policy.mode == "once" and not complete),
            is_complete=complete,
            lacks_an_answer=self._new.lacks_an_answer,
            drops_unused=drops_unused,
            may_drop=self.may_drop,
        )
        return self._policy.plan(self._loaded.recordings, outcome)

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
            return recording.unfinished and recording.test_id == self._policy.test_id

        if self._policy.mode == "once" and any(map(is_ours, groups.unfinished(self.on_disk))):
            before = self._store.read().recordings
            self._store.save(before, [changed(each, unfinished=False) if is_ours(each) else each for each in before])
