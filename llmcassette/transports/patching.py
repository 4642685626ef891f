"""Puts a wrapper on a library's function when the library is imported, beneath whatever else patches it.

The function object itself gets new code. A mock or an instrumentation that keeps the original, before us or after us,
thus keeps our wrapper: it answers first, what it passes on reaches us, and undoing it cannot remove us.

If a name is gone, it may have become any of its neighbours, so these refuse to run within a cassette: the other methods
of its class, or else all that its module defines, or else all that its package offers.
"""

import functools
import gc
import importlib.util
import inspect
import pkgutil
import sys
import threading
from collections.abc import Callable, Sequence
from types import FunctionType, MethodDescriptorType, ModuleType, NoneType
from typing import Any, NamedTuple

import wrapt

from .refusal import refusing

Function = Callable[..., Any]


class Target(NamedTuple):
    module: str
    owner: str  # a class in it, or "" for the module itself
    method: str
    wrap: Callable[[Function], Function]
    is_optional: bool = False  # no call gets past us if the library lacks it
    instead: str = ""  # the method that other releases have in its place
    needs: tuple[str, ...] = ()  # other private names that the wrapper relies on, as "module:Class.method"

    @property
    def name(self) -> str:
        return ".".join(filter(None, (self.module, self.owner, self.method)))


def _calling(*args: Any, _llmcassette: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return _llmcassette(*args, **kwargs)


async def _awaiting(*args: Any, _llmcassette: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return await _llmcassette(*args, **kwargs)


_OUR_CODE = _calling.__code__, _awaiting.__code__


def is_patched(function: Any) -> bool:
    """False also for another patcher's wrapper around ours."""
    return type(function) is FunctionType and function.__code__ in _OUR_CODE


def _original(owner: Any, name: str) -> FunctionType | None:
    """The function that the library defines under this name, wherever a patcher may have put it."""
    is_module = isinstance(owner, ModuleType)
    namespace = getattr(sys.modules.get(owner.__name__ if is_module else owner.__module__), "__dict__", None)
    qualname = name if is_module else f"{owner.__qualname__}.{name}"

    def is_it(each: Any) -> bool:
        if type(each) is not FunctionType:  # not `isinstance`, which wrapt's proxies pass
            return False
        return each.__code__.co_qualname == qualname or (is_patched(each) and each.__qualname__ == qualname)

    present: Any = vars(owner).get(name)
    if type(present) in (NoneType, MethodDescriptorType):  # inherited or compiled
        return None
    if is_it(inner := inspect.unwrap(present, stop=is_it)):
        return inner  # type: ignore[no-any-return]
    homes = [namespace, *(each.__globals__ for each in vars(owner).values() if type(each) is FunctionType)]
    return next(filter(is_it, gc.get_referrers(*homes[: 1 if is_module else None])), None)


def _set(owner: Any, name: str, value: Function) -> None:
    try:
        setattr(owner, name, value)
    except TypeError:  # a compiled class, such as pycurl's
        import ctypes

        gc.get_referents(vars(owner))[0][name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


def _owner(module: ModuleType, name: str) -> Any:
    """The library's own class, also while vcrpy or pytest-recording has put a stand-in under its name."""
    owner = getattr(module, name, None)
    if getattr(owner, "__module__", "").startswith("pytest_recording"):
        real = (each for each in object.__subclasses__() if (each.__module__, each.__name__) == (module.__name__, name))
        return next(real, owner)
    return getattr(owner, "_baseclass", owner)


def _patch(owner: Any, name: str, wrap: Callable[[Function], Function]) -> Function:
    function = _original(owner, name)
    if function is None or function.__closure__:  # inherited, compiled, or bound to cells that new code would lack
        below = getattr(owner, name)
        _set(owner, name, wrapper := functools.wraps(below)(wrap(below)))
        return wrapper
    if not is_patched(function):
        below = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
        below.__kwdefaults__ = function.__kwdefaults__
        vars(function)["__signature__"] = inspect.signature(function)
        function.__kwdefaults__ = {"_llmcassette": wrap(below)}
        function.__code__ = (_awaiting if inspect.iscoroutinefunction(function) else _calling).__code__
    return function


def _exists(full_name: str) -> bool:
    try:
        pkgutil.resolve_name(full_name)
    except (ImportError, AttributeError):
        return False
    return True


def _refuse_all_in(holder: type | ModuleType, missing: str) -> None:
    home = f"{holder.__name__ if isinstance(holder, ModuleType) else holder.__module__}."
    for name, member in list(vars(holder).items()):
        is_special = name.startswith("__") and name != "__call__"
        if is_special or not isinstance(member, type | FunctionType) or not f"{member.__module__}.".startswith(home):
            continue
        if isinstance(member, FunctionType):
            _patch(holder, name, functools.partial(refusing, missing))
        elif isinstance(holder, ModuleType):
            _refuse_all_in(member, missing)


class Patches:
    def __init__(self, targets: Sequence[Target]) -> None:
        self._targets: dict[str, list[Target]] = {}
        for target in targets:
            self._targets.setdefault(target.module, []).append(target)
        self._unhooked = [*self._targets]
        self._modules: dict[str, ModuleType] = {}  # those that are patched
        self._lock = threading.RLock()
        self.patched: dict[tuple[Any, str], Function] = {}

    def install(self) -> None:
        with self._lock:
            # pyfakefs, for one, unloads modules, which are then imported anew.
            if not self._modules.items() <= sys.modules.items():
                for name, module in list(self._modules.items()):
                    if module is not sys.modules.get(name):
                        del self._modules[name]
                        self._unhooked.append(name)
            while self._unhooked:
                name = self._unhooked.pop(0)
                wrapt.register_post_import_hook(functools.partial(self._imported, name), name)
                if (package := name.rpartition(".")[0]) and not all(each.is_optional for each in self._targets[name]):
                    wrapt.register_post_import_hook(functools.partial(self._package_imported, name), package)

    def _package_imported(self, name: str, package: ModuleType) -> None:
        if name not in sys.modules and hasattr(package, "__path__") and importlib.util.find_spec(name) is None:
            _refuse_all_in(package, name)

    def _imported(self, name: str, module: ModuleType) -> None:
        self._modules[name] = module
        gone: list[tuple[type | ModuleType, str]] = []
        for target in self._targets[name]:
            owner = _owner(module, target.owner) if target.owner else module
            if lacking := [each for each in target.needs if not _exists(each)]:
                gone.append((owner or module, lacking[0].replace(":", ".")))
            elif owner is not None and hasattr(owner, target.method):
                self.patched[owner, target.method] = _patch(owner, target.method, target.wrap)
            elif not target.is_optional and not hasattr(owner, target.instead):
                gone.append((owner or module, target.name))
        for holder, missing in gone:
            _refuse_all_in(holder, missing)
