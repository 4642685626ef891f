"""Mode `verify`: each replayed model call is also sent live, and the two answers are compared."""

import inspect
import threading
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Literal, get_args

from msgspec.structs import replace

from .. import json_paths
from ..core.cassette_source import CassetteSource
from ..core.exchange import Answer, Exchange, Replay, Unwatched
from ..core.interfaces import Following, Layer
from ..core.problems import Problems
from ..display.verdict import verdict
from ..errors import CassetteError
from ..messages.call_kinds import kind_of
from ..messages.failures import is_transient
from ..messages.recording import Recording, Request
from ..options import Judge
from ..providers import FIELDS
from ..providers.base import CallKind
from . import placeholder_keys
from .call_log import as_sent

Kind = Literal["same", "reworded", "changed", "unchecked"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_NOT_SENT_AGAIN = {
    CallKind.MODEL_SOCKET: "a WebSocket is not verified",
    CallKind.STATEFUL_MODEL_CALL: "this call changes what the provider stores, so it is not safe to repeat",
    CallKind.UNKNOWN_POST: "this API is not known, so the call may not be safe to repeat",
}
_MOST_LINES = 12  # of one call's difference
_is_judging: ContextVar[bool] = ContextVar("llmcassette_judging", default=False)


class Verify(Layer):
    def __init__(self, source: CassetteSource, judge: Judge | None, problems: Problems, *, warns: bool) -> None:
        """`warns` is false where a summary of the whole run says if nothing was verified."""
        self._source, self._judge, self._problems, self._warns = source, judge, problems, warns
        self._error = CassetteError(f"{problems.path}: the live answers do not confirm the recorded ones")
        self._lock = threading.Lock()
        self.counts: Counter[str] = Counter()
        self.findings: list[str] = []  # of the calls that fail the block
        self.live: list[Recording] = []
        self.on_finding: Callable[[str], object] = lambda _: None

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        if _is_judging.get():  # a judge may ask a model
            return Unwatched(is_vetted=True)
        replay = following(exchange)
        played = self._source.replayed.get(exchange.number)
        if played is None or not isinstance(replay, Replay):
            return replay
        is_retried = replay.has_next and is_transient(replay.response.status)  # then it is the retry that is compared
        kind = kind_of(as_sent(exchange) if exchange.conversation else exchange.request)
        if is_retried or not kind.asks_model:
            return replay
        obstacle = _NOT_SENT_AGAIN.get(kind) or _effect_of(exchange.sent.parsed(), played)
        if obstacle := obstacle or placeholder_keys.refusal_of(exchange.sent):
            self._note(played, "unchecked", obstacle)
            return replay

        def compare() -> Replay:
            self._compare(replace(played, response=replay.response), exchange)
            return replay

        exchange.after_hidden_call = compare
        return exchange.live()

    def _compare(self, old: Recording, exchange: Exchange) -> None:
        if exchange.recording is None:
            return self._note(old, "unchecked", _why_no_answer(exchange))
        transforms = self._source.transforms
        new = transforms.replayed(transforms.loaded([exchange.recording])[0], None, exchange)
        self.live.append(new)
        if new.response.error and not old.response.error:
            return self._note(old, "unchecked", f"the live answer ended early ({new.response.error.kind})")
        if old.response.error and old.response.error.kind in ("cut", "cancelled"):
            return self._note(old, "unchecked", f"the recorded answer was {old.response.error.kind}")
        if any(map(_is_pending, (old, new))):
            return self._note(old, "unchecked", "the answer comes only by a later call")
        found = verdict(old, new)
        try:
            is_refused = found.kind == "reworded" and not self._accepts(old, new)
        except Exception as error:
            return self._note(old, "unchecked", f"the judge raised {error!r}", *found.lines)
        if is_refused:
            return self._note(old, "changed", "the judge refused the new wording", *found.lines)
        self._note(old, found.kind, found.reason, *found.lines)

    def _accepts(self, old: Recording, new: Recording) -> bool:
        token = _is_judging.set(True)
        try:
            result = self._judge(old, new) if self._judge else True
        finally:
            _is_judging.reset(token)
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("a judge cannot be async")
        return bool(result)

    def _note(self, old: Recording, kind: Kind, reason: str, *lines: str) -> None:
        title = f"{old.request.method} {old.request.endpoint} is {kind}: {reason}"
        with self._lock:
            self.counts[kind] += 1
            if kind in ("same", "reworded"):
                return
            finding = self._problems.without_secrets("\n    ".join([title, *lines[:_MOST_LINES]]))
            self.findings.append(f"{kind}: {self._problems.without_secrets(reason)}")
            self._error.args = (f"{self._error}\n  {finding}",)
            if self._error not in self._problems.failures:
                self._problems.failures.append(self._error)
        self.on_finding(finding)

    def check_end(self) -> None:
        if self._warns and self._source.replayed and not self.counts:
            self._problems.warn("nothing was verified: no call was to a known model API")


def _effect_of(request: Request, recorded: Recording) -> str | None:
    """If the provider keeps the prompt, only the answer shows its tools."""
    documents = [request.body]
    if json_paths.first(request.body, "prompt.id"):
        answers = [each.data for each in recorded.response.payloads[-1:] if each.json]
        documents += [*answers, *json_paths.values(answers, "*.response")]
    effect = next((each for each in FIELDS.effects if any(map(each.is_in, documents))), None)
    return effect and f"this call may {effect.what}, so it is not safe to repeat"


def _is_pending(recording: Recording) -> bool:
    last = [each.data for each in recording.response.payloads[-1:] if each.json]
    return json_paths.first(last, "0.status", "0.response.status") in ("queued", "in_progress")


def _why_no_answer(exchange: Exchange) -> str:
    received = exchange.received
    if received is None:
        return "the live call was given up"
    if received.error and not received.content:
        return f"the live call failed: {received.error.type}"
    if exchange.why_no_recording:
        return f"the live call got {exchange.why_no_recording}"
    return "a filter has dropped the live answer, or raised"
