"""Makes a function in `tools=` a tool for a while. It gets other code, so that every reference to it is reached."""

import functools
import inspect
import threading
from collections.abc import Callable, Collection
from types import CodeType, FunctionType

from .routing import route

_ROUTE = "_llmcassette_route"
# The wrappers of `marked_tools`, as text: a function's code must have as many free variables as its closure has cells.
_TEMPLATE = """
def enclosing({cells}):
    {prefix}def tool(*args, _llmcassette_route, **kwargs):
        {nonlocal_cells}
        __tracebackhide__ = True
        call = _llmcassette_route()
        {body}
    return tool
"""
_PLAIN = "return call(*args, **kwargs)"
_COROUTINE = "return await call(*args, **kwargs)"
_GENERATOR = "return (yield from call(*args, **kwargs))"
_ASYNC_GENERATOR = """
        items = call(*args, **kwargs)
        step = items.asend(None)
        while True:
            try:
                item = await step
            except StopAsyncIteration:
                return
            try:
                step = items.asend((yield item))
            except GeneratorExit:
                await items.aclose()
                raise
            except BaseException as error:
                step = items.athrow(error)
"""


class _Swap:
    def __init__(self, original: FunctionType) -> None:
        self.original = original  # a copy of the function as it was
        self.blocks = 0  # that list it, and are open


_swaps: dict[FunctionType, _Swap] = {}
_lock = threading.RLock()


def swap(functions: Collection[FunctionType]) -> Callable[[object], None]:
    """Until the function that it returns is called, as one of `on_detach`."""
    with _lock:
        for function in functions:
            if function not in _swaps:
                _swaps[function] = _Swap(_swapped(function))
            _swaps[function].blocks += 1

    def undo(_error: object) -> None:
        with _lock:
            for function in functions:
                _swaps[function].blocks -= 1
                if not _swaps[function].blocks:
                    _restore(function, _swaps.pop(function).original)

    return undo


def _swapped(function: FunctionType) -> FunctionType:
    """Gives the copy. Another thread may call the function after any of these steps."""
    code = function.__code__
    original = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    original.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(original, function)
    original.__dict__ = vars(function).copy()
    vars(function)["__wrapped__"] = original  # where its signature and source are now looked for
    function.__kwdefaults__ = (function.__kwdefaults__ or {}) | {_ROUTE: functools.partial(route, original, function)}
    function.__code__ = _code_like(code)
    return original


def _restore(function: FunctionType, original: FunctionType) -> None:
    function.__code__ = original.__code__
    function.__kwdefaults__ = original.__kwdefaults__
    vars(function).pop("__wrapped__", None)
    if "__wrapped__" in vars(original):
        vars(function)["__wrapped__"] = vars(original)["__wrapped__"]


@functools.lru_cache(maxsize=256)
def _code_like(code: CodeType) -> CodeType:
    if code.co_flags & inspect.CO_ASYNC_GENERATOR:
        prefix, body = "async ", _ASYNC_GENERATOR
    elif code.co_flags & inspect.CO_COROUTINE:
        prefix, body = "async ", _COROUTINE
    else:
        prefix, body = "", _GENERATOR if code.co_flags & inspect.CO_GENERATOR else _PLAIN
    cells = ", ".join(f"cell_{number}" for number in range(len(code.co_freevars)))
    source = _TEMPLATE.format(cells=cells, nonlocal_cells=cells and f"nonlocal {cells}", prefix=prefix, body=body)
    return _inner(_inner(compile(source, "<llmcassette tool>", "exec"))).replace(co_name=code.co_name)


def _inner(code: CodeType) -> CodeType:
    return next(each for each in code.co_consts if isinstance(each, CodeType))
