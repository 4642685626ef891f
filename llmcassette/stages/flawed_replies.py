"""Warns of a reply that is stored, but not as it should be."""

from ..core.exchange import Exchange
from ..core.interfaces import Transform
from ..core.problems import Problems
from ..errors import CassetteError
from ..messages import capture
from ..messages.recording import Recording


class FlawedReplies(Transform):
    def __init__(self, problems: Problems) -> None:
        self._problems = problems

    def stored(self, recording: Recording, exchange: Exchange) -> Recording:
        reply, response = f"the reply to {recording.request.endpoint}", recording.response
        if exchange.is_recorded and response.error and response.error.kind == "cut":
            self._problems.warn(f"{reply} was cut: {response.error.message}")
        if exchange.received and "content-encoding" in response.headers:
            try:
                capture.plain_body(response.headers, exchange.received.content, partial=response.error is not None)
            except CassetteError as problem:
                self._problems.warn(f"{reply} is stored compressed and unscrubbed: {problem}")
        return recording
