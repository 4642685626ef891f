"""Which test an item is, and whether it uses us. The repetitions that pytest-repeat makes are all one test."""

import re
from typing import TYPE_CHECKING

import pytest

from ..core.test_context import TestName

if TYPE_CHECKING:
    from _pytest.nodes import Node

REPETITION = "__pytest_repeat_step_number"  # the parameter that pytest-repeat adds


def plain_name(node: pytest.Item | pytest.Collector) -> str:
    """`test_it[a]` for `test_it[a-2-3]`, the second of three repetitions."""
    case = getattr(node, "callspec", None)
    if case is None or REPETITION not in case.params:
        return node.name
    name, _, parameters = node.name.partition("[")
    match = re.fullmatch(rf"(.*)(?:^|-){case.params[REPETITION] + 1}-\d+(-.*|)\]", parameters)
    if match is None:
        return node.name
    rest = match[1] + match[2] if match[1] else match[2][1:]
    return f"{name}[{rest}]" if rest or parameters.startswith("-") else name


def id_of(node: pytest.Item | pytest.Collector) -> str:
    name = plain_name(node)
    return node.nodeid if name == node.name else node.nodeid.replace(f"::{node.name}", f"::{name}")


def name_of(item: pytest.Item) -> TestName:
    name, bracket, parameters = plain_name(item).partition("[")
    return TestName(str(item.path), [*groups_around(item), name], bracket + parameters)


def groups_around(node: pytest.Item | pytest.Collector) -> list[str]:
    """The classes, or other collectors, between it and its file."""
    chain = node.listchain()[:-1]
    files = [at for at, each in enumerate(chain) if isinstance(each, pytest.File)]
    return [each.name for each in chain[files[-1] + 1 :]] if files else []


def is_covered(item: pytest.Item) -> bool:
    """Whether the test has our decorator, marker or fixture."""
    if "llm_cassette" in fixtures_of(item) or getattr(decoration_on(item), "covers_fixtures", False):
        return True
    node: Node | None = item
    while node and not node.own_markers:  # most tests have none, and pytest is slow to find that out
        node = node.parent
    return bool(node and node.get_closest_marker("llmcassette"))


def fixtures_of(item: pytest.Item) -> list[str]:
    return getattr(item, "fixturenames", [])


def decoration_on(item: pytest.Item) -> object:
    return getattr(item.obj, "_llmcassette", None) if isinstance(item, pytest.Function) else None
