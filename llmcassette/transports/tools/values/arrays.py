"""numpy's arrays and scalars, as nested lists with their `dtype`."""

import sys
from importlib import import_module
from typing import Any

from .... import lazy_re
from .objects import State

NAMES = ("ndarray", "numpy scalar")
_DTYPE = lazy_re.compile(
    r"bool|u?int(?:8|16|32|64)|float(?:16|32|64)|complex(?:64|128)|object"
    r"|[<>|][USiuf]\d{1,6}|(?:datetime|timedelta)64\[\w+\]"
)


def taken_apart(value: Any) -> tuple[str, State] | None:
    """Its name in a file and its parts, or None if it is nothing that we can store."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not (type(value) is numpy.ndarray or isinstance(value, numpy.generic)):
        return None
    if not _DTYPE.fullmatch(dtype := str(value.dtype)):
        return None
    if type(value) is not numpy.ndarray:
        return "numpy scalar", {"dtype": dtype, "value": value.item()}
    return "ndarray", {"dtype": dtype, "shape": list(value.shape), "value": value.tolist()}


def built(name: str, state: State) -> object:
    numpy = import_module("numpy")
    if not _DTYPE.fullmatch(state["dtype"]):
        raise ValueError(f"the dtype {state['dtype']!r} is not supported")
    dtype = numpy.dtype(state["dtype"])
    if dtype.kind in "US":  # scrubbing or `bind` may have made a text longer
        dtype = numpy.promote_types(dtype, numpy.array(state["value"], dtype.kind).dtype)
    array = numpy.array(state["value"], dtype)
    return array.reshape(state["shape"]) if name == "ndarray" else array[()]
