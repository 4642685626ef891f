"""Leads the call of a tool to the cassette that is open, and from its answer back to the caller."""

import inspect
from functools import partial
from types import FunctionType
from typing import Any

from ... import marked_tools
from ...core.exchange import Live, Replay
from ...marked_tools import Function
from .. import open_cassettes
from ..cassette_view import OpenCassette
from . import generators
from .call import ToolCall
from .capture import Capture
from .playback import Playback
from .tool import tool_of


def install() -> None:
    marked_tools.route = route


def route(function: Function, listed_as: FunctionType | None = None) -> Function:
    """What to call in the function's place. `listed_as` is for one that is a tool only where `tools=` says so."""
    __tracebackhide__ = True
    if not open_cassettes.is_any_open():
        return function
    if not any(_takes(each, listed_as) for each in open_cassettes.candidates()):
        return function
    cassette = open_cassettes.current()
    return partial(_called, function, cassette) if cassette else function


def _takes(cassette: OpenCassette, listed_as: FunctionType | None) -> bool:
    if not cassette.terms.takes_tools:
        return False
    return listed_as is None or any(listed_as in each.terms.tools.here for each in open_cassettes.around(cassette))


def _called(function: Function, cassette: OpenCassette, /, *args: Any, **kwargs: Any) -> Any:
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
