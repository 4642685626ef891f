"""What a function is called in a cassette, and which of its arguments tell one call from another."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from ...json_text import JsonObject
from ...marked_tools import Function
from ...messages.tool_urls import ToolName
from . import annotations, frameworks
from .values.classes import Classes
from .values.objects import attributes_of
from .values.writing import Unwritable, written


@dataclass
class Given:
    """What one call gives to a tool."""

    arguments: JsonObject = field(default_factory=dict)  # by name, with defaults applied
    owners: list[object] = field(default_factory=list)  # `self`, a closure, and the application's data in contexts
    call_id: object = None  # that the model has given to this call, if a framework passes it on


class Tool:
    def __init__(self, function: Function) -> None:
        self.function, self.name = function, _name_of(function)
        self.url = self.name.url
        self._signature = annotations.signature_of(function)
        namespace, parameters = annotations.namespace_of(function), self._signature.parameters
        named = {name: [*annotations.named_in(each.annotation, namespace)] for name, each in parameters.items()}
        self._contexts = {name: named[name] for name in parameters if frameworks.takes_context(named[name])}
        self._call_ids = {name for name in parameters if frameworks.takes_call_id(named[name])}
        self._injected = {name for name, each in parameters.items() if frameworks.is_injected(each, named[name])}
        returned = annotations.named_in(self._signature.return_annotation, namespace)
        self.classes = Classes([*returned, *annotations.captured_by(function).values()])

    def given(self, args: Sequence[object], kwargs: Mapping[str, object], ignored: Collection[str]) -> Given:
        """An argument that cannot be written is an error, if it could matter."""
        bound, given = self._bound(args, kwargs), Given()
        if getattr(self.function, "__closure__", None):
            given.owners.append(self.function)
        for position, (name, value) in enumerate(bound.arguments.items()):
            is_self = position == 0 and (name == "self" or (name == "cls" and self._is_own_class(value)))
            if is_self:
                given.owners.append(value)
            elif name in self._call_ids:
                given.call_id = value
            elif frameworks.is_context(value):
                given.owners += frameworks.data_in(value)
                given.call_id = attributes_of(value).get("tool_call_id") or given.call_id
            elif name in self._contexts:
                given.owners += frameworks.data_in_annotated(value, self._contexts[name])
            else:
                given.arguments |= self._argument(bound.signature.parameters[name], value, ignored)
        return given

    def _argument(self, parameter: inspect.Parameter, value: object, ignored: Collection[str]) -> JsonObject:
        name = parameter.name
        try:
            return {name: written(_without_contexts(parameter, value))}
        except Unwritable as why:
            if name in ignored or name in self._injected or value is parameter.default:
                return {}
            raise Unwritable(
                f"its argument {name!r} cannot be stored, because {why}. Pass ignore=[{name!r}] if it makes "
                "no difference to the result, or else mark a function that takes plain data."
            ) from None

    def _bound(self, args: Sequence[object], kwargs: Mapping[str, object]) -> inspect.BoundArguments:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError:  # a decorator may pass arguments of its own to the function that it wraps
            try:
                bound = annotations.signature_of(self.function, follow_wrapped=False).bind(*args, **kwargs)
            except TypeError as error:
                raise WrongArguments from error
        bound.apply_defaults()
        return bound

    def _is_own_class(self, value: object) -> bool:
        owner = self.name.name.rpartition(".")[0].rpartition(".")[2]
        return isinstance(value, type) and any(base.__name__ == owner for base in value.__mro__)


class WrongArguments(Exception):
    """They do not fit the function, so calling it raises Python's own `TypeError` before its body runs."""


@lru_cache(maxsize=256)
def tool_of(function: Function) -> Tool:
    return Tool(function)


def _without_contexts(parameter: inspect.Parameter, value: object) -> object:
    if parameter.kind is parameter.VAR_POSITIONAL and isinstance(value, tuple):
        return [each for each in value if not frameworks.is_context(each)]
    if parameter.kind is parameter.VAR_KEYWORD and isinstance(value, dict):
        return {name: each for name, each in value.items() if not frameworks.is_context(each)}
    return value


def _name_of(function: Function) -> ToolName:
    """A factory of tools may have set `__name__` alone."""
    within, _, qualified = function.__qualname__.rpartition(".<locals>.")
    name = ".".join([*qualified.split(".")[:-1], function.__name__])
    module = "__main__" if function.__module__ == "__mp_main__" else function.__module__ or "builtins"
    return ToolName(name, module, within.replace(".<locals>", ""))
