"""`use` as a decorator, on every kind of function and on classes."""

import functools
import inspect
import os
import sys
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, NamedTuple

from .arguments import Arguments
from .assembly import Assembly
from .block import Block
from .core import test_context
from .core.test_context import TestContext, TestName
from .default_paths import split_test_id
from .errors import CassetteError
from .real_files import real_files
from .transports import open_cassettes

_DECORATION = "_llmcassette"  # an attribute of the wrapper, which the pytest plugin looks for too
_unittest_id: ContextVar[str | None] = ContextVar("llmcassette_test_id", default=None)

Observer = Callable[[Assembly], None]
# Gives the block for one call with these arguments, or None if the plugin has opened it.
Opener = Callable[[tuple[Any, ...]], AbstractContextManager[Block | None]]
Wrapping = Callable[[Opener, Callable[..., Any]], Callable[..., Any]]


@dataclass
class Decoration:
    """One function, and what `use` was given for it."""

    target: Callable[..., object]
    arguments: Arguments  # a decorator on the class may add options later
    on_open: Observer


def decoration_of(function: object) -> Decoration | None:
    return getattr(function, _DECORATION, None)


def current_test() -> TestContext:
    """Within a decorated test that pytest is not running, its id is the one that the decorator gave it."""
    test = test_context.current()
    return test if test.test_id or not _unittest_id.get() else test._replace(test_id=_unittest_id.get())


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
    wrapper = functools.wraps(target)(wrap(functools.partial(_opening, decoration), target))
    setattr(wrapper, _DECORATION, decoration)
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
            own.arguments = own.arguments._replace(options={**arguments.options, **own.arguments.options})
    return cls


class _Naming(NamedTuple):
    name: TestName  # what a cassette without a path is named after
    own_id: str | None = None  # only for a test that pytest is not running


def _is_running(function: object, test: TestContext) -> bool:
    """Whether our plugin is running this function as its test."""
    return test.function is not None and inspect.unwrap(test.function) is function


def _dotted(qualified_name: str) -> list[str]:
    return qualified_name.replace(".<locals>", "").split(".")


def _naming(function: object, test: TestContext, instance: object) -> _Naming:
    if test.name and _is_running(function, test):
        return _Naming(test.name)
    name = getattr(function, "__name__", type(function).__name__)
    source = getattr(getattr(function, "__code__", None), "co_filename", name)
    if test.test_id and not test.name:  # pytest runs without our plugin
        running = split_test_id(test.test_id)
        if running.names[-1] == name:
            return _Naming(running._replace(source=source))
    names = _dotted(getattr(function, "__qualname__", name))
    if test.test_id or not name.startswith("test"):
        return _Naming(TestName(source, names))
    if hasattr(instance, "_testMethodName"):  # a unittest case, which may have inherited the method
        case = type(instance)
        source = getattr(sys.modules.get(case.__module__), "__file__", None) or source
        names = [*_dotted(case.__qualname__), instance._testMethodName]
    own_id = "::".join([os.path.relpath(source).replace(os.sep, "/"), *names])
    return _Naming(TestName(source, names), own_id)


def _is_notebook_cell(source: str) -> bool:
    with real_files():
        return not os.path.exists(source) or "ipykernel_" in source


@contextmanager
def _as_test(own_id: str | None) -> Iterator[None]:
    __tracebackhide__ = True
    previous = _unittest_id.get()  # a token would not serve a generator that ends in another context
    _unittest_id.set(own_id or previous)
    try:
        yield
    finally:
        _unittest_id.set(previous)


@contextmanager
def _opening(decoration: Decoration, args: tuple[Any, ...]) -> Iterator[Block | None]:
    __tracebackhide__ = True
    function, test = inspect.unwrap(decoration.target), test_context.current()
    if test.is_covered and _is_running(function, test) and decoration_of(test.function) is decoration:
        yield None
        return
    instance = args[0] if args else None
    name, own_id = _naming(function, test, instance)
    if _is_notebook_cell(name.source):
        name = name._replace(source="notebook")
    unittest_outcome = getattr(instance, "_outcome", None) if own_id else None
    with _as_test(own_id):
        test = current_test()
        if unittest_outcome:
            test = test._replace(has_failed=lambda: not unittest_outcome.success)
        assembly = decoration.arguments._replace(name=name).assembled(test)
        decoration.on_open(assembly)
        try:
            yield Block(assembly)
        except BaseException as error:
            is_skip = type(error).__name__ in ("SkipTest", "Skipped", "XFailed")
            if is_skip or getattr(unittest_outcome, "expecting_failure", False):
                assembly.mark_finished()
            raise


def _function(opening: Opener, target: Callable[..., Any]) -> Callable[..., Any]:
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


def _coroutine(opening: Opener, target: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with opening(args) as block:
            async with block or nullcontext():
                return await target(*args, **kwargs)

    return wrapper


def _suspended(block: Block | None) -> AbstractContextManager[None]:
    return open_cassettes.suspended(block.cassette) if block else nullcontext()


def _generator(opening: Opener, target: Callable[..., Any]) -> Callable[..., Any]:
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


def _async_generator(opening: Opener, target: Callable[..., Any]) -> Callable[..., Any]:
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


_LAZY: dict[type, Wrapping] = {
    CoroutineType: _coroutine,
    GeneratorType: _generator,
    AsyncGeneratorType: _async_generator,
}
