"""Puts a wrapper on a library's function when the library is imported, beneath whatever else patches it.

The function object itself gets new code. A mock or an instrumentation that keeps the original, before us or after us,
thus keeps our wrapper: it answers first, what it passes on reaches us, and undoing it cannot remove us.

If a name is gone, it may have become any of its neighbours, so these refuse to run within a cassette: the other methods
of its class, or else all that its module defines, or else all that its package offers.
"""

import functools
import importlib.util
import inspect
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, ModuleType, NoneType
from typing import Any

import wrapt
from msgspec import Struct
from wrapt.importer import ImportHookFinder  # type: ignore[import-untyped]

from .refusal import refusing

Function = Callable[..., Any]
_IMMUTABLE_TYPE = 1 << 8  # among a class's `__flags__`
_OURS = "_llmcassette_wrapper"  # marks a wrapper of ours that stands in place of the function
_MOST_WRAPPERS = 8  # around one function


class Target(Struct, frozen=True):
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


def _held_by(wrapper: object) -> Iterator[object]:
    """Where a wrapper may keep the function that it passes calls to."""
    with suppress(Exception):  # a lazy proxy may raise anything
        yield wrapper.__wrapped__  # type: ignore[attr-defined]
    if type(wrapper) is FunctionType:
        for cell in wrapper.__closure__ or ():
            with suppress(ValueError):  # it is empty
                yield cell.cell_contents
        yield from wrapper.__defaults__ or ()
        yield from (wrapper.__globals__.get(name) for name in wrapper.__code__.co_names)
    elif not isinstance(wrapper, type):  # such as a mock that wraps it, or vcrpy's descriptor
        yield from list(getattr(wrapper, "__dict__", {}).values())


def _original(owner: Any, name: str) -> FunctionType | None:
    """The function that the library defines under this name, also from within other patchers' wrappers."""
    qualname = name if isinstance(owner, ModuleType) else f"{owner.__qualname__}.{name}"

    def is_it(each: Any) -> bool:
        if type(each) is not FunctionType:  # not `isinstance`, which wrapt's proxies pass
            return False
        is_named = each.__code__.co_qualname == qualname or (is_patched(each) and each.__qualname__ == qualname)
        return is_named and _is_from_package_of(owner, each)

    layer: list[Any] = [vars(owner).get(name)]
    for _ in range(_MOST_WRAPPERS):
        if found := next(filter(is_it, layer), None):
            return found  # type: ignore[no-any-return]
        layer = list({id(held): held for each in layer for held in _held_by(each) if callable(held)}.values())
    return next(filter(is_it, list(vars(owner).values())), None)  # a patcher may keep it under another name


def _is_from_package_of(owner: Any, function: FunctionType) -> bool:
    home: str = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
    return bool(function.__globals__.get("__name__", "").partition(".")[0] == home.partition(".")[0])


def _is_hidden(owner: Any, name: str) -> bool:
    """Whether another patcher has put something in its place from which the library's function cannot be had."""
    present = vars(owner).get(name)
    if type(present) in (NoneType, MethodDescriptorType, BuiltinFunctionType):  # inherited or compiled
        return False
    if type(present) is FunctionType and (_is_from_package_of(owner, present) or _OURS in vars(present)):
        return False
    return _original(owner, name) is None


def _is_stand_in(owner: object, target: Target) -> bool:
    """Whether a mock, or a fake that lacks the method, has taken the place of the whole class."""
    if not isinstance(owner, type):
        return not isinstance(owner, ModuleType | None)
    return owner.__module__.partition(".")[0] != target.module.partition(".")[0] and not hasattr(owner, target.method)


def _replaced_by_subclass(compiled: type, module: ModuleType) -> type:
    """A compiled class, such as pycurl's, takes no patch. Instances that exist already stay as they are."""
    subclass = type(compiled.__name__, (compiled,), {"__module__": compiled.__module__, "__slots__": ()})
    for each in [module, *sys.modules.values()]:  # some have imported it by name
        if type(each) is ModuleType and vars(each).get(compiled.__name__) is compiled:
            setattr(each, compiled.__name__, subclass)
    return subclass


def _owners(module: ModuleType, name: str) -> list[Any]:
    """What to patch for a class's name, also while vcrpy or pytest-recording has put a stand-in under it."""
    if type(module).__module__ == "pytest_recording.network":
        module = sys.modules["pytest_recording.network"].pycurl
    owner = getattr(module, name, None) if name else module
    if not isinstance(owner := getattr(owner, "_baseclass", owner), type):
        return [owner]
    if owner.__flags__ & _IMMUTABLE_TYPE:
        owner = _replaced_by_subclass(owner, module)
    compiled: type | None = owner.__base__
    if compiled and compiled.__flags__ & _IMMUTABLE_TYPE and compiled.__name__ == name:
        siblings: list[type] = compiled.__subclasses__()  # some may be older than ours
        return [owner, *(each for each in siblings if each is not owner)]
    return [owner]


def _patch(owner: Any, name: str, wrap: Callable[[Function], Function]) -> Function:
    function = _original(owner, name)
    if function is None or function.__closure__:  # inherited, compiled, or bound to cells that new code would lack
        below = getattr(owner, name)
        wrapper = functools.wraps(below)(wrap(below))
        vars(wrapper)[_OURS] = True
        setattr(owner, name, wrapper)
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


hidden: dict[Target, ModuleType] = {}  # by a mock, so not patched yet. Each new cassette tries again.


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
            for target, module in list(hidden.items()):
                del hidden[target]
                self._patch_or_refuse([target], module)
            while self._unhooked:
                name = self._unhooked.pop(0)
                wrapt.register_post_import_hook(functools.partial(self._imported, name), name)
                if (package := name.rpartition(".")[0]) and not all(each.is_optional for each in self._targets[name]):
                    wrapt.register_post_import_hook(functools.partial(self._package_imported, name), package)
            # pytester, for one, restores `sys.meta_path`, and wrapt adds its finder only once.
            if not any(isinstance(finder, ImportHookFinder) for finder in sys.meta_path):
                sys.meta_path.insert(0, ImportHookFinder())
                for name in self._targets.keys() & sys.modules.keys():
                    wrapt.notify_module_loaded(sys.modules[name])

    def _package_imported(self, name: str, package: ModuleType) -> None:
        if name not in sys.modules and hasattr(package, "__path__") and importlib.util.find_spec(name) is None:
            _refuse_all_in(package, name)

    def _imported(self, name: str, module: ModuleType) -> None:
        self._modules[name] = module
        self._patch_or_refuse(self._targets[name], module)

    def _patch_or_refuse(self, targets: list[Target], module: ModuleType) -> None:
        gone = [(target, missing) for target in targets if (missing := self._apply(target, module))]
        for target, missing in gone:
            _refuse_all_in(_owners(module, target.owner)[0] or module, missing)

    def _apply(self, target: Target, module: ModuleType) -> str | None:
        """Returns the name that the library lacks, if we cannot do without it."""
        if lacking := next((each for each in target.needs if not _exists(each)), None):
            return lacking.replace(":", ".")
        for owner in _owners(module, target.owner):
            has_method = owner is not None and hasattr(owner, target.method)
            if _is_stand_in(owner, target) or (has_method and _is_hidden(owner, target.method)):
                hidden[target] = module
            elif has_method:
                self.patched[owner, target.method] = _patch(owner, target.method, target.wrap)
            elif not target.is_optional and not hasattr(owner, target.instead):
                return target.name
        return None
