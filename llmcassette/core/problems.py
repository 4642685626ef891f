"""How a session tells of what went wrong, even where a client swallows exceptions."""

import warnings
from collections.abc import Callable
from typing import NoReturn

from ..errors import CassetteError, CassetteMiss


class Problems:
    def __init__(self, path: str, without_secrets: Callable[[str], str]) -> None:
        self.path, self.without_secrets = path, without_secrets
        self.failures: list[BaseException] = []  # each fails the block when it ends, in case it was swallowed

    def miss(self, message: str) -> CassetteMiss:
        return CassetteMiss(f"{self.without_secrets(message)}\n  cassette: {self.path}")

    def fail(self, message: str) -> NoReturn:
        __tracebackhide__ = True
        self.fail_with(self.miss(message))

    def fail_with(self, error: BaseException) -> NoReturn:
        __tracebackhide__ = True
        self.failures.append(error)
        raise error

    def fail_at_end(self, message: str) -> None:
        self.failures.append(CassetteError(f"{self.path}: {message}"))

    def warn(self, message: str) -> None:
        try:
            warnings.warn(f"llmcassette: {self.path}: {self.without_secrets(message)}", stacklevel=2)
        except Warning as error:  # under -W error
            self.failures.append(error)

    def raise_swallowed(self, raised: BaseException | None) -> None:
        """Raises the first failure, unless one is on its way out already."""
        __tracebackhide__ = True
        if not self.failures or isinstance(raised, KeyboardInterrupt):
            return
        messages = {*map(str, self.failures)}

        def is_failure(error: BaseException) -> bool:
            is_copy = isinstance(error, CassetteMiss | CassetteError) and str(error) in messages  # from a worker
            return is_copy or error in self.failures

        if raised is None or not BaseExceptionGroup("", [raised]).subgroup(is_failure):
            raise self.failures[0]
