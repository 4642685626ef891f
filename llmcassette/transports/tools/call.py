"""One call of a tool, as the session sees it."""

from collections.abc import Mapping, Sequence
from typing import NoReturn
from weakref import WeakKeyDictionary

from ... import json_text
from ...core.exchange import Answer, CallerInput, Sent, Unwatched
from ...errors import CassetteError, CassetteMiss
from ...json_text import Json
from ..cassette_view import OpenCassette
from ..misses import deliver
from ..nesting import is_nested
from . import frameworks, owners
from .tool import Given, Tool, WrongArguments
from .values.writing import Unwritable, written

# The calls that LangGraph's `interrupt()` has ended. When one is made again, the user's answer counts as an argument.
_interrupted: WeakKeyDictionary[OpenCassette, set[tuple[str, bytes]]] = WeakKeyDictionary()
_THIS_CALL = "<this call>"


class ToolCall:
    def __init__(
        self, tool: Tool, cassette: OpenCassette, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> None:
        self.tool, self.cassette, self.args, self.kwargs = tool, cassette, args, kwargs
        self._content, self._given = b"", Given()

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
        traits = owners.traits_of(self._given.owners, self.cassette)
        made_by = CallerInput(traits=traits, caller=owners.name_of_caller() if traits else "")
        try:
            return self.cassette.session.answer(Sent("CALL", self.tool.url, {}, content, made_by, is_within_another))
        except CassetteMiss as miss:
            deliver(miss, self.cassette)
            raise

    def _arguments(self) -> bytes:
        self._given = self.tool.given(self.args, self.kwargs, self.cassette.terms.ignored_fields)
        arguments = self._given.arguments
        self._content = bytes(json_text.raw(arguments))
        if (self.tool.url, self._content) in _interrupted.get(self.cassette, ()):
            return bytes(json_text.raw(arguments | {"$resume": written(frameworks.answer_to_interrupt())}))
        return self._content

    def without_own_id(self, result: Json) -> Json:
        """A result may say which of the model's calls it answers, and a live model gives that another id each time."""
        return _with_call_id(result, self._given.call_id, _THIS_CALL) if self._given.call_id else result

    def with_own_id(self, result: Json) -> Json:
        return _with_call_id(result, _THIS_CALL, self._given.call_id) if self._given.call_id else result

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


def _with_call_id(node: Json, old: object, new: object) -> Json:
    if isinstance(node, list):
        return [_with_call_id(each, old, new) for each in node]
    if not isinstance(node, dict):
        return node
    members = {key: _with_call_id(each, old, new) for key, each in node.items()}
    return members | {"tool_call_id": new} if node.get("tool_call_id") == old else members
