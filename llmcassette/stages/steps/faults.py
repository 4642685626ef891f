"""Steps as a source of answers, and the option `faults`, which puts them in place of single calls."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from ...core.exchange import Answer, LiveCall, Replay, Sent
from ...core.problems import Reporter
from ...matching.request_key import Key
from ...messages import both_forms
from ...messages.call_kinds import kind_of
from ...messages.recording import Recording, Request, Response
from ...providers.forms import Inexpressible
from ..asked_form import replay_of
from ..call_log import as_received, as_sent
from . import responses
from .responses import Checked, Disconnect, Fixed


class Stage:
    """Turns steps into answers for one session."""

    def __init__(self, session: Reporter) -> None:
        self._session = session

    def resolved(self, step: Checked, request: Request) -> Fixed:
        try:
            return responses.resolved(step, request)
        except Exception as error:  # an SDK would retry it, so a miss gets out in its place, until the block ends
            self._session.failures.append(error)
            raise self._session.miss(f"a step's function has raised {error!r}") from error

    @contextmanager
    def expressing(self, request: Request) -> Iterator[None]:
        try:
            yield
        except Inexpressible as why:
            self._session.fail(f"{request.method} {request.endpoint} cannot be given its answer: {why}.")

    def answer(self, step: Fixed, request: Request, number: int) -> Replay:
        with self.expressing(request):
            return self.replay(responses.response_for(step, request, number), request)

    def replay(self, response: Response, request: Request) -> Replay:
        session = self._session
        return replay_of(Recording(request, response), request, True, session.options.chunk_delay, session.fail)

    def cut(self, replay: Replay, after: int, request: Request) -> Replay:
        response = responses.cut(replay.response, after)
        if response.is_unanswered:
            return self.replay(response, request)
        return replace(replay, response=response, body=islice(replay.body, len(response.payloads)))  # type: ignore[arg-type]


def events_before_break(step: Fixed, request: Request) -> int:
    return step.after if isinstance(step, Disconnect) and both_forms.form_of(request) == "stream" else 0


class Faults:
    """Not thread-safe. `would_answer` gives what a call would have had, and uses up no recording."""

    def __init__(
        self,
        session: Reporter,
        faults: Iterable[tuple[int, Checked]],
        would_answer: Callable[[Sent, Request], Replay | LiveCall],
    ) -> None:
        self._session, self._stage, self._would_answer = session, Stage(session), would_answer
        self._waiting, self._count = dict(faults), 0
        # What was recorded only to be cut. The retry gets it, just as it will from the file.
        self._owed: dict[Key, Recording] = {}

    def __call__(self, sent: Sent, request: Request) -> Answer | None:
        if not kind_of(asked := as_sent(sent)).asks_model:
            return None
        self._count += 1
        if (given := self._waiting.pop(self._count, None)) is None:
            return self._owed_answer(request, self._owed.pop)
        step = self._stage.resolved(given, asked)
        if not (after := events_before_break(step, asked)):
            return self._stage.answer(step, asked, -self._count)
        whole = self._owed_answer(request, self._owed.get) or self._would_answer(sent, request)
        return self._stage.cut(whole, after, asked) if isinstance(whole, Replay) else self._cut_live(whole, after)

    def _owed_answer(self, request: Request, take: Callable[[Key, None], Recording | None]) -> Replay | None:
        if not self._owed or not (owed := take(self._session.options.matcher.key(request), None)):
            return None
        with self._stage.expressing(request):
            return self._stage.replay(both_forms.as_asked(owed, request).response, request)

    def _cut_live(self, call: LiveCall, after: int) -> Replay:
        """The live answer is read to its end first. Only then is it known what the client gets."""
        replay = replace(self._stage.replay(responses.RESET, call.request), to_verify=call)

        def on_end() -> None:
            response = as_received(call)
            cut = self._stage.replay(responses.cut(response, after), call.request)
            replay.response, replay.head, replay.body = cut.response, cut.head, cut.body
            if call.recording:
                self._owed[self._session.options.matcher.key(call.request)] = Recording(call.request, response)

        call.on_end = on_end
        return replay

    def unreached(self) -> str | None:
        if not self._waiting:
            return None
        numbers = ", ".join(map(str, sorted(self._waiting)))
        calls = f"{self._count} model call{'s' * (self._count != 1)}"
        return f"the fault for call {numbers} was never reached: the block made {calls}"
