"""`@llmcassette.tool`. It may stand in production code, so it imports none of the rest, and patches nothing."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from types import MethodType
from typing import Any, TypeVar

from .errors import CassetteError

Function = Callable[..., Any]
Marked = TypeVar("Marked", bound=Function)
_MARK = "_llmcassette_tool"

# From a tool to what is called in its place just now. The first cassette that is opened puts its own here.
route: Callable[[Function], Function] = lambda function: function  # noqa: E731


def tool(function: Marked, /) -> Marked:
    """Within a cassette, the function's calls are recorded and replayed. Outside of one, it is just the function.

    In a replay its body does not run, and a call with other arguments is a `CassetteMiss`. Put it directly above the
    `def`, below a framework's own decorator.
    """
    return _marked(function)  # type: ignore[no-any-return]


def is_marked(function: object) -> bool:
    """Not so for another decorator's wrapper, which has merely copied the attribute."""
    return getattr(function, _MARK, None) is function


def _marked(target: Any) -> Any:
    if isinstance(target, staticmethod | classmethod):
        return type(target)(_marked(target.__func__))
    if isinstance(target, MethodType):
        return MethodType(_marked(target.__func__), target.__self__)
    if isinstance(target, functools.partial):
        partial = functools.partial(_marked(target.func), *target.args, **target.keywords)
        vars(partial).update(vars(target))
        return partial
    if not (inspect.isfunction(target) or inspect.isbuiltin(target)):
        raise CassetteError(
            f"@llmcassette.tool takes a function or a method, not a {type(target).__name__}. "
            "Put it directly above the `def`, below any other decorator."
        )
    if is_marked(target):
        return target
    wrapper = functools.wraps(target)(_wrapper_of(target))
    setattr(wrapper, _MARK, wrapper)
    return wrapper


def _wrapper_of(function: Function) -> Function:
    """Of the same kind, since frameworks ask what kind a tool is."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return route(function)(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return await route(function)(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        __tracebackhide__ = True
        return (yield from route(function)(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        __tracebackhide__ = True
        items = route(function)(*args, **kwargs)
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

    if inspect.isasyncgenfunction(function):
        return async_generator
    if inspect.isgeneratorfunction(function):
        return generator
    return coroutine if inspect.iscoroutinefunction(function) else plain
