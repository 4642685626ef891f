"""Finds the class that a file names, among those that are loaded. It imports nothing."""

import ast
import builtins
import sys
import typing
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from .. import annotations
from .objects import field_names


def name_of(cls: type) -> str:
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    return f"{module}:{cls.__qualname__}"


class Classes:
    """For one tool."""

    def __init__(self, hints: Iterable[object]) -> None:
        """Among the `hints` are the classes that the tool's return annotation names."""
        self._hints = [each for each in hints if isinstance(each, type)]

    def find(self, name: str) -> type | None:
        if found := _in_its_module(name):
            return found
        if found := next((each for each in self._hinted if name_of(each) == name), None):
            return found
        own_name = name.partition(":")[2].rpartition("<locals>.")[2]
        moved = [each for each in self._hinted if each.__qualname__.rpartition("<locals>.")[2] == own_name]
        if len(moved) == 1:
            return moved[0]
        # One that is defined in a function is there once for each run of that function. The latest is in use.
        loaded = [each for each in _all_classes() if name_of(each) == name]
        return loaded[-1] if loaded else self._parametrized(name)

    def _parametrized(self, name: str) -> type | None:
        """pydantic makes a class such as `Page[float]` at its first use, which may be in the tool's body."""
        generic_name, bracket, parameters = name.partition("[")
        generic: Any = self.find(generic_name) if bracket else None
        if not hasattr(generic, "__pydantic_generic_metadata__"):
            return None
        namespace = {each.__name__: each for each in self._hinted}
        namespace = (
            vars(typing) | vars(builtins) | getattr(sys.modules.get(generic.__module__), "__dict__", {}) | namespace
        )
        with suppress(SyntaxError, LookupError, TypeError):
            found: type = generic[_type_in(ast.parse(parameters.removesuffix("]"), mode="eval").body, namespace)]
            return found
        return None

    @cached_property
    def _hinted(self) -> list[type]:
        """With the classes of their fields."""
        found = dict.fromkeys(self._hints)
        waiting = list(found)
        while waiting:
            new = [each for each in dict.fromkeys(_of_fields(waiting.pop())) if each not in found]
            found.update(dict.fromkeys(new))
            waiting += new
        return list(found)


def _type_in(node: ast.expr, namespace: annotations.Namespace) -> Any:
    match node:
        case ast.Tuple(items):
            return tuple(_type_in(each, namespace) for each in items)
        case ast.Subscript(ast.Name("list" | "dict" | "set" | "tuple" | "Union" | "Optional" as name), parameters):
            return (vars(typing) | vars(builtins))[name][_type_in(parameters, namespace)]
        case ast.Name("NoneType"):
            return type(None)
        case ast.Name(name) if isinstance(namespace.get(name), type):
            return namespace[name]
        case ast.Name(name):
            namesakes = [each for each in _all_classes() if each.__name__ == name]
            if len(namesakes) == 1:
                return namesakes[0]
    raise LookupError


def _in_its_module(name: str) -> type | None:
    module, _, path = name.partition(":")
    found: object = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def _of_fields(cls: type) -> Iterator[type]:
    names = field_names(cls) or ()
    for base in cls.__mro__ if names else ():
        namespace = getattr(sys.modules.get(base.__module__), "__dict__", {})
        with suppress(NameError):  # from Python 3.14 on, an annotation is evaluated when it is read
            declared = (each for name, each in getattr(base, "__annotations__", {}).items() if name in names)
            named = (found for each in declared for found in annotations.named_in(each, namespace))
            yield from (each for each in named if isinstance(each, type))


def _all_classes() -> list[type]:
    """Those with one base are in the order in which they were made."""
    found: list[type] = [object]
    seen: set[int] = set()
    for cls in found:
        subclasses: list[type] = type.__subclasses__(cls)
        found += [each for each in subclasses if id(each) not in seen]
        seen.update(map(id, subclasses))
    return found
