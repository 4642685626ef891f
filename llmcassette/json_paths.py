"""Places in a JSON value, named by dotted paths in which `*` stands for any key or index."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

Place = tuple[Any, Any]  # a dict and a key, or a list and an index


@lru_cache(maxsize=1024)
def _steps(path: str) -> tuple[str, ...]:
    return tuple(path.split("."))


def places(value: Any, path: str) -> list[Place]:
    found: list[Place] = [((value,), 0)]
    for step in _steps(path):
        parents, found = found, []
        for parent, key in parents:
            node = parent[key]
            if isinstance(node, dict):
                if step == "*":
                    found += [(node, name) for name in node]
                elif step in node:
                    found.append((node, step))
            elif isinstance(node, list):
                if step == "*":
                    found += [(node, index) for index in range(len(node))]
                elif step.isdecimal() and int(step) < len(node):
                    found.append((node, int(step)))
        if not found:
            break
    return found


def values(value: Any, path: str) -> list[Any]:
    """What is at the `places`."""
    found = [value]
    for step in _steps(path):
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


def first(value: Any, *paths: str) -> Any:
    """The first value at these paths that is not null."""
    for path in paths:
        if type(value) is dict and path.isidentifier():
            if (found := value.get(path)) is not None:
                return found
            continue
        for found in values(value, path):
            if found is not None:
                return found
    return None


def objects(value: Any, path: str) -> list[dict[str, Any]]:
    if not _may_lead_anywhere(value, path):
        return []
    return [found for found in values(value, path) if isinstance(found, dict)]


def strings(value: Any, *paths: str) -> Iterator[str]:
    for path in paths:
        if _may_lead_anywhere(value, path):
            for found in values(value, path):
                if isinstance(found, str):
                    yield found


def _may_lead_anywhere(value: Any, path: str) -> bool:
    return type(value) is not dict or (step := _steps(path)[0]) in value or step == "*"


def map_strings(value: Any, change: Callable[[str], str], *, keys: bool = False) -> Any:
    """A copy of `value` with every string changed, and with `keys` every key too."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key) if keys else key: map_strings(item, change, keys=keys) for key, item in value.items()}
    if isinstance(value, list):
        return [item if type(item) is float else map_strings(item, change, keys=keys) for item in value]
    return value
