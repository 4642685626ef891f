"""`max_calls` and `--llm-max-calls`."""

import threading
from collections.abc import Callable

from ..core.exchange import Answer, Exchange, Live, Unwatched
from ..core.interfaces import Following, Layer
from ..core.problems import Problems
from ..messages.call_kinds import kind_of
from ..messages.recording import Request
from ..providers.base import CallKind
from ..real_files import real_files


class Budget(Layer):
    def __init__(self, most: int | None, spend_of_run: Callable[[], str | None] | None, problems: Problems) -> None:
        """`spend_of_run` takes a call from the whole run's budget, or says why it cannot."""
        self._most, self._spend_of_run, self._problems = most, spend_of_run, problems
        self._spent = 0
        self._lock = threading.Lock()

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        answer = following(exchange)
        is_live = isinstance(answer, Live) or (isinstance(answer, Unwatched) and not answer.is_ignored)
        if is_live and _may_cost_money(exchange.request):
            self._spend()
        return answer

    def _spend(self) -> None:
        with self._lock:
            self._spent += 1
            if self._most is not None and self._spent > self._most:
                self._problems.fail(f"this live call would pass the budget of max_calls={self._most}.")
        with real_files():
            refusal = self._spend_of_run and self._spend_of_run()
        if refusal:
            self._problems.fail(refusal)


def _may_cost_money(request: Request) -> bool:
    """So may a call to a service that is not known. A tool costs only by the calls that it makes, which count."""
    return request.address.protocol != "tool" and kind_of(request) is not CallKind.HOUSEKEEPING
