"""Leaves out the failures that speak of the key or of the moment, unless `record_errors` asks for them."""

from ..core.exchange import Exchange
from ..core.interfaces import NotStored, Transform
from ..core.problems import Problems
from ..messages.failures import is_transient, passing_failure
from ..messages.recording import Recording


class TransientFailures(Transform):
    def __init__(self, problems: Problems) -> None:
        self._problems = problems

    def stored(self, recording: Recording, exchange: Exchange) -> Recording:
        failure = _described(recording)
        if failure is None or exchange.must_be_stored:
            return recording
        error = recording.response.error
        is_callers_doing = recording.response.is_unanswered and error and error.kind == "cancelled"
        if exchange.is_recorded and not is_callers_doing:
            self._problems.warn(f"{failure} was not stored; pass record_errors=True to store it")
        raise NotStored(failure)


def _described(recording: Recording) -> str | None:
    request, response = recording.request, recording.response
    if response.error and response.is_unanswered:
        return f"the {response.error.type} of a call to {request.endpoint}"
    reply = f"a {response.status} reply to {request.endpoint}"
    if is_transient(response.status):
        return reply
    words = passing_failure(request, response)
    return f'{reply} that says "{words}"' if words else None
