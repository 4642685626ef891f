"""The copy of a live stream of events, which is handed over if its first event shows that it is not plain HTTP."""

from collections.abc import Callable, Iterator

from ...core.exchange import Head, Waits
from ...core.session import Answering
from ...messages.recording import Break
from ..mcp.events import EventReader
from ..mcp.http_calls import FirstEvent, Tap
from .stream_capture import Capture


class TappedCapture(Capture):
    def __init__(self, session: Answering, number: int, head: Head, waits: Waits, watcher: FirstEvent) -> None:
        super().__init__(session, number, head, waits)
        self._watcher: FirstEvent | None = watcher
        self._reader = EventReader()
        self._tap: Tap | None = None
        self.on_handed_over: Callable[[], object] = lambda: None

    def add(self, piece: bytes | None) -> None:
        if piece and self._tap:
            self._tap.feed(piece)
        elif piece and self._watcher and (events := self._reader.feed(piece)):
            self._tap, self._watcher = self._watcher(self.head, events[0], self._reader), None
            if self._tap:
                self.session.finish(self._number, self._tap.stored)
                self.on_stored()  # so the end of a block leaves it open
                self.on_handed_over()
        super().add(piece)

    def _end(self, error: BaseException | None = None, how: Break | None = None) -> None:
        has_ended = self.ended
        super()._end(error, how)
        if self._tap and not has_ended:
            self._tap.end(how is None)

    def rest(self) -> Iterator[int]:
        if self._tap:
            self.cut()
        return super().rest()

    def seconds_allowed(self) -> float:
        return 0 if self._tap else super().seconds_allowed()
