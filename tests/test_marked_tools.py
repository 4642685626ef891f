"""The decorator by itself."""

import functools
import inspect

import pytest
from helpers import python

import llmcassette
from llmcassette import CassetteError


def plain(item: str, count: int = 1) -> str:
    """Books it."""


async def coroutine(item: str, *, count: int = 1) -> str:
    """Books it."""


def generator(item: str, /):
    yield item


async def async_generator(*items: str):
    yield items


@pytest.mark.parametrize("function", [plain, coroutine, generator, async_generator])
def test_a_framework_sees_the_same_function(function, path):
    def view(each):
        kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
        return each.__name__, each.__doc__, inspect.signature(each), inspect.getsource(each), [k(each) for k in kinds]

    before = view(function)
    assert view(llmcassette.tool(function)) == before
    with llmcassette.use(path, tools=[function]):
        assert view(function) == before


def test_it_imports_none_of_the_rest_and_patches_nothing():
    script = """
import sys, threading, llmcassette
start, finders = threading.Thread.start.__code__, list(sys.meta_path)
assert llmcassette.tool(lambda: 7)() == 7
assert (start, finders) == (threading.Thread.start.__code__, sys.meta_path)
print(*sorted(name for name in sys.modules if name.startswith(("llmcassette.", "msgspec", "wrapt"))))"""
    small = ("errors", "marked_tools", "own_modules", "real_files")
    assert python("-c", script).stdout.split() == [f"llmcassette.{name}" for name in small]


@pytest.mark.parametrize("target", [property(plain), functools.cache(plain), dict, "book"])
def test_what_is_no_function_is_refused(target):
    with pytest.raises(CassetteError, match="directly above the `def`"):
        llmcassette.tool(target)


def test_marking_twice_is_marking_once():
    marked = llmcassette.tool(plain)
    assert llmcassette.tool(marked) is marked
