"""What the core needs of the place where a cassette is kept."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from ..messages.recording import Recording


class Snapshot(Struct, frozen=True):
    """A cassette as it was read."""

    recordings: Sequence[Recording] = ()
    exists: bool = False
    is_foreign: bool = False  # another recorder's file, which is never written to
    oldest_write: float = 0.0  # among a folder's files
    conflicted: tuple[str, ...] = ()  # the files of a folder that a merge conflict has made unreadable
    unchecked: "Unchecked | None" = None  # set if it is remembered from an earlier block, and may lack edits


class Unchecked(Protocol):
    """The files of a snapshot, where there are too many for each block to look at them all."""

    def is_edited(self, position: int) -> bool:
        """Looks only at the file of this recording."""

    def checked(self) -> Snapshot:
        """Looks at all of them. What others have saved since the block began is left out."""


class Appender(Protocol):
    def append(self, recording: Recording) -> bool:
        """Adds one recording at the cost of one. Where it returns false, it has added nothing."""

    def close(self) -> None: ...


class Store(Protocol):
    @property
    def is_folder(self) -> bool: ...

    def read(self) -> Snapshot: ...

    def save(self, before: Sequence[Recording], after: Sequence[Recording]) -> None:
        """Turns `before` into `after`, and keeps what other processes have added meanwhile."""

    def appender(self) -> Appender: ...

    def with_text(self, recording: Recording) -> Recording:
        """With the text that it is written as, so that further saves need not work that out again."""

    def identity(self, recording: Recording) -> int:
        """The same for a recording that this process reads from the disk again, however the file then spells it."""
