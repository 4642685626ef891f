"""Takes apart instances of data classes and exceptions, and puts them together without running their classes' code.

So no constructor or validator runs on what a file holds, and none can refuse a value that scrubbing has changed.
"""

import dataclasses
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

State = dict[str, Any]
Raised = Exception | SystemExit  # what a tool does itself, unlike an interruption
_RECORDS = {("types", "SimpleNamespace"), ("subprocess", "CompletedProcess")}
_CONTAINERS = (dict, list, set, frozenset, tuple, str, bytes, int, float)  # they hold more than their attributes


def field_names(cls: Any) -> Collection[str] | None:
    """Those that each instance has. None if its instances are not plain data."""
    if hasattr(cls, "__del__"):
        return None
    if issubclass(cls, Raised):
        return ("args",)
    if (cls.__module__, cls.__name__) in _RECORDS:
        return ()
    if _is_model(cls):
        return list(cls.model_fields)
    if issubclass(cls, _CONTAINERS):
        return getattr(cls, "_fields", None) if issubclass(cls, tuple) else None
    if dataclasses.is_dataclass(cls):
        return [each.name for each in dataclasses.fields(cls) if each.init]
    if hasattr(cls, "__attrs_attrs__"):
        return [each.name for each in cls.__attrs_attrs__ if each.init]
    return None


def state_of(value: Any) -> State:
    """For an instance of a class that has `field_names`."""
    cls = type(value)
    if isinstance(value, tuple):
        return dict(zip(cls._fields, value, strict=True))
    if _is_model(cls):
        return _model_state(value)
    state = {"args": list(value.args)} if isinstance(value, Raised) else {}
    if isinstance(value, ExceptionGroup):
        state["args"] = [value.message, list(value.exceptions)]
    return state | attributes_of(value)


def attributes_of(value: object) -> State:
    cls, state = type(value), {}
    for name, slot in _slots(cls).items():
        with suppress(AttributeError):  # it is not set
            held = slot.__get__(value)
            if held is not None or slot.__objclass__.__module__ != "builtins":  # there, None stands for not set
                state[name] = held
    return state | {name: each for name, each in getattr(value, "__dict__", {}).items() if not _is_derived(cls, name)}


def built(cls: Any, state: State) -> object:
    names = field_names(cls)
    if names is None:
        raise ValueError(f"{cls.__qualname__} is no dataclass, pydantic model, named tuple, enum or exception")
    if lacking := [name for name in names if name not in state]:
        raise ValueError(f"{cls.__qualname__} has the field {lacking[0]!r}, which is not stored")
    if issubclass(cls, tuple):
        return tuple.__new__(cls, [state[name] for name in names])
    if _is_model(cls):
        return _model(cls, state)
    state = dict(state)
    if issubclass(cls, Raised):
        value: object = _exception(cls, state.pop("args"))
    else:
        value = SimpleNamespace() if cls is SimpleNamespace else object.__new__(cls)
    slots = _slots(cls)
    for name, each in state.items():
        if name in slots:
            slots[name].__set__(value, each)
        else:
            vars(value)[name] = each
    return value


def _slots(cls: type) -> dict[str, MemberDescriptorType]:
    """Also those of built-in exceptions, such as `errno`. An `AttributeError` needs its object only for hints."""
    bases = (base for base in reversed(cls.__mro__) if base not in (BaseException, BaseExceptionGroup, AttributeError))
    members = ((name, each) for base in bases for name, each in vars(base).items() if not name.startswith("__"))
    return {name: each for name, each in members if isinstance(each, MemberDescriptorType)}


def _is_derived(cls: type, name: str) -> bool:
    return name == "__orig_class__" or isinstance(getattr(cls, str(name), None), cached_property)


def _exception(cls: type[BaseException], args: list[Any]) -> BaseException:
    if issubclass(cls, ExceptionGroup):
        error: BaseException = BaseExceptionGroup.__new__(cls, *args)
    else:
        built_in = next(base for base in cls.__mro__ if base.__module__ == "builtins")
        error = built_in.__new__(cls)  # type: ignore[call-overload]
    vars(BaseException)["args"].__set__(error, tuple(args))
    return error


def _is_model(cls: type) -> bool:
    return any(base.__module__ == "pydantic.main" and base.__name__ == "BaseModel" for base in cls.__mro__)


def _model_state(model: Any) -> State:
    names = type(model).model_fields
    hidden = {
        "$extra": model.__pydantic_extra__,
        "$private": model.__pydantic_private__,
        "$unset": [name for name in names if name not in model.model_fields_set],
    }
    fields = {name: each for name, each in vars(model).items() if name in names}
    return fields | {name: each for name, each in hidden.items() if each}


def _model(cls: Any, state: State) -> object:
    extra = state.get("$extra", {} if cls.model_config.get("extra") == "allow" else None)
    fields = {name: state[name] for name in cls.model_fields}
    model = object.__new__(cls)
    pydantics_own: Any = next(base for base in cls.__mro__ if base.__module__.startswith("pydantic."))
    pydantics_own.__setstate__(
        model,
        {
            "__dict__": fields,
            "__pydantic_fields_set__": {*fields, *(extra or ())} - {*state.get("$unset", ())},
            "__pydantic_extra__": extra,
            "__pydantic_private__": state.get("$private", {} if cls.__private_attributes__ else None),
        },
    )
    return model
