"""The copy of a live response's body, and how it ended. No I/O: `stream_readers` feeds it, sync or async."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ... import limits
from ...core.exchange import Head, Read, Received, Waits
from ...core.session import Answering
from ...errors import CassetteError
from ...messages.recording import Break
from ..clock import clock
from .failures import is_cancellation

_GRACE_SECONDS = 1.0  # for the end of a stream that has said `[DONE]`


class Capture:
    def __init__(self, session: Answering, number: int, head: Head, waits: Waits) -> None:
        """`number` is that of the exchange."""
        self.session, self._number, self.head, self._waits = session, number, head, waits
        self._lower_case_headers = {(name.lower(), value) for name, value in head.headers}
        self._pieces: list[bytes] = []
        self._size = 0
        self._read_since = clock()
        self.ended = False
        self.is_interrupted = False  # then a break may be the work of the caller's own clean-up
        self.on_stored: Callable[[], object] = lambda: None
        self._storer: threading.Thread | None = None
        self._is_stored = threading.Event()
        self._break: Break | None = None
        self._error: BaseException | None = None
        self._lock = threading.RLock()

    def for_caller(self) -> Iterator[bytes | int]:
        """Each piece, or the number seen so far when the next must be read first. It ends as the response did."""
        seen = 0
        while seen < len(self._pieces) or not self.ended:
            if seen < len(self._pieces):
                seen += 1
                yield self._pieces[seen - 1]
            else:
                yield seen
        self.store()
        if self._error:
            raise self._error

    def rest(self) -> Iterator[int]:
        """The number of pieces so far, for each read that is due after the caller has left."""
        most = self._size + limits.DRAIN_BYTES
        while not self.ended and self._size <= most:
            yield len(self._pieces)
        self.cut()

    def needs_more(self, seen: int) -> bool:
        """False if another reader has been quicker. Else a read starts now."""
        self._read_since = clock()
        return not self.ended and seen == len(self._pieces)

    def add(self, piece: bytes | None) -> None:
        """None is the body's end."""
        if piece is None:
            self._end()
        elif piece and not self.ended:
            self._pieces.append(bytes(piece))
            self._size += len(piece)
            self._waits.reads.append(Read(self._size, clock() - self._read_since))

    def fail(self, error: Exception) -> None:
        timed_out = any("Timeout" in kind.__name__ for kind in type(error).__mro__)
        self._end(error, Break("timeout" if timed_out else "disconnect", type(error).__name__, str(error)))

    @contextmanager
    def awaited_by_caller(self) -> Iterator[None]:
        """Around a read that the caller waits for, and may give up on."""
        try:
            yield
        except BaseException as interruption:
            # Trio turns Ctrl-C into a cancellation.
            if is_cancellation(interruption) and getattr(interruption, "source", "") != "KeyboardInterrupt":
                self._end(None, None if self._said_done() else Break("cancelled"))
                self.store()
            else:
                self.discard()
            raise

    def _said_done(self) -> bool:
        return b"".join(self._pieces[-16:]).endswith((b" [DONE]\n\n", b" [DONE]\r\n\r\n"))

    def looks_whole(self) -> bool:
        """Whether a client that has had these pieces will wait for no more."""
        return self._said_done() or ("content-length", str(self._size)) in self._lower_case_headers

    def seconds_allowed(self) -> float:
        """For reading the rest, once the caller has left."""
        return min(_GRACE_SECONDS, limits.DRAIN_SECONDS) if self._said_done() else limits.DRAIN_SECONDS

    def _end(self, error: BaseException | None = None, how: Break | None = None) -> None:
        with self._lock:
            if not self.ended:
                self._error, self._break, self.ended = error, how, True

    def cut(self, why: str | None = None) -> None:
        limit = f"{limits.DRAIN_SECONDS:g} s or {limits.DRAIN_BYTES // limits.MIB} MiB"
        why = why or f"it had not ended within the limit of {limit} after the caller left it"
        if self._said_done():
            self._end()
        else:
            self._end(CassetteError(f"the response was cut: {why}"), Break("cut", message=why))

    def discard(self) -> None:
        """For a call that the user has interrupted. Stored, its stump would be replayed from then on."""
        self.cut("it was interrupted")
        self.store(whole_only=True)

    def store(self, *, whole_only: bool = False) -> None:
        """The second time, it only waits for the first to be done. The user's hooks run here, so no lock is held."""
        with self._lock:
            storer, self._storer = self._storer, self._storer or threading.current_thread()
        if storer:
            if storer is not threading.current_thread():
                self._is_stored.wait()
            return
        try:
            is_stump = (whole_only or self.is_interrupted) and self._break
            received = Received(self.head, b"".join(self._pieces), self._break, self._waits)
            self.session.finish(self._number, None if is_stump else received)
        finally:
            self.on_stored()  # not before: a block that ends meanwhile must find this call, and wait for it
            self._is_stored.set()
