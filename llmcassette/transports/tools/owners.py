"""What a call is made on besides its arguments, and by whom. `stages/tool_owners.py` tells equal calls apart by it."""

import itertools
import os
import threading
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from types import FunctionType, ModuleType
from weakref import WeakKeyDictionary

from ...core.callers import caller
from ...scrub.secret_patterns import ends_like_a_secret
from ..cassette_view import OpenCassette
from .annotations import captured_by
from .values import objects, texts

_MOST_PARTS = 64  # of one object
# By `id`, beside the object, which keeps that from being used again.
_first_seen: WeakKeyDictionary[OpenCassette, dict[int, tuple[object, frozenset[str]]]] = WeakKeyDictionary()
_callers: WeakKeyDictionary[object, int] = WeakKeyDictionary()
_next_number = itertools.count().__next__


def traits_of(owners: Iterable[object], cassette: OpenCassette) -> frozenset[str]:
    """Digests of their plain values as the block first saw them, since a replay lacks what a tool's body changes."""
    traits: frozenset[str] = frozenset()
    for owner in owners:
        if cassette not in _first_seen:
            _first_seen[cassette] = {}
            cassette.on_detach.append(lambda _error: _first_seen.pop(cassette, None))
        seen = _first_seen.get(cassette, {})
        if id(owner) not in seen:
            seen[id(owner)] = owner, frozenset(f"{zlib.crc32(each.encode()):08x}" for each in _described(owner))
        traits |= seen[id(owner)][1]
    return traits


def name_of_caller() -> str:
    """A thread of a pool works for anyone, so each of its calls counts as another caller's."""
    running = caller()
    if isinstance(running, threading.Thread) and running is not threading.main_thread():
        return f"{os.getpid()} {_next_number()}"
    with suppress(TypeError):  # a loop's callback runs in no task
        return f"{os.getpid()} {_callers.setdefault(running, _next_number())}"
    return f"{os.getpid()} {_next_number()}"


def _described(owner: object) -> Iterator[str]:
    """The nearest parts first."""
    waiting = deque[tuple[str, object]]([("", captured_by(owner) if isinstance(owner, FunctionType) else owner)])
    for _ in range(_MOST_PARTS):
        if not waiting:
            return
        path, value = waiting.popleft()
        if value is None or type(value) in (str, int, bool) or texts.text_type_of(value) or isinstance(value, Enum):
            yield f"{path}={value!a}"
        else:
            parts = _parts_of(value)
            yield f"{path}:{(value if isinstance(value, type) else type(value)).__name__} {len(parts)}"
            waiting += [(f"{path}.{name}", part) for name, part in parts if not ends_like_a_secret(name)]


def _parts_of(value: object) -> list[tuple[str, object]]:
    if isinstance(value, type | ModuleType):
        return []
    if isinstance(value, list | tuple):
        return [(str(position), each) for position, each in enumerate(value[:_MOST_PARTS])]
    with suppress(Exception):  # it may be a proxy of anything, or be changed by another thread
        parts = value if isinstance(value, dict) else objects.attributes_of(value)
        return [(str(name), each) for name, each in itertools.islice(parts.items(), _MOST_PARTS)]
    return []
