"""Stops a suite's persister before it changes a file outside the folder that it was asked to write in."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

_folder: ContextVar[str | None] = ContextVar("llmcassette_writes", default=None)


class WritesElsewhere(BaseException):
    """Not an `Exception`, which the persister might catch."""


@contextmanager
def writing_only_in(folder: str) -> Iterator[None]:
    _listen()
    token = _folder.set(os.path.join(os.path.realpath(folder), ""))
    try:
        yield
    finally:
        _folder.reset(token)


@cache
def _listen() -> None:
    sys.addaudithook(_check)


def _check(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.remove", "os.rename") or (folder := _folder.get()) is None:
        return
    if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        return
    for target in arguments[: 2 if event == "os.rename" else 1]:
        path = folder if isinstance(target, int) else os.path.realpath(os.fsdecode(target))
        if not path.startswith(folder) and "__pycache__" not in path:
            raise WritesElsewhere
