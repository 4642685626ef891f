"""The cassettes of marked tests and of their fixtures."""

import inspect
import os
from collections.abc import Callable, Generator
from contextlib import ExitStack
from typing import Any

import pytest

from ..arguments import Arguments
from ..block import Block
from ..core.test_context import TestName
from ..decorator import ARGUMENTS
from ..default_paths import marked_path
from ..errors import CassetteError
from ..stages import placeholder_keys
from .running import RUNNING, name_of


def arguments_of(item: Any) -> Arguments:
    """The path and options of the markers and the decorator, the nearest last."""
    path = steps = None
    options: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("llmcassette"))):
        if len(marker.args) > 1:
            raise CassetteError("the llmcassette marker takes one path, and its options by name")
        options |= marker.kwargs
        path = options.pop("path", None) or next(iter(marker.args), path)
    if path is not None:
        library = {**item.config.stash[RUNNING].context().options, **options}.get("cassette_library_dir")
        path = marked_path(path, str(item.path), library) if isinstance(library, str | os.PathLike | None) else path
    for given in getattr(item.function, ARGUMENTS, ()):
        path, options, steps = given.path or path, options | given.options, given.steps
    return Arguments.of(path, options, name_of(item))._replace(steps=steps)


def keys_of(item: Any) -> Callable[[], None]:
    try:
        assembly = arguments_of(item).assembled(item.config.stash[RUNNING].context())
        return placeholder_keys.place(assembly.terms.key_variables)
    except CassetteError:  # the test itself reports it
        return lambda: None


def shared_fixture(item: Any, fixturedef: Any, request: pytest.FixtureRequest) -> Generator[None, Any, None]:
    """Wraps the setup of a fixture that outlives the test. It gets cassettes of its own, for its setup and its
    teardown, so that they do not depend on which test happens to run first or last."""
    source, names, _ = name_of(item)
    if fixturedef.scope in ("session", "package"):
        source = getattr(getattr(inspect.unwrap(fixturedef.func), "__code__", None), "co_filename", source)
    classes = names[:-1] if fixturedef.scope == "class" else []
    case = ""
    if hasattr(request, "param"):
        is_plain = isinstance(request.param, str | int | float | None)
        case = f"[{request.param if is_plain else request.param_index}]"  # type: ignore[attr-defined]

    running = request.config.stash[RUNNING]
    options = {**arguments_of(item).options, "faults": ()}  # those are the test's
    teardown = ExitStack()

    def block(phase: str) -> Block:
        arguments = Arguments(None, options, TestName(source, [*classes, fixturedef.argname, phase], case))
        with running.for_no_test():
            return Block(arguments.assembled(running.context()), ambient=True)

    request.addfinalizer(teardown.close)  # finalizers run in reverse
    setup = block("setup")
    outcome = yield
    try:
        setup.close(outcome.exception)
    except BaseException as error:
        outcome.force_exception(error)
    request.addfinalizer(lambda: teardown.enter_context(block("teardown")))
