"""Gives a tool's caller the recorded events, one by one."""

import time
from typing import Any, NoReturn

from ... import json_text, limits
from ...core.exchange import Replay
from ...json_text import Json
from ...messages.codecs.payload import encode_line
from ...messages.recording import seconds_in
from .call import ToolCall
from .capture import LEFT_EARLY
from .values.objects import Raised
from .values.reading import rebuilt
from .values.writing import Unwritable, written


class Playback:
    def __init__(self, call: ToolCall, replay: Replay, *, ends_with: type[Exception] | None = None) -> None:
        """`ends_with` is how a generator says that it has returned."""
        __tracebackhide__ = True
        self._call, self._replay, self._ends_with = call, replay, ends_with
        self._payloads, self._position = replay.response.payloads, 0
        if self._payloads and replay.response.is_streaming != (ends_with is not None):
            call.miss("was recorded as a generator" if ends_with is None else "was not recorded as a generator")

    def step(self) -> Any:
        """What the tool returns or yields next. It raises what that raises."""
        __tracebackhide__ = True
        if seconds := self._delay():
            time.sleep(seconds)
        return self._outcome()

    async def step_async(self) -> Any:
        __tracebackhide__ = True
        is_cancelled = self._peek()[0] == "" and self._replay.response.error not in (None, LEFT_EARLY)
        # The caller was waiting for more when it gave up, so let it give up again.
        if seconds := limits.DRAIN_SECONDS if is_cancelled else self._delay():
            import anyio

            await anyio.sleep(seconds)
        return self._outcome()

    def hear(self, event: str, value: object) -> None:
        """The caller resumes a generator, with something that is "sent" or "thrown"."""
        __tracebackhide__ = True
        recorded_event, recorded = self._peek()
        has_input = recorded_event in ("sent", "thrown")
        if value is None and not has_input:
            return
        try:
            given = written(value)
        except Unwritable as why:
            self._call.refuse(f"what was {event} cannot be matched, because {why}.")
        if (event, json_text.canonical(given)) != (recorded_event, json_text.canonical(recorded)):
            before = f"{recorded_event} {_shown(recorded)}" if has_input else "sent nothing"
            self._call.miss(f"is {event} {_shown(given)}, where its recording was {before}")
        self._position += 1

    def _delay(self) -> float:
        replay = self._replay
        if replay.time_scale is None:
            return replay.chunk_delay if self._position else 0.0
        return seconds_in(replay.response.delays[self._position + 1 : self._position + 2]) * replay.time_scale

    def _peek(self) -> tuple[str, Json]:
        """The next event and its value. After the last one, the event is empty."""
        if self._position >= len(self._payloads):
            return "", None
        try:
            ((event, value),) = json_text.loads(encode_line(self._payloads[self._position])).items()
        except (ValueError, AttributeError):
            self._refuse("it is not an object with one key")
        return event, value

    def _outcome(self) -> Any:
        __tracebackhide__ = True
        event, stored = self._peek()
        if not event:
            ending = "left early" if self._replay.response.error == LEFT_EARLY else "cancelled"
            self._call.miss(f"was {ending} while it was recorded, and is now waited for past that point")
        self._position += 1
        try:
            value = rebuilt(self._call.with_own_id(stored), self._call.tool.classes)
        except Exception as why:
            self._refuse(str(why) if isinstance(why, ValueError) else repr(why))
        if event == "raised" and isinstance(value, Raised):
            self._call.note_raised(value)
            raise value
        if event == "returned" and self._ends_with:
            raise self._ends_with(value)
        if event != ("yielded" if self._ends_with else "returned"):
            self._refuse(f"it says {event!r} of a {type(value).__name__}")
        return value

    def _refuse(self, reason: str) -> NoReturn:
        __tracebackhide__ = True
        self._call.refuse(f"its recording cannot be read: {reason}. To record it again, use the mode 'all'.")


def _shown(value: Json) -> str:
    return json_text.dumps(value).decode()[:1000]
