"""What the core needs of the place where a cassette is kept."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ..messages.recording import Recording


class Snapshot(NamedTuple):
    """A cassette as it was read."""

    recordings: Sequence[Recording] = ()
    exists: bool = False
    is_foreign: bool = False  # another recorder's file, which is never written to
    oldest_write: float = 0.0  # among a folder's files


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
