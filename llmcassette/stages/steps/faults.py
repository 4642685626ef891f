"""The option `faults`."""

import threading
from collections.abc import Iterable, Mapping

from ...core.exchange import Answer, Exchange, Replay, Unwatched
from ...core.interfaces import Following, Layer
from ...core.problems import Problems
from ...display.word_diff import counted
from ...errors import CassetteError
from ...messages.call_kinds import kind_of
from ..call_log import as_sent
from .replies import StepReplies, cut
from .responses import RESET, Checked, checked_step


def checked_faults(given: object) -> tuple[tuple[int, Checked], ...]:
    pairs = tuple(given.items()) if isinstance(given, Mapping) else given

    def is_fault(pair: object) -> bool:
        return isinstance(pair, tuple | list) and len(pair) == 2 and type(pair[0]) is int and pair[0] > 0

    if not isinstance(pairs, tuple) or not all(map(is_fault, pairs)):
        raise CassetteError(f"the option faults must be a dict from calls' numbers, from 1, to steps, not {given!r}")
    return tuple((number, checked_step(step)) for number, step in pairs)


class Faults(Layer):
    def __init__(self, faults: Iterable[tuple[int, Checked]], problems: Problems) -> None:
        self._waiting, self._problems, self._replies = dict(faults), problems, StepReplies(problems)
        self._calls = 0
        self._lock = threading.Lock()

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        request = as_sent(exchange)
        if exchange.has_left_recording or not kind_of(request).asks_model:
            return following(exchange)
        with self._lock:
            number = self._calls = self._calls + 1
        if number not in self._waiting:
            return following(exchange)
        step = self._replies.resolved(self._waiting.pop(number), request)
        if after := self._replies.events_before_break(step, request):
            return _cut_short(exchange, following, after)
        return self._replies.replay(step, request, exchange, seed=-number)

    def check_end(self) -> None:
        if self._waiting:
            numbers, calls = ", ".join(map(str, sorted(self._waiting))), counted(self._calls, "model call")
            self._problems.fail_at_end(f"the fault for call {numbers} was never reached: the block made {calls}")


def _cut_short(exchange: Exchange, following: Following, after: int) -> Answer:
    """A live answer is read to its end first, and recorded whole. Either way, it stays for the retry."""
    exchange.keeps_answer = True
    whole = following(exchange)
    if isinstance(whole, Replay):
        return cut(whole, after)
    if isinstance(whole, Unwatched) and not whole.is_vetted:
        return whole  # it may not be sent unchecked, which a live call is

    def cut_live() -> Replay:
        response = exchange.received.parsed(exchange.request) if exchange.received else RESET
        return cut(Replay(exchange.number, response, has_next=True), after)

    exchange.after_hidden_call = cut_live
    return exchange.live()
