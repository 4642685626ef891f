"""From a step to the answer that one request gets."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from ...core.exchange import Exchange, Replay
from ...core.problems import Problems
from ...messages import both_forms
from ...messages.recording import Request
from ...providers.forms import Inexpressible
from . import responses
from .responses import Checked, Disconnect, Fixed, Reply


class StepReplies:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems

    def resolved(self, step: Checked, request: Request) -> Fixed:
        """Runs the step, if it is a user's function."""
        try:
            return responses.resolved(step, request)
        except Exception as error:  # an SDK would retry it, so a miss gets out in its place, until the block ends
            self._problems.failures.append(error)
            raise self._problems.miss(f"a step's function has raised {error!r}") from error

    @contextmanager
    def expressing(self, request: Request) -> Iterator[None]:
        try:
            yield
        except Inexpressible as why:
            self._problems.fail(f"{request.method} {request.endpoint} cannot be given its answer: {why}.")

    def replay(self, step: Fixed, request: Request, exchange: Exchange, *, seed: int) -> Replay:
        """`seed` tells the ids of equal replies apart."""
        with self.expressing(request):
            if isinstance(step, Reply) and _is_websocket(request):
                raise Inexpressible("a WebSocket takes only steps.error, steps.timeout and steps.disconnect()")
            return Replay(exchange.number, responses.response_for(step, request, seed), has_next=True)

    def events_before_break(self, step: Fixed, request: Request) -> int:
        """Zero, unless the step is to cut the answer that the call would have had."""
        if not isinstance(step, Disconnect) or not step.after:
            return 0
        if _is_websocket(request):
            self._problems.fail("a WebSocket cannot be cut after some events. Use steps.disconnect() without `after`.")
        return step.after if both_forms.delivery_of(request) == "stream" else 0


def _is_websocket(request: Request) -> bool:
    return request.address.scheme in ("ws", "wss")


def cut(replay: Replay, after: int) -> Replay:
    return replace(replay, response=responses.cut(replay.response, after), positions=())
