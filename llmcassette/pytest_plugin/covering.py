"""The cassettes of marked tests and of their fixtures."""

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any

import pytest

from ..cassette import Cassette
from ..decorator import TEMPLATE, place_of
from ..errors import CassetteError
from ..session import default_paths, placeholder_keys, test_context


def _arguments(item: Any) -> tuple[Any, dict[str, Any]]:
    """The path and options of the markers and the decorator, the nearest last."""
    path = None
    options: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("llmcassette"))):
        if len(marker.args) > 1:
            raise CassetteError("the llmcassette marker takes one path, and its options by name")
        options |= marker.kwargs
        path = options.pop("path", None) or next(iter(marker.args), path)
    if template := getattr(item.function, TEMPLATE, None):
        path, options = template._path or path, options | template._options
    return path, options


def cassette_of(item: Any) -> Cassette:
    return Cassette(*_arguments(item))._named(functools.partial(default_paths.default_location, *place_of(item)))


def keys_of(item: Any) -> Callable[[], None]:
    try:
        return placeholder_keys.hold(cassette_of(item)._new_session().key_variables())
    except CassetteError:  # the test itself reports it
        return lambda: None


def shared_fixture(item: Any, fixturedef: Any, request: pytest.FixtureRequest) -> Generator[None, Any, None]:
    """Wraps the setup of a fixture that outlives the test. It gets cassettes of its own, for its setup and its
    teardown, so that they do not depend on which test happens to run first or last."""
    source, names, _ = place_of(item)
    if fixturedef.scope in ("session", "package"):
        source = getattr(getattr(inspect.unwrap(fixturedef.func), "__code__", None), "co_filename", source)
    classes = names[:-1] if fixturedef.scope == "class" else []
    case = ""
    if hasattr(request, "param"):
        is_plain = isinstance(request.param, str | int | float | None)
        case = f"[{request.param if is_plain else request.param_index}]"  # type: ignore[attr-defined]

    def cassette(phase: str) -> Cassette:
        default = functools.partial(default_paths.default_location, source, [*classes, fixturedef.argname, phase], case)
        return Cassette(None, _arguments(item)[1])._named(default)

    setup, teardown = cassette("setup"), cassette("teardown")

    def open_teardown() -> None:
        test_id, test_context.current.test_id = test_context.current.test_id, None
        try:
            teardown._open(held=True)
        finally:
            test_context.current.test_id = test_id

    request.addfinalizer(teardown._close)  # finalizers run in reverse
    setup._open(held=True)
    outcome = yield
    try:
        setup._close(outcome.exception)
    except BaseException as error:
        outcome.force_exception(error)
    request.addfinalizer(open_teardown)
