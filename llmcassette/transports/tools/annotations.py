"""What a function's annotations name, also where they are text, or name what is imported only for a type checker."""

import ast
import inspect
import sys
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

Namespace = Mapping[str, object]
_DEEPEST = 12  # an alias may refer to itself


def signature_of(function: Callable[..., object], *, follow_wrapped: bool = True) -> inspect.Signature:
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    try:
        return inspect.signature(function, follow_wrapped=follow_wrapped, **options)
    except ValueError:  # a compiled function may have none
        return inspect.signature(lambda *args, **kwargs: None)


def captured_by(function: Callable[..., object]) -> dict[str, object]:
    """The variables of enclosing functions that it uses."""
    function, found = inspect.unwrap(function), {}
    for position, cell in enumerate(getattr(function, "__closure__", None) or ()):
        with suppress(ValueError):  # it is empty
            found[function.__code__.co_freevars[position]] = cell.cell_contents
    return found


def namespace_of(function: Callable[..., object]) -> Namespace:
    return getattr(inspect.unwrap(function), "__globals__", {}) | captured_by(function)


def named_in(annotation: object, namespace: Namespace, depth: int = 0) -> Iterator[object]:
    """Each class and each piece of metadata in it. A name that is not defined is given as a string."""
    annotation = getattr(annotation, "__forward_arg__", annotation)
    origin = typing.get_origin(annotation)
    if depth > _DEEPEST or origin is Literal:
        return
    if isinstance(annotation, str):
        yield from _named_in_text(annotation, namespace, depth)
    elif type(annotation).__name__ == "TypeAliasType":
        with suppress(NameError):
            yield from named_in(annotation.__value__, namespace, depth + 1)  # type: ignore[attr-defined]
    elif origin is Annotated:
        inner, *metadata = typing.get_args(annotation)
        yield from named_in(inner, namespace, depth + 1)
        yield from (each for each in metadata if not isinstance(each, str))
    else:
        yield origin or annotation
        for argument in typing.get_args(annotation):
            yield from named_in(argument, namespace, depth + 1)


def _named_in_text(text: str, namespace: Namespace, depth: int) -> Iterator[object]:
    try:
        tree = ast.parse(text.strip("'\" "), mode="eval")
    except SyntaxError:
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute):
            first, *rest = path = ast.unparse(node).split(".")
            found = namespace.get(first)
            for name in rest:
                found = getattr(found, name, None)
            yield from [path[-1]] if found is None else named_in(found, namespace, depth + 1)
