"""Live calls whose failure was left out, as one that the next run may not meet.

If the cassette comes to hold an answer to the same request, such a call would take that in a replay, and succeed. So
then its failure is stored after all. The attempts that an SDK made before one that succeeded do not count.
"""

from msgspec import Struct

from ..matching.request_key import Key
from ..messages.request_headers import earlier_attempts
from .exchange import Exchange


class _Failure(Struct, frozen=True):
    exchange: Exchange
    keys: set[Key]  # of its request's forms


class FailedCalls:
    """Not thread-safe."""

    def __init__(self) -> None:
        self._left_out: list[_Failure] = []

    def __bool__(self) -> bool:
        return bool(self._left_out)

    def add(self, exchange: Exchange, keys: set[Key]) -> None:
        self._left_out.append(_Failure(exchange, keys))

    def forget(self) -> None:
        self._left_out.clear()

    def forgive_attempts_before(self, success: Exchange) -> None:
        sent = success.sent
        alike = [each for each in self._left_out if _is_attempt_of(each.exchange, success)]
        for attempt in alike[::-1][: earlier_attempts(sent.headers)]:
            self._left_out.remove(attempt)

    def take_shadowed(self, answered: dict[Key, int], *, in_any_order: bool) -> list[Exchange]:
        """`answered` has, for each key, the number of the last exchange that has got an answer."""

        def is_shadowed(failure: _Failure) -> bool:
            last = max((answered[key] for key in failure.keys & answered.keys()), default=None)
            return last is not None and (in_any_order or last > failure.exchange.number)

        shadowed = [each for each in self._left_out if is_shadowed(each)]
        self._left_out = [each for each in self._left_out if each not in shadowed]
        return [each.exchange for each in shadowed]


def _is_attempt_of(failure: Exchange, success: Exchange) -> bool:
    return (failure.sent.url, failure.request.json) == (success.sent.url, success.request.json)
