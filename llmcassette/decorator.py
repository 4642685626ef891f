"""`use` as a decorator, on every kind of function and on classes."""

import functools
import inspect
import sys
import weakref
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from msgspec.structs import replace

from . import unittest_cases
from .arguments import Arguments
from .block import Block, SharedBlock
from .decoration import ATTRIBUTE, CLASS_FIXTURES, Decoration, Observer, decoration_of
from .errors import CassetteError
from .transports import open_cassettes

Opener = Callable[[tuple[Any, ...]], AbstractContextManager[Block | SharedBlock]]  # from the arguments of one call
Wrapping = Callable[[Opener, Callable[..., Any]], Callable[..., Any]]


def decorate(arguments: Arguments, on_open: Observer, target: Any) -> Any:
    if isinstance(target, staticmethod | classmethod):
        return type(target)(decorate(arguments, on_open, target.__func__))
    if inspect.isclass(target):
        return _decorate_class(arguments, on_open, target)
    if type(target).__name__ == "FixtureFunctionDefinition":
        raise CassetteError(f"put @llmcassette.use below @pytest.fixture on {target.__name__}, not above it")
    if not callable(target):
        raise CassetteError(f"use() can decorate a function or a class, not a {type(target).__name__}")
    if inspect.isasyncgenfunction(target):
        wrap: Wrapping = _async_generator
    elif inspect.isgeneratorfunction(target):
        wrap = _generator
    else:
        wrap = _coroutine if inspect.iscoroutinefunction(target) else _function
    decoration = Decoration(target, arguments, on_open)
    wrapper = functools.wraps(target)(wrap(decoration.opening, target))
    setattr(wrapper, ATTRIBUTE, decoration)
    if "unittest" in sys.modules:
        unittest_cases.install()
    return wrapper


def _decorate_class(arguments: Arguments, on_open: Observer, cls: type) -> type:
    """Its test methods, inherited ones too; if it has none, its public methods."""
    members = {name: inspect.getattr_static(cls, name) for name in dir(cls) if not name.startswith("_")}
    functions = {name: each for name, each in members.items() if inspect.isfunction(getattr(each, "__func__", each))}
    tests = [name for name in functions if name.startswith("test")]
    for name in tests or [name for name in functions if name in vars(cls)]:
        own = decoration_of(getattr(cls, name))
        if own is None:
            setattr(cls, name, decorate(arguments, on_open, functions[name]))
        elif name in vars(cls):  # the method's options replace the class's, one by one
            own.arguments = replace(own.arguments, options={**arguments.options, **own.arguments.options})
    if tests and arguments.steps is None:
        _decorate_class_fixtures(arguments, cls, functions)
    return cls


def _decorate_class_fixtures(arguments: Arguments, cls: type, functions: dict[str, Any]) -> None:
    """Each gets a cassette of its own, so that any selection of the tests replays."""
    own = Arguments(None, {**arguments.options, "faults": ()})  # those are the tests'
    for name in functions.keys() & CLASS_FIXTURES:
        method = getattr(cls, name)
        if not method.__module__.startswith("unittest.") and decoration_of(method) is None:
            setattr(cls, name, decorate(own, lambda _: None, functions[name]))


def _function(opening: Opener, target: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with opening(args) as block, ExitStack() as stack:
            stack.enter_context(block)
            result = target(*args, **kwargs)
            wrap = _LAZY.get(type(result))
            if wrap is None or isinstance(block, SharedBlock):
                return result
            # Its calls are yet to come, so the cassette stays open until the result is used up or dropped.
            stack.pop_all()
            waiting = ExitStack()
            waiting.enter_context(open_cassettes.suspended(block.cassette))

            def resume(_: object) -> AbstractContextManager[Block]:
                waiting.close()
                return nullcontext(block)

            def drop() -> None:
                waiting.close()
                block.close(failed=True)

            continued = wrap(resume, lambda: result)()
            weakref.finalize(continued, drop)
            return continued

    return wrapper


def _coroutine(opening: Opener, target: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with opening(args) as block:
            async with block:
                return await target(*args, **kwargs)

    return wrapper


def _generator(opening: Opener, target: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with opening(args) as block, block:
            generator = target(*args, **kwargs)
            step, value = generator.send, None
            while True:
                try:
                    value = step(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    with open_cassettes.suspended(block.cassette):
                        step, value = generator.send, (yield value)
                except BaseException as error:
                    step, value = generator.throw, error

    return wrapper


def _async_generator(opening: Opener, target: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with opening(args) as block:
            async with block:
                generator = target(*args, **kwargs)
                step, value = generator.asend, None
                while True:
                    try:
                        value = await step(value)
                    except StopAsyncIteration:
                        return
                    try:
                        with open_cassettes.suspended(block.cassette):
                            step, value = generator.asend, (yield value)
                    except BaseException as error:
                        step, value = generator.athrow, error

    return wrapper


_LAZY: dict[type, Wrapping] = {
    CoroutineType: _coroutine,
    GeneratorType: _generator,
    AsyncGeneratorType: _async_generator,
}
