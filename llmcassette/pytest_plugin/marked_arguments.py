"""What a test's markers and decorator ask for."""

import os
from collections.abc import Callable
from typing import Any

import pytest
from msgspec.structs import replace

from ..arguments import Arguments
from ..block import Block
from ..decoration import decoration_of
from ..default_paths import marked_path
from ..errors import CassetteError
from ..stages import placeholder_keys
from .current_test import CURRENT_TEST
from .identity import name_of


def arguments_of(item: pytest.Item) -> Arguments:
    """The path and options of the markers and the decorator, the nearest last."""
    path = steps = None
    options: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("llmcassette"))):
        if len(marker.args) > 1:
            raise CassetteError("the llmcassette marker takes one path, and its options by name")
        options |= marker.kwargs
        path = options.pop("path", None) or next(iter(marker.args), path)
    if path is not None:
        library = {**item.config.stash[CURRENT_TEST].context().options, **options}.get("cassette_library_dir")
        if isinstance(library, str | os.PathLike | None):  # opening the cassette reports any other
            path = marked_path(path, str(item.path), library)
    if decoration := decoration_of(getattr(item, "function", None)):
        path = decoration.arguments.path or path
        options |= decoration.arguments.options
        steps = decoration.arguments.steps
    return replace(Arguments.of(path, options, name_of(item)), steps=steps)


def open_block(item: pytest.Item, arguments: Arguments) -> Block:
    """The one that covers the test and its fixtures. `marked_test_end` closes it."""
    current = item.config.stash[CURRENT_TEST]
    assembly = arguments.assembled(current.context(), binds_fixtures=False)
    if decoration := decoration_of(getattr(item, "function", None)):
        decoration.on_open(assembly)
    current.block = Block(assembly, ambient=True)
    return current.block


def place_keys(item: pytest.Item) -> Callable[[], None]:
    """Sets the placeholder keys that the test's script will. Returns what takes them away."""
    try:
        assembly = arguments_of(item).assembled(item.config.stash[CURRENT_TEST].context(), binds_fixtures=False)
        return placeholder_keys.place(assembly.terms.key_variables)
    except CassetteError:  # the test itself reports it
        return lambda: None
