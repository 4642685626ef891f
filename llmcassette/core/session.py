"""One open cassette. It leads each request through its layers to its source, and knows nothing of any one of them."""

import os
import threading
from collections.abc import Sequence
from functools import partial
from typing import NoReturn, Protocol

from ..errors import CassetteError
from ..messages.recording import Payload
from ..real_files import real_files
from .exchange import Answer, Exchange, Live, Received, Replay, Sent, Turn
from .interfaces import Following, Layer, Source
from .problems import Problems


class Answering(Protocol):
    """All that a transport sees of a session, which may be in another process. `Session` explains the methods."""

    def answer(self, sent: Sent) -> Answer: ...
    def finish(self, number: int, received: Received | None) -> None: ...
    def after_hidden(self, number: int) -> Replay: ...
    def converse(self, number: int, frame: Payload | None) -> Turn | Live: ...
    def put_back(self, positions: Sequence[int]) -> None: ...
    def fail(self, message: str) -> NoReturn: ...
    def note_failure(self, error: CassetteError) -> None: ...
    def warn(self, message: str) -> None: ...


class Session:
    def __init__(self, layers: Sequence[Layer], source: Source, problems: Problems) -> None:
        """The first layer sees a request first, and its answer last."""
        self.source, self.problems, self._layers = source, problems, layers
        self._chain: Following = source.answer
        for layer in reversed(layers):
            self._chain = partial(layer.answer, following=self._chain)
        self.live_calls = 0  # whether or not they were stored
        self.succeeded: bool | None = None  # None while it is open
        self.saves_each_call = False  # for a block that may never be closed
        self._under_way: dict[int, Exchange] = {}  # those that a transport will come back to, by their number
        self._counting = threading.Lock()
        self._process = os.getpid()

    def answer(self, sent: Sent) -> Answer:
        """Decides a request's fate, or raises a miss."""
        __tracebackhide__ = True
        return self._decide(Exchange(sent))

    def _decide(self, exchange: Exchange) -> Answer:
        __tracebackhide__ = True
        answer = self._chain(exchange)
        exchange.replay = answer if isinstance(answer, Replay) else None
        if exchange.replay is None:
            with self._counting:
                self.live_calls += 1
        if isinstance(answer, Live):
            self.source.begin_live(exchange)
        if isinstance(answer, Live) or exchange.conversation:
            self._under_way[exchange.number] = exchange
        return answer

    def finish(self, number: int, received: Received | None) -> None:
        """Ends a live call or a conversation. `received` is None if there is nothing worth storing.

        It runs within a client's read, so it raises nothing: an SDK would retry, and pay again.
        """
        exchange = self._under_way.get(number)
        if exchange is None:
            return
        if exchange.after_hidden_call is None:
            del self._under_way[number]
        if exchange.conversation:
            return exchange.conversation.end()
        exchange.received = received
        try:
            self.source.end_live(exchange)
        except Exception as error:
            self.problems.failures.append(error)
        if exchange.is_recorded and received and (self.saves_each_call or self.succeeded is not None):
            self.save_or_warn(self.succeeded)

    def after_hidden(self, number: int) -> Replay:
        """What the client gets, once a hidden live call has finished."""
        __tracebackhide__ = True
        exchange = self._under_way.pop(number)
        assert exchange.after_hidden_call
        exchange.replay = exchange.after_hidden_call()
        return exchange.replay

    def converse(self, number: int, frame: Payload | None) -> Turn | Live:
        """Takes a frame of a replayed conversation, or None if its client has waited in vain for one."""
        exchange = self._under_way[number]
        assert exchange.conversation
        if turn := exchange.conversation.hear(frame):
            return turn
        del self._under_way[number]
        exchange.conversation, exchange.has_left_recording = None, True
        answer = self._decide(exchange)
        assert isinstance(answer, Live)
        return answer

    def put_back(self, positions: Sequence[int]) -> None:
        """For a replay that the client's timeout has ended, so that its retry meets the same delay."""
        self.source.put_back(positions)

    def fail(self, message: str) -> NoReturn:
        """Raises a miss, which fails the block even if it is swallowed."""
        __tracebackhide__ = True
        self.problems.fail(message)

    def note_failure(self, error: CassetteError) -> None:
        """For an error that a transport is about to raise. It fails the block even if it is swallowed."""
        error.args = (self.problems.without_secrets(str(error)),)
        self.problems.failures.append(error)

    def warn(self, message: str) -> None:
        self.problems.warn(message)

    def close(self, *, succeeded: bool) -> None:
        for exchange in list(self._under_way.values()):
            if exchange.conversation:  # its client has gone without a word, as a killed process does
                exchange.conversation.end()
        for check_end in (self.source.check_end, *(layer.check_end for layer in self._layers)):
            if succeeded and not self.problems.failures:
                check_end()
        self.succeeded = succeeded and not self.problems.failures
        self._save(self.succeeded)

    @property
    def is_inherited(self) -> bool:
        """By a forked child, which leaves the saving to its parent."""
        return os.getpid() != self._process

    def _save(self, succeeded: bool | None) -> None:
        if not self.is_inherited:
            with real_files():
                self.source.save(succeeded)

    def save_or_warn(self, succeeded: bool | None) -> None:
        try:
            self._save(succeeded)
        except CassetteError as error:
            self.warn(str(error))
