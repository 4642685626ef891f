"""The call of a tool within a cassette, from the cassette's answer back to the caller."""

import inspect
from functools import partial
from typing import Any

from ...core.exchange import Live, Replay
from ...marked_tools import Function
from ..cassette_view import OpenCassette
from . import generators
from .call import ToolCall
from .capture import Capture
from .playback import Playback
from .tool import tool_of


def called(function: Function, cassette: OpenCassette, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    call, body = ToolCall(tool_of(function), cassette, args, kwargs), partial(function, *args, **kwargs)
    if inspect.iscoroutinefunction(function):
        return _awaited(call, body)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        return _generator(call, body, is_async=inspect.isasyncgenfunction(function))
    match call.answer():
        case Replay() as replay:
            return Playback(call, replay).step()
        case Live(number):
            return Capture(call, number, is_generator=False).run(body)
    return body()


async def _awaited(call: ToolCall, body: Function) -> Any:
    __tracebackhide__ = True
    match call.answer():
        case Replay() as replay:
            return await Playback(call, replay).step_async()
        case Live(number):
            return await Capture(call, number, is_generator=False).run_async(body)
    return await body()


def _generator(call: ToolCall, body: Function, *, is_async: bool) -> object:
    __tracebackhide__ = True
    match call.answer():
        case Replay() as replay:
            return generators.Replayed(
                Playback(call, replay, ends_with=StopAsyncIteration if is_async else StopIteration)
            )
        case Live(number):
            recorded = generators.RecordedAsync if is_async else generators.Recorded
            return recorded(body(), Capture(call, number, is_generator=True), call.cassette)
    return body()
