"""Notes what a tool does while its body runs, as a list of events, and gives that to the session."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ... import json_text
from ...core.exchange import Head, Read, Received, Waits
from ...errors import CassetteError
from ...json_text import Json
from ...messages.recording import Break
from ...messages.render import STREAM_TYPES
from ...scrub.secret_patterns import MARKER
from ..clock import clock
from ..http.failures import is_cancellation
from ..nesting import within_call
from .call import ToolCall
from .values.objects import Raised
from .values.reading import rebuilt
from .values.writing import Unwritable, written

LEFT_EARLY = Break("cancelled", "GeneratorExit")
_ADVICE = {
    "raised": "Catch it in the tool, and raise one that holds plain data.",
    "sent": "Send it plain data.",
    "thrown": "Throw one that holds plain data.",
}
_ADVICE_FOR_RESULTS = (
    "Have the tool give JSON values, or a dataclass or pydantic model of them, and annotate its return type with that "
    "class. To let the tool run in each replay, name it in live=[...]."
)
_ADVICE_FOR_COROUTINES = (
    "The tool is a plain function that returns a coroutine, as a decorator's plain wrapper around an `async def` does. "
    "Put @llmcassette.tool directly above the `async def`, or list the function's `__wrapped__` in tools=[...]."
)


class Capture:
    def __init__(self, call: ToolCall, number: int, *, is_generator: bool) -> None:
        self._call, self._number, self._is_generator = call, number, is_generator
        self._content = bytearray()
        self._reads: list[Read] = []
        self._seconds = 0.0  # that the body has taken since the last event
        self._is_over = False
        if is_generator:
            call.cassette.on_detach.append(self._leave_with_block)

    def run(self, step: Callable[[], Any]) -> Any:
        """Runs the body up to its next event."""
        __tracebackhide__ = True
        if self._is_over:
            return step()
        started = clock()
        # An exception does not pass through the context manager, which would set attributes that a frozen one refuses.
        with within_call(self._call.cassette):
            try:
                value, error = step(), None
            except BaseException as raised:
                value, error = None, raised
        self._seconds = clock() - started
        return self._noted(value, error)

    async def run_async(self, step: Callable[[], Awaitable[Any]]) -> Any:
        __tracebackhide__ = True
        if self._is_over:
            return await step()
        started = clock()
        with within_call(self._call.cassette):
            try:
                value, error = await step(), None
            except BaseException as raised:
                value, error = None, raised
        self._seconds = clock() - started
        return self._noted(value, error)

    def _noted(self, value: object, error: BaseException | None) -> object:
        __tracebackhide__ = True
        if error is None:
            given = self._add("yielded" if self._is_generator else "returned", value)
            if not self._is_generator:
                self._store()
            return given
        if self._is_generator and isinstance(error, StopIteration | StopAsyncIteration):
            self._add("returned", getattr(error, "value", None))
            self._store()
        elif isinstance(error, Raised) and not isinstance(error, CassetteError):
            self._add("raised", error)
            self._store()
            self._call.note_raised(error)
        elif is_cancellation(error):
            self._store(Break("cancelled", "CancelledError"))
        else:
            self._finish(None)
        raise error

    def sent(self, value: object) -> None:
        if value is not None:
            self._add("sent", value)

    def thrown(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            self._add("thrown", error)
        else:
            self.leave()

    def leave(self) -> None:
        """The caller wants no more of a generator. The rest is not read, since that would act."""
        self._store(LEFT_EARLY)

    def _leave_with_block(self, _error: BaseException | None) -> None:
        self.leave()

    def _add(self, event: str, value: object) -> object:
        """Gives the value as the caller is to get it."""
        __tracebackhide__ = True
        if self._is_over:
            return value
        try:
            stored, given = (written(value), value) if event in ("sent", "thrown") else self._checked(value)
        except Exception as why:
            self._finish(None)
            advice = _ADVICE.get(event, _ADVICE_FOR_RESULTS)
            if inspect.iscoroutine(value):
                value.close()
                advice = _ADVICE_FOR_COROUTINES
            what = f"the {type(value).__name__} that it raised" if event == "raised" else f"what was {event}"
            cause = value if isinstance(value, Raised) else None
            self._call.refuse(f"{what} cannot be stored, because {why}. {advice}", cause)
        self._content += bytes(json_text.raw({event: stored})) + (b"\n" if self._is_generator else b"")
        self._reads.append(Read(len(self._content), self._seconds))
        self._seconds = 0.0
        return given

    def _checked(self, value: object) -> tuple[Json, object]:
        """As JSON, from which it does come back, and as the caller is to get it."""
        classes = self._call.tool.classes
        stored = written(value, classes)
        text = json_text.dumps(stored)
        back = rebuilt(json_text.loads(text), classes)
        has_other_message = isinstance(value, Raised) and str(back) != str(value)
        if has_other_message or json_text.dumps(written(back, classes)) != text:
            raise Unwritable(f"a {type(value).__name__} would not come back as it is")
        is_whole = MARKER.encode() not in text
        return self._call.without_own_id(stored), back if is_whole and _only_prints_otherwise(back, value) else value

    def _store(self, ending: Break | None = None) -> None:
        media_type = STREAM_TYPES["ndjson"] if self._is_generator else "application/json"
        head = Head(200, None, [("content-type", media_type)] if self._content else [])
        self._finish(Received(head, bytes(self._content), ending, Waits(reads=self._reads)))

    def _finish(self, received: Received | None) -> None:
        if self._is_over:
            return
        self._is_over = True
        with suppress(ValueError):
            self._call.cassette.on_detach.remove(self._leave_with_block)
        self._call.cassette.session.finish(self._number, received)


def _only_prints_otherwise(replayed: object, value: object) -> bool:
    """Then the recording run gets the replay's value too, or else the next prompt would differ between the two."""
    with suppress(Exception):  # such as from comparing arrays
        return repr(replayed) != repr(value) and bool(replayed == value)
    return False
