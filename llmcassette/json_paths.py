"""Places in a JSON value, named by dotted paths in which `*` stands for any key or index."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .json_text import Json, JsonObject

Slot = tuple[Any, Any]  # a dict and a key, or a list and an index


def values(value: Json, path: str) -> list[Json]:
    return _followed(value, path.split("."))


def _followed(value: Json, steps: list[str]) -> list[Json]:
    found = [value]
    for step in steps:
        nodes, found = found, []
        for node in nodes:
            if isinstance(node, dict):
                if step == "*":
                    found += node.values()
                elif step in node:
                    found.append(node[step])
            elif isinstance(node, list):
                if step == "*":
                    found += node
                elif step.isdecimal() and int(step) < len(node):
                    found.append(node[int(step)])
        if not found:
            break
    return found


def places(value: Json, path: str) -> list[Slot]:
    """Where the `values` are, so that they can be changed."""
    *steps, last = path.split(".")
    return [(parent, key) for parent in _followed(value, steps) for key in _keys(parent, last)]


def _keys(node: Json, step: str) -> Iterable[str | int]:
    if isinstance(node, dict):
        if step == "*":
            return node
        return [step] if step in node else []
    if isinstance(node, list):
        if step == "*":
            return range(len(node))
        return [int(step)] if step.isdecimal() and int(step) < len(node) else []
    return []


def first(value: Json, *paths: str) -> Json:
    """The first value at these paths that is not null."""
    for path in paths:
        for found in values(value, path):
            if found is not None:
                return found
    return None


def objects(value: Json, path: str) -> list[JsonObject]:
    return [found for found in values(value, path) if isinstance(found, dict)]


def strings(value: Json, *paths: str) -> Iterator[str]:
    return (found for path in paths for found in values(value, path) if isinstance(found, str))


def all_places(value: Json) -> Iterator[Slot]:
    """At any depth, a parent before its children, in an order that does not depend on that of an object's keys."""
    if isinstance(value, dict | list):
        for key in sorted(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from all_places(value[key])


def map_strings(value: Json, change: Callable[[str], str], *, keys: bool = False) -> Json:
    """A copy of `value` with every string changed, and with `keys` every key too."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key) if keys else key: map_strings(item, change, keys=keys) for key, item in value.items()}
    if isinstance(value, list):
        return [item if type(item) is float else map_strings(item, change, keys=keys) for item in value]
    return value
