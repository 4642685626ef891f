"""What is known of a WebSocket's client, beside the frames that it sends."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...errors import CassetteMiss


class ClientState:
    """Of a client in another process, which for all we know is always waiting for a frame."""

    def __init__(self, missed: Callable[[CassetteMiss], str]) -> None:
        self.missed = missed  # gives what the client is to be told in a frame

    def has_waited(self, seconds: float, since: float) -> bool:
        return time.monotonic() - since > seconds


class OwnClientState(ClientState):
    """Of a client in this process, whose patch says when it waits, and raises its miss."""

    def __init__(self) -> None:
        super().__init__(self._note)
        self.miss: CassetteMiss | None = None
        self._is_waiting = False
        self._waits_since: float | None = None

    def _note(self, miss: CassetteMiss) -> str:
        self.miss = miss
        return ""

    def has_waited(self, seconds: float, since: float) -> bool:
        start = self._waits_since
        return self._is_waiting and start is not None and super().has_waited(seconds, max(since, start))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """A wait that times out goes on with the next, or a client that polls would do so for ever."""
        self._waits_since, self._is_waiting = self._waits_since or time.monotonic(), True
        try:
            yield
            self._waits_since = None
        finally:
            self._is_waiting = False
