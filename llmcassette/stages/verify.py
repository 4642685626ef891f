"""Mode `verify`: how each live answer compares with the recorded one that the test was given."""

import inspect
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ..display.verdict import verdict
from ..errors import CassetteError
from ..messages.recording import Recording
from ..providers.base import CallKind

KINDS = ("same", "reworded", "changed", "unchecked")
# The calls to a model that are not sent again, and why.
UNREPEATABLE = {
    CallKind.STATEFUL_MODEL_CALL: "this call changes what the provider stores, so it is not safe to repeat",
    CallKind.UNKNOWN_POST: "this API is not known, so the call may not be safe to repeat",
}
is_judging: ContextVar[bool] = ContextVar("llmcassette_judging", default=False)


class Verification:
    def __init__(self, path: str, judge: Callable[[Any, Any], object] | None, failures: list[BaseException]) -> None:
        self._judge, self._failures = judge, failures
        self._error = CassetteError(f"{path}: the live answers do not confirm the recorded ones")
        self.counts: Counter[str] = Counter()
        self.findings: list[str] = []  # of the calls that fail the block
        self.live: list[Recording] = []

    def compare(self, old: Recording, new: Recording) -> None:
        self.live.append(new)
        if new.response.error and not old.response.error:
            return self.note(old, "unchecked", f"the live answer ended early ({new.response.error.kind})")
        if old.response.error and old.response.error.kind in ("cut", "cancelled"):
            return self.note(old, "unchecked", f"the recorded answer was {old.response.error.kind}")
        kind, reason, lines = (found := verdict(old, new)).kind, found.reason, found.lines
        try:
            if kind == "reworded" and not self._accepts(old, new):
                kind, reason = "changed", "the judge refused the new wording"
        except Exception as error:
            return self.note(old, "unchecked", f"the judge raised {error!r}", *lines)
        self.note(old, kind, reason, *lines)

    def _accepts(self, old: Recording, new: Recording) -> bool:
        token = is_judging.set(True)
        try:
            result = self._judge(old, new) if self._judge else True
        finally:
            is_judging.reset(token)
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("a judge cannot be async")
        return bool(result)

    def note(self, old: Recording, kind: str, reason: str, *lines: str) -> None:
        self.counts[kind] += 1
        if kind in ("changed", "unchecked"):
            self.findings.append(f"{kind}: {reason}")
            title = f"  {old.request.method} {old.request.endpoint} is {kind}: {reason}"
            self._error.args = ("\n    ".join([f"{self._error}\n{title}", *lines[:12]]),)
            if self._error not in self._failures:
                self._failures.append(self._error)
