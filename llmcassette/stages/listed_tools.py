"""The option `tools`: the functions that it stands for."""

import functools
import pkgutil
from collections.abc import Iterable
from contextlib import suppress
from types import FunctionType, MethodType

from msgspec import Struct

from ..errors import CassetteError
from ..marked_tools import is_marked

# Where a tool object keeps its function: those of LangChain and google-adk, pydantic-ai, and fastmcp.
_HOLDERS = ("func", "coroutine", "function", "fn")


class ListedTools(Struct, frozen=True, dict=True):
    """In another process, it is the functions that have the same names there."""

    functions: tuple[FunctionType, ...] = ()
    names: tuple[str, ...] = ()  # in their place, once it has been pickled

    def __reduce__(self) -> tuple[type["ListedTools"], tuple[tuple[()], tuple[str, ...]]]:
        names = tuple(f"{each.__module__}:{each.__qualname__}" for each in self.functions)
        return ListedTools, ((), self.names + names)

    @functools.cached_property
    def here(self) -> frozenset[FunctionType]:
        found = set(self.functions)
        for name in self.names:
            with suppress(ImportError, AttributeError, ValueError):  # then this process cannot call it by name either
                found.update(checked_tools(pkgutil.resolve_name(name)))
        return frozenset(found)


def checked_tools(given: object) -> tuple[FunctionType, ...]:
    # A tool object may be a pydantic model, and so iterable.
    is_several = isinstance(given, Iterable) and not isinstance(given, str) and not _functions_in(given)
    found: list[FunctionType] = []
    for item in given if is_several else [given]:  # type: ignore[attr-defined]
        functions = _functions_in(item)
        if not functions:
            raise CassetteError(
                f"the option tools must be a list of functions or methods that are written in Python, but holds a "
                f"{type(item).__name__}. Pass the function that does its work, such as Search._run or Search.__call__, "
                "or one of your own that calls it."
            )
        found += [each for each in functions if not is_marked(each)]
    return tuple(dict.fromkeys(found))


def _functions_in(item: object) -> list[FunctionType]:
    if type(item) is FunctionType:
        return [item]
    if isinstance(item, MethodType | staticmethod | classmethod):
        return _functions_in(item.__func__)
    if isinstance(item, type):
        return []
    # `__wrapped__` is for the Agents SDK's tools, and for decorators that are objects. A partial has `func`.
    held = [getattr(item, name, None) for name in _HOLDERS]
    inner = [each for each in held if isinstance(each, FunctionType | MethodType | functools.partial)]
    if not inner and (wrapped := getattr(item, "__wrapped__", None)):
        inner = [wrapped]
    return [function for each in inner for function in _functions_in(each)]
