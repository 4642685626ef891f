"""How an open cassette tells of what went wrong, even where a client swallows exceptions."""

import warnings
from typing import NoReturn

from ..errors import CassetteError, CassetteMiss
from ..options import Options
from ..storage.location import Location
from .modes import VARIABLE, Mode
from .saver import Recorder
from .test_context import TestContext

_OURS = (CassetteMiss, CassetteError)


class Reporter:
    """The part of `Session` that fails and warns."""

    location: Location
    options: Options
    mode: Mode
    test: TestContext
    recorder: Recorder
    failures: list[BaseException]  # raised on exit, in case they were swallowed
    advice: str  # in place of the usual remedy

    def miss(self, message: str) -> CassetteMiss:
        return CassetteMiss(f"{self.recorder.secrets.message(message)}\n  cassette: {self.location.path}")

    def fail(self, message: str) -> NoReturn:
        self._raise(self.miss(message))

    def _raise(self, error: BaseException) -> NoReturn:
        self.failures.append(error)
        raise error

    def remedy(self) -> str:
        how = "run pytest --llm-record=" if self.test.place else f"set {VARIABLE}="
        how = "pass record_mode=" if self.options.record_mode else how
        how = "pass --record-mode " if self.test.run.is_command else how
        advice = f"To record what has changed, {how}changed; or all, to record everything again."
        return self.advice or f"The record mode is {self.mode!r}. {advice}"

    def warn(self, message: str) -> None:
        try:
            warnings.warn(f"llmcassette: {self.location.path}: {self.recorder.secrets.message(message)}", stacklevel=2)
        except Warning as error:  # under -W error
            self.failures.append(error)

    def raise_swallowed(self, raised: BaseException | None) -> None:
        """Raises the first failure, unless one is on its way out already."""
        __tracebackhide__ = True
        if not self.failures or isinstance(raised, KeyboardInterrupt):
            return
        messages = {*map(str, self.failures)}  # a worker's miss arrives as a copy
        group = raised if isinstance(raised, BaseExceptionGroup) else BaseExceptionGroup("", [raised or Exception()])
        if group.subgroup(lambda each: each in self.failures or (isinstance(each, _OURS) and str(each) in messages)):
            return
        raise self.failures[0]
