"""A session that answers from a list of steps. It has no file, and no model call of it goes live."""

from collections.abc import Iterable, Sequence
from typing import NoReturn

from ... import providers
from ...core.exchange import Replay, Sent
from ...core.session import Session
from ...core.test_context import TestContext
from ...messages.call_kinds import kind_of
from ...messages.recording import Recording, Request, changed
from ...options import Options
from ...storage.location import Location
from ...storage.snapshot import Snapshot
from .. import placeholder_keys
from ..call_log import as_sent
from . import responses
from .faults import Stage, events_before_break
from .responses import Checked, Fixed, Reply

NAME = "<script>"


class ScriptSession(Session):
    def __init__(self, steps: Sequence[Checked], options: Options, test: TestContext) -> None:
        super().__init__(Location(NAME), Snapshot(), options, "none", test)
        self.sources[-1] = self._from_script
        self._steps, self._used, self._stage = steps, 0, Stage(self)
        # A step that was looked at ahead of its turn, so that its function runs once for a call and its retry.
        self._foreseen: dict[tuple[int, str, bytes], Fixed] = {}

    def key_variables(self) -> Iterable[str]:
        of_hosts = (name for provider in providers.ALL for name in provider.hosts.values() if name)
        return {*placeholder_keys.main_variables(), *of_hosts} if self.options.placeholder_keys else ()

    def connects_at_once(self, url: str) -> bool | None:
        return None

    def _request(self, sent: Sent) -> Request | None:
        """A suite's filters and ignored hosts let no model call out."""
        request = as_sent(sent)
        return request if kind_of(request).asks_model else super()._request(sent)

    def _from_script(self, sent: Sent, request: Request) -> Replay:
        if not kind_of(request).asks_model:
            self.fail(
                f"a script answers only calls to a model, and {request.method} {request.endpoint} at "
                f"{request.address.host} is none. To let it go live, add its host to ignore_hosts."
            )
        with self._stage.expressing(request):
            embeddings = responses.embeddings_for(request)
        replay = self._stage.replay(embeddings, request) if embeddings else self._next_answer(sent, request)
        self.replayed.append(Recording(request, replay.response))
        return replay

    def _next_answer(self, sent: Sent, request: Request) -> Replay:
        if self._used == len(self._steps):
            self._past_the_end(request)
        self._used += 1
        step = self._step(self._used - 1, request)
        if after := events_before_break(step, request):
            return self._stage.cut(self._would_answer(sent, request), after, request)
        return self._stage.answer(step, request, self._used)

    def _step(self, position: int, request: Request) -> Fixed:
        key = position, request.url, bytes(request.json)
        if key not in self._foreseen:
            self._foreseen[key] = self._stage.resolved(self._steps[position], request)
        return self._foreseen[key]

    def _would_answer(self, sent: Sent, request: Request) -> Replay:
        """The next reply, which stays in the script. If there is none, some text."""
        for position in range(self._used, len(self._steps)):
            if isinstance(step := self._step(position, request), Reply):
                return self._stage.answer(step, request, position + 1)
        return self._stage.answer(Reply("This answer is cut short. " * 200), request, 0)

    def _past_the_end(self, request: Request) -> NoReturn:
        count = len(self._steps)
        message = f"the script has {count} step{'s' * (count != 1)}, and none is left for POST {request.endpoint}."
        if self.replayed and self.replayed[-1].response.status >= 400:
            message += " A client's own retries take steps too: build it with max_retries=0, or add steps."
        self.fail(message)

    def unmet(self) -> str | None:
        if left := self._steps[self._used :]:
            return f"{len(left)} of the script's {len(self._steps)} steps went unused, from {left[0]!r:.200} on"
        return super().unmet()

    @property
    def all_played(self) -> bool:
        return self._used == len(self._steps)

    def recordings(self) -> list[Recording]:
        """The calls that it has answered, as a transcript may show them."""
        with self._lock:
            return [changed(each, request=self.recorder.secrets.shown(each.request)) for each in self.replayed]
