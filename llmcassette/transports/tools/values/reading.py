"""From JSON to the value that `writing` was given. A file that is not as it should be may raise any `Exception`."""

from collections import Counter, OrderedDict, defaultdict, deque
from enum import Enum, Flag

from ....json_text import Json
from . import arrays, errors, http_messages, objects, texts
from .classes import Classes
from .writing import FACTORIES, TYPE

_CONTAINERS = {cls.__name__: cls for cls in (tuple, set, frozenset, dict, OrderedDict, Counter, deque, bytearray)}


def rebuilt(stored: Json, classes: Classes) -> object:
    found: dict[str, type | None] = {}

    def read(node: Json) -> object:
        if isinstance(node, list):
            return [read(each) for each in node]
        if not isinstance(node, dict):
            return node
        state: objects.State = {key: read(each) for key, each in node.items()}
        if TYPE not in state:
            return state
        name = state.pop(TYPE)
        if name in _CONTAINERS:
            return _CONTAINERS[name](state["value"])
        if name == "defaultdict":
            return defaultdict(state["factory"] and FACTORIES[state["factory"]], state["value"])
        if name == "class":
            return _error_class(state["value"], classes)
        if name in errors.NAMES:
            return errors.built(name, state)
        if name in texts.BY_NAME:
            return texts.BY_NAME[name].read(state["value"])
        if name in arrays.NAMES:
            return arrays.built(name, state)
        if name in http_messages.NAMES:
            return http_messages.built(name, state)
        if name not in found:
            found[name] = classes.find(name)
        return _instance(name, found[name], state)

    return read(stored)


def _error_class(name: str, classes: Classes) -> type:
    cls = classes.find(name)
    if cls is None or not issubclass(cls, Exception):
        raise ValueError(f"{name} is no exception class that is loaded")
    return cls


def _instance(name: str, cls: type | None, state: objects.State) -> object:
    if cls is None:
        raise ValueError(
            f"the class {name} is not loaded. Import it before the call, or name it in the tool's return annotation"
        )
    if issubclass(cls, Flag) and "value" in state:
        return cls(int(state["value"]))
    if issubclass(cls, Enum):
        if state["name"] not in cls.__members__:
            raise ValueError(f"{cls.__name__} has no member {state['name']}")
        return cls.__members__[state["name"]]
    return objects.built(cls, state)
