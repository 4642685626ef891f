"""From a value to JSON. It goes by exact types, since an instance of a subclass would not come back as one."""

import math
from collections import Counter, OrderedDict, defaultdict, deque
from enum import Enum
from typing import Any

from .... import json_text
from ....json_text import Json, JsonObject
from . import arrays, errors, http_messages, objects, texts
from .classes import Classes, name_of

TYPE = "$type"
FACTORIES = {cls.__name__: cls for cls in (list, dict, set, int, float, str, bool)}  # of a defaultdict
_DEEPEST = 50
_MOST_BITS = 14_000  # Python refuses to write a longer number


class Unwritable(Exception):
    """Its message says why, to follow "because"."""


def written(value: object, classes: Classes | None = None) -> Json:
    """With `classes`, each class in it must be one that these find again."""
    return _Writer(classes, is_error=isinstance(value, objects.Raised)).value(value, 0)


class _Writer:
    def __init__(self, classes: Classes | None, *, is_error: bool) -> None:
        self._classes, self._is_error = classes, is_error
        self._checked: set[type] = set()

    def value(self, value: Any, depth: int) -> Json:
        cls = type(value)
        if value is None or cls is str or cls is bool or (cls is float and math.isfinite(value)):
            return value
        if cls is int and value.bit_length() <= _MOST_BITS:
            return value
        if depth > _DEEPEST:
            raise Unwritable(f"it holds itself, or is over {_DEEPEST} levels deep")
        if cls is list:
            return [self.value(each, depth + 1) for each in value]
        if cls is dict and TYPE not in value and all(type(key) is str for key in value):
            return {key: self.value(each, depth + 1) for key, each in value.items()}
        return self._container(value, depth + 1) or _as_text(value) or self._instance(value, depth + 1)

    def _container(self, value: Any, depth: int) -> JsonObject | None:
        cls, is_argument = type(value), self._classes is None
        if cls is tuple or (cls is deque and value.maxlen is None):
            content = self.value(list(value), depth)
        elif cls in (set, frozenset):
            content = sorted(self.value(list(value), depth), key=json_text.dumps)
        elif cls in (dict, OrderedDict):
            content = self.value([list(pair) for pair in value.items()], depth)
            if cls is dict and is_argument:  # equal dicts make equal calls
                content.sort(key=json_text.dumps)
        elif cls is Counter:
            content = self.value(dict(value), depth)
        elif cls is defaultdict and value.default_factory in (None, *FACTORIES.values()):
            factory = value.default_factory and value.default_factory.__name__
            return {TYPE: "defaultdict", "factory": factory, "value": self.value(dict(value), depth)}
        elif cls is bytearray:
            content = self.value(bytes(value), depth)
        else:
            return None
        return {TYPE: cls.__name__, "value": content}

    def _instance(self, value: Any, depth: int) -> JsonObject:
        cls = type(value)
        if parts := arrays.taken_apart(value) or (self._is_error and _parts_within_error(value)):
            name, state = parts
        elif isinstance(value, type) and issubclass(value, Exception):  # as in the errors of `decimal`
            name, state = "class", {"value": self._name(value)}
        elif isinstance(value, Enum):  # a combination of flags has no name of its own
            is_member = value.name in cls.__members__
            name, state = self._name(cls), {"name": value.name} if is_member else {"value": value.value}
        elif objects.field_names(cls) is not None:
            name, state = self._name(cls), objects.state_of(value)
        else:
            raise Unwritable(f"a {name_of(cls).replace(':', '.').removeprefix('builtins.')} is not plain data")
        found: JsonObject = {TYPE: name}
        for field, each in state.items():
            try:
                found[field] = self.value(each, depth)
            except Unwritable as why:
                place = "" if str(why).endswith(")") else f" (in {cls.__name__}.{field})"
                raise Unwritable(f"{why}{place}") from None
        return found

    def _name(self, cls: type) -> str:
        if self._classes is None:
            return cls.__name__  # it only has to match, wherever the class is moved
        if cls not in self._checked and self._classes.find(name_of(cls)) is not cls:
            raise Unwritable(f"a replay would take another class for {cls.__name__}, which has the same name")
        self._checked.add(cls)
        return name_of(cls)


def _parts_within_error(value: object) -> tuple[str, objects.State] | None:
    return errors.taken_apart(value) or http_messages.taken_apart(value)


def _as_text(value: object) -> JsonObject | None:
    kind = texts.text_type_of(value)
    return {TYPE: kind.name, "value": kind.write(value)} if kind else None
