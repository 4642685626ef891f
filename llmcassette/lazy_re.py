"""For a module's own regular expressions. Most are never used in a replay, and compiling them slows the import."""

import re
from typing import AnyStr, Generic, cast


class _Pattern(Generic[AnyStr]):
    def __init__(self, text: AnyStr, flags: int) -> None:
        self.pattern: AnyStr = text
        self._flags = flags

    def __getattr__(self, name: str) -> object:
        value = vars(self)[name] = getattr(re.compile(self.pattern, self._flags), name)
        return value


def compile(text: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """It is compiled when a method is first used. The functions of `re` do not take it."""
    return cast("re.Pattern[AnyStr]", _Pattern(text, flags))
