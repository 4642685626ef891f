"""anyio's test runner and portals serve many callers, and end when anything but an `Exception` passes through them."""

from typing import Any

from ...errors import CassetteMiss
from .. import open_cassettes
from ..patching import Function, Target


def _is_miss(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(_is_miss(each) or isinstance(each, Exception) for each in error.exceptions)
    return isinstance(error, CassetteMiss)


def _call_in_runner(below: Function) -> Function:
    async def call(runner: Any, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True

        async def outcome() -> tuple[Any, BaseException | None]:
            __tracebackhide__ = True
            open_cassettes.forget_closed()
            try:
                return await function(*args, **kwargs), None
            except BaseException as error:
                if isinstance(error, Exception) or not _is_miss(error):
                    raise
                return None, error

        result, miss = await below(runner, outcome)
        if miss:
            raise miss
        return result

    return call


def _call_in_portal(below: Function) -> Function:
    async def call(*args: Any, **kwargs: Any) -> None:
        open_cassettes.forget_closed()
        try:
            await below(*args, **kwargs)
        except BaseException as error:  # the caller has it already, through its future
            if not _is_miss(error):
                raise

    return call


TARGETS = [
    Target("anyio._backends._asyncio", "TestRunner", "_call_in_runner_task", _call_in_runner, is_optional=True),
    Target("anyio.from_thread", "BlockingPortal", "_call_func", _call_in_portal, is_optional=True),
]
