"""The cassettes of a fixture that outlives a marked test."""

import inspect
from collections.abc import Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

from ..arguments import Arguments
from ..block import Block
from ..core.test_context import TestName
from .current_test import CURRENT_TEST
from .identity import name_of
from .marked_arguments import arguments_of

if TYPE_CHECKING:
    from _pytest.fixtures import FixtureDef


def in_own_cassettes(
    item: pytest.Item, fixturedef: "FixtureDef[object]", request: pytest.FixtureRequest
) -> Generator[None, Any, None]:
    """Wraps the fixture's setup.

    Its setup and its teardown each get a cassette, so that they do not depend on which test runs first or last.
    """
    source, names, _ = name_of(item)
    if fixturedef.scope in ("session", "package"):
        source = getattr(getattr(inspect.unwrap(fixturedef.func), "__code__", None), "co_filename", source)
    classes = names[:-1] if fixturedef.scope == "class" else []
    case = ""
    if hasattr(request, "param"):
        is_plain = isinstance(request.param, str | int | float | None)
        case = f"[{request.param if is_plain else request.param_index}]"  # type: ignore[attr-defined]

    current = request.config.stash[CURRENT_TEST]
    options = {**arguments_of(item).options, "faults": ()}  # those are the test's
    values = {name: request.getfixturevalue(name) for name in fixturedef.argnames}
    teardown = ExitStack()

    def block(phase: str) -> Block:
        arguments = Arguments(None, options, TestName(source, [*classes, fixturedef.argname, phase], case))
        with current.for_no_test():
            assembly = arguments.assembled(current.context(), binds_fixtures=False)
        # Of the fixtures that `bind` names, it can have only those that it asks for.
        assembly.bind({name: values[name] for name in assembly.setup.bound_fixtures if name in values})
        return Block(assembly, ambient=True)

    request.addfinalizer(teardown.close)  # finalizers run in reverse
    setup = block("setup")
    outcome = yield
    try:
        setup.close(outcome.exception)
    except BaseException as error:
        outcome.force_exception(error)
    request.addfinalizer(lambda: teardown.enter_context(block("teardown")))
