"""One call of a tool, as the session sees it."""

from collections.abc import Mapping, Sequence
from typing import NoReturn
from weakref import WeakKeyDictionary

from ... import json_text
from ...core.exchange import Answer, Sent, Unwatched
from ...errors import CassetteError, CassetteMiss
from ..cassette_view import OpenCassette
from ..misses import deliver
from ..nesting import is_nested
from . import frameworks
from .tool import Tool, WrongArguments
from .values.writing import Unwritable, written

# The calls that LangGraph's `interrupt()` has ended. When one is made again, the user's answer counts as an argument.
_interrupted: WeakKeyDictionary[OpenCassette, set[tuple[str, bytes]]] = WeakKeyDictionary()


class ToolCall:
    def __init__(
        self, tool: Tool, cassette: OpenCassette, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> None:
        self.tool, self.cassette, self.args, self.kwargs = tool, cassette, args, kwargs
        self._content = b""

    def answer(self) -> Answer:
        __tracebackhide__ = True
        is_within_another = is_nested(self.cassette)
        passes_by = is_within_another or self.cassette.terms.live.has_tool(self.tool.name)
        try:
            content = b"" if passes_by else self._arguments()
        except WrongArguments:
            return Unwatched()
        except Unwritable as why:
            self.refuse(str(why))
        try:
            return self.cassette.session.answer(Sent("CALL", self.tool.url, {}, content, is_nested=is_within_another))
        except CassetteMiss as miss:
            deliver(miss, self.cassette)
            raise

    def _arguments(self) -> bytes:
        arguments = self.tool.arguments(self.args, self.kwargs, self.cassette.terms.ignored_fields)
        self._content = bytes(json_text.raw(arguments))
        if (self.tool.url, self._content) in _interrupted.get(self.cassette, ()):
            return bytes(json_text.raw(arguments | {"$resume": written(frameworks.answer_to_interrupt())}))
        return self._content

    def note_raised(self, error: BaseException) -> None:
        if frameworks.is_interrupt(error):
            _interrupted.setdefault(self.cassette, set()).add((self.tool.url, self._content))

    def refuse(self, reason: str, cause: BaseException | None = None) -> NoReturn:
        """It fails the block, even if a framework turns it into text."""
        __tracebackhide__ = True
        error = CassetteError(f"{self.cassette.terms.path}: the tool {self.tool.name.name}: {reason}")
        self.cassette.session.note_failure(error)
        raise error from cause

    def miss(self, reason: str) -> NoReturn:
        __tracebackhide__ = True
        try:
            self.cassette.session.fail(
                f"the tool {self.tool.name.name} {reason}. Record it again, with the mode 'all'."
            )
        except CassetteMiss as miss:
            deliver(miss, self.cassette)
            raise
