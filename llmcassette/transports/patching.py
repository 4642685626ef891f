"""Puts wrappers on the methods of client libraries, each when it is imported, and keeps them there."""

import functools
import threading
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakSet

import wrapt

Function = Callable[..., Any]


class Target(NamedTuple):
    module: str
    owner: str
    method: str
    wrap: Callable[[Function], Function]


class Patches:
    def __init__(self, targets: Sequence[Target]) -> None:
        self._targets = targets
        self._found: dict[tuple[type, Target], Function | None] = {}  # with the wrapper last seen there
        self._ours: WeakSet[Function] = WeakSet()
        self._lock = threading.RLock()
        self._hooked = False

    def install(self) -> None:
        """Also restores a wrapper that another patcher, such as vcrpy, has covered or removed."""
        with self._lock:
            first, self._hooked = not self._hooked, True
            for (owner, target), wrapper in list(self._found.items()):
                if getattr(owner, target.method) is not wrapper:
                    self._patch(owner, target)
            for target in self._targets if first else ():
                wrapt.register_post_import_hook(functools.partial(self._imported, target), target.module)

    def _imported(self, target: Target, module: ModuleType) -> None:
        owner = getattr(module, target.owner, None)
        owner = getattr(owner, "_baseclass", owner)  # the real class, if vcrpy's stub stands in for it just now
        if owner is not None and hasattr(owner, target.method):
            self._patch(owner, target)

    def _patch(self, owner: type, target: Target) -> None:
        below = getattr(owner, target.method)
        wrapper = owner.__dict__.get(target.method)
        if wrapper not in self._ours:
            wrapper = functools.wraps(below)(target.wrap(below))
            self._ours.add(wrapper)
            setattr(owner, target.method, wrapper)
        self._found[owner, target] = wrapper


def past_vcrpy(function: Function) -> Function:
    """The innermost cassette decides, so our live calls skip a vcrpy cassette that is open around ours."""
    is_stub = getattr(function, "__globals__", {}).get("__name__", "").startswith("vcr.stubs")
    return getattr(function, "__wrapped__", function) if is_stub else function
