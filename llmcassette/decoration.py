"""What `use` was given for a function, and the block that a call of that function runs in."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from .arguments import Arguments
from .assembly import Assembly
from .block import Block, SharedBlock
from .core import test_context
from .core.test_context import TestContext, TestName
from .default_paths import split_test_id
from .real_files import real_files
from .transports import open_cassettes

ATTRIBUTE = "_llmcassette"  # of the wrapper, which the pytest plugin looks for too
CLASS_FIXTURES = ("setUpClass", "tearDownClass")
own_test: ContextVar[TestContext | None] = ContextVar(
    "llmcassette_test", default=None
)  # one that pytest is not running

Observer = Callable[[Assembly], None]


class Decoration(Struct):
    """One function, and what `use` was given for it."""

    target: Callable[..., object]
    arguments: Arguments  # a decorator on the class may add options later
    on_open: Observer

    @property
    def covers_fixtures(self) -> bool:
        """A script's steps are for the calls of the function itself."""
        return self.arguments.steps is None

    def assembled(self, instance: object) -> Assembly:
        """For one call. `instance` is its first argument."""
        test = current_test()
        name, is_helper, own_id = _naming(inspect.unwrap(self.target), test, instance)
        if _is_notebook_cell(name.source):
            name = name._replace(source="notebook")
        if own_id:
            test = test._replace(test_id=own_id, may_span_tests=False, proofs={})
        assembly = replace(self.arguments, name=name, is_helper=is_helper).assembled(test)
        self.on_open(assembly)
        return assembly

    @contextmanager
    def opening(self, args: tuple[Any, ...]) -> Iterator[Block | SharedBlock]:
        __tracebackhide__ = True
        test = current_test()
        if isinstance(test.block, Block) and test.block.is_open and decoration_of(test.function) is self:
            with open_cassettes.in_front(test.block.cassette):
                yield SharedBlock(test.block)
            return
        assembly = self.assembled(args[0] if args else None)
        with _as_test(assembly.setup.test if assembly.setup.test.test_id != test.test_id else None):
            try:
                yield Block(assembly)
            except BaseException as error:
                if type(error).__name__ in ("SkipTest", "Skipped", "XFailed"):
                    assembly.mark_finished()
                raise


def decoration_of(function: object) -> Decoration | None:
    decoration = getattr(function, ATTRIBUTE, None)
    return decoration if isinstance(decoration, Decoration) else None


def current_test() -> TestContext:
    return own_test.get() or test_context.current()


@contextmanager
def _as_test(test: TestContext | None) -> Iterator[None]:
    __tracebackhide__ = True
    previous = own_test.get()  # a token would not serve a generator that ends in another context
    own_test.set(test or previous)
    try:
        yield
    finally:
        own_test.set(previous)


class _Naming(NamedTuple):
    name: TestName  # what a cassette without a path is named after
    is_helper: bool = False  # so any test may call it
    own_id: str | None = None  # only for a test that pytest is not running


def _naming(function: object, test: TestContext, instance: object) -> _Naming:
    if test.name and test.function is not None and inspect.unwrap(test.function) is function:
        return _Naming(test.name)
    name = getattr(function, "__name__", type(function).__name__)
    source = getattr(getattr(function, "__code__", None), "co_filename", name)
    if name in CLASS_FIXTURES and isinstance(instance, type):
        return _Naming(_member(instance, name, source))
    if test.test_id and not test.name:  # pytest runs without our plugin
        running = split_test_id(test.test_id)
        if running.names[-1] == name:
            return _Naming(running._replace(source=source))
    own = TestName(source, _dotted(getattr(function, "__qualname__", name)))
    if test.test_id or not name.startswith("test"):
        return _Naming(own, is_helper=True)
    if hasattr(instance, "_testMethodName"):  # a unittest case
        own = _member(type(instance), instance._testMethodName, source)
    return _Naming(own, own_id="::".join([os.path.relpath(own.source).replace(os.sep, "/"), *own.names]))


def _member(cls: type, name: str, source: str) -> TestName:
    """Named after the class that runs it, which may have inherited it."""
    source = getattr(sys.modules.get(cls.__module__), "__file__", None) or source
    return TestName(source, [*_dotted(cls.__qualname__), name])


def _dotted(qualified_name: str) -> list[str]:
    return qualified_name.replace(".<locals>", "").split(".")


def _is_notebook_cell(source: str) -> bool:
    with real_files():
        return not os.path.exists(source) or "ipykernel_" in source
