"""`use` as a decorator, on every kind of function and on classes."""

import functools
import inspect
import os
import sys
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from .arguments import Arguments
from .assembly import Assembly
from .block import Block
from .core import test_context
from .core.test_context import TestContext, TestName
from .default_paths import split_test_id
from .errors import CassetteError
from .real_files import real_files
from .transports import open_cassettes

ARGUMENTS = "_llmcassette"  # the attribute by which the pytest plugin finds a test's decorator
_unittest_id: ContextVar[str | None] = ContextVar("llmcassette_test_id", default=None)

Observer = Callable[[Assembly], None]
# Gives the block for one call with these arguments, or None if the plugin has opened it.
Opener = Callable[[tuple[Any, ...]], AbstractContextManager[Block | None]]


def current_test() -> TestContext:
    """Within a decorated test that pytest is not running, its id is the one that the decorator gave it."""
    test = test_context.current()
    return test if test.test_id or not _unittest_id.get() else test._replace(test_id=_unittest_id.get())


def decorate(arguments: Arguments, opened: Observer, target: Any) -> Any:
    if isinstance(target, staticmethod | classmethod):
        return type(target)(decorate(arguments, opened, target.__func__))
    if inspect.isclass(target):
        return _decorate_class(arguments, opened, target)
    if type(target).__name__ == "FixtureFunctionDefinition":
        raise CassetteError(f"put @llmcassette.use below @pytest.fixture on {target.__name__}, not above it")
    if not callable(target):
        raise CassetteError(f"use() can decorate a function or a class, not a {type(target).__name__}")
    if inspect.isasyncgenfunction(target):
        wrap: Callable[..., Any] = _async_generator
    elif inspect.isgeneratorfunction(target):
        wrap = _generator
    else:
        wrap = _coroutine if inspect.iscoroutinefunction(target) else _function
    holder = [arguments]  # a decorator on the class may add options later
    wrapper = functools.wraps(target)(wrap(functools.partial(_opening, holder, opened, target), target))
    setattr(wrapper, ARGUMENTS, holder)
    return wrapper


def _decorate_class(arguments: Arguments, opened: Observer, cls: type) -> type:
    """Its test methods, inherited ones too; if it has none, its public methods."""
    members = {name: inspect.getattr_static(cls, name) for name in dir(cls) if not name.startswith("_")}
    functions = {name: each for name, each in members.items() if inspect.isfunction(getattr(each, "__func__", each))}
    tests = [name for name in functions if name.startswith("test")]
    for name in tests or [name for name in functions if name in vars(cls)]:
        if (own := getattr(getattr(cls, name), ARGUMENTS, None)) is None:
            setattr(cls, name, decorate(arguments, opened, functions[name]))
        elif name in vars(cls):  # the method's options replace the class's, one by one
            own[0] = own[0]._replace(options={**arguments.options, **own[0].options})
    return cls


@contextmanager
def _opening(holder: list[Arguments], opened: Observer, target: Any, args: tuple[Any, ...]) -> Iterator[Block | None]:
    __tracebackhide__ = True
    function, test, own_id = inspect.unwrap(target), test_context.current(), None
    name = getattr(function, "__name__", type(function).__name__)
    source = getattr(getattr(function, "__code__", None), "co_filename", name)
    names, parameters = getattr(function, "__qualname__", name).replace(".<locals>", "").split("."), ""
    if test.name and test.function and inspect.unwrap(test.function) is function:
        if test.is_covered and getattr(test.function, ARGUMENTS, None) is holder:
            yield None
            return
        source, names, parameters = test.name
    elif not test.name and test.test_id and split_test_id(test.test_id).names[-1] == name:
        _, names, parameters = split_test_id(test.test_id)
    elif name.startswith("test") and not test.test_id:
        if args and hasattr(args[0], "_testMethodName"):  # a unittest case, which may have inherited the method
            case = type(args[0])
            source = getattr(sys.modules.get(case.__module__), "__file__", None) or source
            names = [*case.__qualname__.replace(".<locals>", "").split("."), args[0]._testMethodName]
        own_id = "::".join([os.path.relpath(source).replace(os.sep, "/"), *names])
    with real_files():
        if not os.path.exists(source) or "ipykernel_" in source:  # a notebook's cell
            source = "notebook"
    previous = _unittest_id.get()
    _unittest_id.set(own_id or previous)
    try:
        test = current_test()
        if outcome := getattr(args[0], "_outcome", None) if own_id and args else None:
            test = test._replace(has_failed=lambda: not outcome.success)
        assembly = holder[0]._replace(name=TestName(source, names, parameters)).assembled(test)
        opened(assembly)
        try:
            yield Block(assembly)
        except BaseException as error:
            is_skip = type(error).__name__ in ("SkipTest", "Skipped", "XFailed")
            if is_skip or getattr(outcome, "expecting_failure", False):
                assembly.mark_finished()
            raise
    finally:
        _unittest_id.set(previous)


def _function(opening: Opener, target: Any) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with opening(args) as block, ExitStack() as stack:
            stack.enter_context(block or nullcontext())
            result = target(*args, **kwargs)
            wrap = _LAZY.get(type(result))
            if wrap is None or block is None:
                return result
            # Its calls are yet to come, so the cassette stays open until the result is used up or dropped.
            stack.pop_all()
            waiting = ExitStack()
            waiting.enter_context(_suspended(block))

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


def _coroutine(opening: Opener, target: Any) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with opening(args) as block:
            async with block or nullcontext():
                return await target(*args, **kwargs)

    return wrapper


def _suspended(block: Block | None) -> AbstractContextManager[None]:
    return open_cassettes.suspended(block.cassette) if block else nullcontext()


def _generator(opening: Opener, target: Any) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with opening(args) as block, block or nullcontext():
            generator = target(*args, **kwargs)
            step, value = generator.send, None
            while True:
                try:
                    value = step(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    with _suspended(block):
                        step, value = generator.send, (yield value)
                except BaseException as error:
                    step, value = generator.throw, error

    return wrapper


def _async_generator(opening: Opener, target: Any) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with opening(args) as block:
            async with block or nullcontext():
                generator = target(*args, **kwargs)
                step, value = generator.asend, None
                while True:
                    try:
                        value = await step(value)
                    except StopAsyncIteration:
                        return
                    try:
                        with _suspended(block):
                            step, value = generator.asend, (yield value)
                    except BaseException as error:
                        step, value = generator.athrow, error

    return wrapper


_LAZY: dict[type, Any] = {CoroutineType: _coroutine, GeneratorType: _generator, AsyncGeneratorType: _async_generator}
