"""`use` as a decorator, on every kind of function and on classes."""

import functools
import inspect
import os
import sys
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from .cassette import Cassette, unittest_id
from .errors import CassetteError
from .session import default_paths, test_context
from .transports import open_cassettes

TEMPLATE = "_llmcassette"  # the attribute by which the pytest plugin finds a test's decorator


def decorate(template: Cassette, target: Any) -> Any:
    if isinstance(target, staticmethod | classmethod):
        return type(target)(decorate(template, target.__func__))
    if inspect.isclass(target):
        return _decorate_class(template, target)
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
    wrapper = functools.wraps(target)(wrap(functools.partial(_block, template, target), target))
    setattr(wrapper, TEMPLATE, template)
    return wrapper


def _decorate_class(template: Cassette, cls: type) -> type:
    """Its test methods, inherited ones too; if it has none, its public methods."""
    members = {name: inspect.getattr_static(cls, name) for name in dir(cls) if not name.startswith("_")}
    functions = {
        name: member for name, member in members.items() if inspect.isfunction(getattr(member, "__func__", member))
    }
    tests = [name for name in functions if name.startswith("test")]
    for name in tests or [name for name in functions if name in vars(cls)]:
        if not hasattr(getattr(cls, name), TEMPLATE):
            setattr(cls, name, decorate(template, functions[name]))
    return cls


@contextmanager
def _block(template: Cassette, target: Any, args: tuple[Any, ...]) -> Iterator[Any]:
    """Gives the context manager for one call of `target`."""
    __tracebackhide__ = True
    function = inspect.unwrap(target)
    item, test_id, own_id = test_context.current.item, test_context.test_id(), None
    name = getattr(function, "__name__", type(function).__name__)
    source = getattr(getattr(function, "__code__", None), "co_filename", name)
    names, parameters = getattr(function, "__qualname__", name).replace(".<locals>", "").split("."), ""
    if item is not None and inspect.unwrap(getattr(item, "function", object)) is function:
        if test_context.current.covering and getattr(item.function, TEMPLATE, None) is template:
            yield nullcontext()
            return
        source, names, parameters = place_of(item)
    elif item is None and test_id and default_paths.split_test_id(test_id)[1][-1] == name:
        _, names, parameters = default_paths.split_test_id(test_id)
    elif name.startswith("test") and not test_id:
        if args and hasattr(args[0], "_testMethodName"):  # a unittest case, which may have inherited the method
            case = type(args[0])
            source = getattr(sys.modules.get(case.__module__), "__file__", None) or source
            names = [*case.__qualname__.replace(".<locals>", "").split("."), args[0]._testMethodName]
        own_id = "::".join([os.path.relpath(source).replace(os.sep, "/"), *names])
    if not os.path.exists(source) or "ipykernel_" in source:  # a notebook's cell
        source = "notebook"
    previous = unittest_id.get()
    unittest_id.set(own_id or previous)
    try:
        cassette = template._named(functools.partial(default_paths.default_location, source, names, parameters))
        if outcome := getattr(args[0], "_outcome", None) if own_id and args else None:
            cassette._subtest_failed = lambda: not outcome.success
        yield cassette
    finally:
        unittest_id.set(previous)


def place_of(item: Any) -> tuple[str, list[str], str]:
    """A pytest item's file, the names of its classes and function, and its parameters in brackets."""
    name, bracket, parameters = item.name.partition("[")
    classes = [node.name for node in item.listchain()[:-1] if isinstance(node, sys.modules["pytest"].Class)]
    return str(item.path), [*classes, name], bracket + parameters


Block = Callable[[tuple[Any, ...]], AbstractContextManager[Any]]


def _function(block: Block, target: Any) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with block(args) as manager, ExitStack() as stack:
            cassette = stack.enter_context(manager)
            result = target(*args, **kwargs)
            wrap = _LAZY.get(type(result))
            if wrap is None or cassette is None:
                return result
            # Its calls are yet to come, so the cassette stays open until the result is used up or dropped.
            stack.pop_all()
            rest = _Rest(cassette)
            continued = wrap(lambda _: nullcontext(rest), lambda: result)()
            weakref.finalize(continued, rest.drop)
            return continued

    return wrapper


class _Rest:
    """The rest of a block whose cassette is open already."""

    def __init__(self, cassette: Cassette) -> None:
        self._cassette = cassette
        self._waiting = ExitStack()
        self._waiting.enter_context(_suspended(cassette))

    def drop(self) -> None:
        self._waiting.close()
        self._cassette._close(failed=True)

    def __enter__(self) -> Cassette:
        self._waiting.close()
        return self._cassette

    def __exit__(self, *error: Any) -> None:
        self._cassette.__exit__(*error)

    async def __aenter__(self) -> Cassette:
        return self.__enter__()

    async def __aexit__(self, *error: Any) -> None:
        await self._cassette.__aexit__(*error)


def _coroutine(block: Block, target: Any) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with block(args) as cassette:
            async with cassette:
                return await target(*args, **kwargs)

    return wrapper


def _suspended(cassette: Cassette | None) -> AbstractContextManager[None]:
    return open_cassettes.suspended(cassette._latest) if cassette else nullcontext()


def _generator(block: Block, target: Any) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with block(args) as manager, manager as cassette:
            generator = target(*args, **kwargs)
            step, value = generator.send, None
            while True:
                try:
                    value = step(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    with _suspended(cassette):
                        step, value = generator.send, (yield value)
                except BaseException as error:
                    step, value = generator.throw, error

    return wrapper


def _async_generator(block: Block, target: Any) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with block(args) as manager:
            async with manager as cassette:
                generator = target(*args, **kwargs)
                step, value = generator.asend, None
                while True:
                    try:
                        value = await step(value)
                    except StopAsyncIteration:
                        return
                    try:
                        with _suspended(cassette):
                            step, value = generator.asend, (yield value)
                    except BaseException as error:
                        step, value = generator.athrow, error

    return wrapper


_LAZY: dict[type, Callable[[Block, Any], Any]] = {
    CoroutineType: _coroutine,
    GeneratorType: _generator,
    AsyncGeneratorType: _async_generator,
}
