"""`llmcassette.script`: a source that answers from a list of steps. It has no file, and no model call goes live."""

import threading
from collections.abc import Callable, Sequence
from typing import NoReturn

from ...core.exchange import Answer, Exchange, Replay
from ...core.interfaces import Following, Layer, Source
from ...core.problems import Problems
from ...display.word_diff import counted
from ...messages.call_kinds import kind_of
from ...messages.recording import Recording, Request, changed
from ..call_log import as_sent
from . import responses
from .replies import StepReplies, cut
from .responses import Checked, Fixed, Reply

_FILLER = Reply("This answer is cut short. " * 200)


class Script(Source):
    def __init__(self, steps: Sequence[Checked], problems: Problems, shown: Callable[[Request], Request]) -> None:
        """`shown` takes out of a request what a transcript may not hold."""
        super().__init__()
        self._steps, self._problems, self._shown, self._replies = steps, problems, shown, StepReplies(problems)
        self._used = 0
        self._lock = threading.Lock()
        # A step may be looked at ahead of its turn, and its function is to run once for a call and its retry.
        self._resolved: dict[tuple[int, str, bytes], Fixed] = {}

    def answer(self, exchange: Exchange) -> Answer:
        request = as_sent(exchange)
        if not kind_of(request).asks_model:
            self._problems.fail(
                f"a script answers only calls to a model, and {request.method} {request.endpoint} at "
                f"{request.address.host} is none. To let it go live, add its host to ignore_hosts."
            )
        if exchange.keeps_answer:
            return self._coming_reply(request, exchange)
        with self._replies.expressing(request):
            embeddings = responses.embeddings_for(request)
        replay = Replay(exchange.number, embeddings) if embeddings else self._next_step(request, exchange)
        self.replayed[exchange.number] = Recording(request, replay.response)
        return replay

    def _next_step(self, request: Request, exchange: Exchange) -> Replay:
        with self._lock:
            position = self._used
            if position == len(self._steps):
                self._past_the_end(request)
            self._used += 1
        step = self._step(position, request)
        if after := self._replies.events_before_break(step, request):
            return cut(self._coming_reply(request, exchange), after)
        return self._replies.replay(step, request, exchange, seed=position + 1)

    def _step(self, position: int, request: Request) -> Fixed:
        key = position, request.url, bytes(request.json)
        if key not in self._resolved:
            self._resolved[key] = self._replies.resolved(self._steps[position], request)
        return self._resolved[key]

    def _coming_reply(self, request: Request, exchange: Exchange) -> Replay:
        """The next reply, which stays in the script. If there is none, some text."""
        for position in range(self._used, len(self._steps)):
            step = self._step(position, request)
            if isinstance(step, Reply):
                return self._replies.replay(step, request, exchange, seed=position + 1)
        return self._replies.replay(_FILLER, request, exchange, seed=0)

    def _past_the_end(self, request: Request) -> NoReturn:
        steps = counted(len(self._steps), "step")
        message = f"the script has {steps}, and none is left for {request.method} {request.endpoint}."
        answered = [*self.replayed.values()]
        if answered and answered[-1].response.status >= 400:
            message += " A client's own retries take steps too: build it with max_retries=0, or add steps."
        self._problems.fail(message)

    def check_end(self) -> None:
        if left := self._steps[self._used :]:
            steps = f"{len(left)} of the script's {len(self._steps)} steps"
            self._problems.fail_at_end(f"{steps} went unused, from {left[0]!r:.200} on")

    @property
    def all_played(self) -> bool:
        return self._used == len(self._steps)

    def recordings(self) -> list[Recording]:
        """The calls that it has answered."""
        return [changed(each, request=self._shown(each.request)) for each in [*self.replayed.values()]]


class ExceptForModels(Layer):
    """Keeps calls to a model from a layer that could let them go live, such as a suite's `ignore_hosts`."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        return following(exchange) if kind_of(as_sent(exchange)).asks_model else self._layer.answer(exchange, following)
