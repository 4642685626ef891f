"""What frameworks hand to a tool besides its arguments. It is known by its names, so none of them is imported."""

import inspect
import sys
from collections.abc import Iterable, Mapping, Sequence

from ...randomness import is_random
from .values.objects import attributes_of

# Each is a package, and a class anywhere in it.
_CONTEXTS = {
    ("agents", "RunContextWrapper"),
    ("pydantic_ai", "RunContext"),
    ("langchain_core", "BaseCallbackManager"),
    ("langchain_core", "BaseRunManager"),
    ("langchain_core", "_DirectlyInjectedToolArg"),
    ("langgraph", "ToolRuntime"),
    ("langgraph", "Runtime"),
    ("langgraph", "BaseStore"),
    ("mcp", "Context"),
    ("fastmcp", "Context"),
    ("google", "ReadonlyContext"),  # the base of google-adk's ToolContext
}
# These are plain dicts and strings, so only a parameter's annotation tells.
_ANNOTATIONS = {
    ("langchain_core", "RunnableConfig"),
    ("langchain_core", "InjectedToolCallId"),
    ("langgraph", "InjectedState"),
    ("langgraph", "InjectedStore"),
}
_DEPENDENCY_PACKAGES = ("fastmcp", "docket", "uncalled_for")  # of fastmcp's defaults, such as `Depends(...)`


def _lineage(cls: type) -> list[tuple[str, str]]:
    return [(str(base.__module__).partition(".")[0], base.__name__) for base in cls.__mro__]


def _has_any(named: Iterable[object], wanted: set[tuple[str, str]]) -> bool:
    def is_wanted(each: object) -> bool:
        if isinstance(each, str):
            return any(each == name for _, name in wanted)
        return not wanted.isdisjoint(_lineage(each if isinstance(each, type) else type(each)))

    return any(map(is_wanted, named))


def is_context(value: object) -> bool:
    return not _CONTEXTS.isdisjoint(_lineage(value.__class__))


def takes_context(named_in_annotation: Iterable[object]) -> bool:
    return _has_any(named_in_annotation, _ANNOTATIONS)


def takes_call_id(named_in_annotation: Iterable[object]) -> bool:
    return _has_any(named_in_annotation, {("langchain_core", "InjectedToolCallId")})


def data_in(context: object) -> list[object]:
    """What the application has put into it."""
    held = attributes_of(context)
    data = [held.get("context"), held.get("deps")]
    if ("langgraph", "ToolRuntime") in _lineage(type(context)):
        data += [_of_config(held.get("config")), _of_state(held.get("state"))]
    return [each for each in data if each is not None]


def data_in_annotated(value: object, named_in_annotation: Sequence[object]) -> list[object]:
    """Likewise, for a parameter that `takes_context`."""
    if _has_any(named_in_annotation, {("langchain_core", "RunnableConfig")}):
        return [_of_config(value)]
    return [_of_state(value)] if _has_any(named_in_annotation, {("langgraph", "InjectedState")}) else []


def _of_config(config: object) -> dict[str, object]:
    """Without what LangGraph adds, and without a thread's id that is new in each run."""
    given = (config.get("configurable") if isinstance(config, Mapping) else None) or {}
    own = {name: value for name, value in given.items() if not name.startswith(("__", "checkpoint"))}
    return {name: value for name, value in own.items() if name != "thread_id" or not is_random(str(value))}


def _of_state(state: object) -> object:
    """Messages count by their content, as their ids are new in each run."""
    if isinstance(state, list):
        return [each.content if ("langchain_core", "BaseMessage") in _lineage(type(each)) else each for each in state]
    fields = state if isinstance(state, Mapping) else attributes_of(state)
    if "messages" not in fields:
        return state
    return {**fields, "messages": _of_state(fields["messages"])}


def is_injected(parameter: inspect.Parameter, named_in_annotation: Iterable[object]) -> bool:
    """Whether the application fills it in, and not the model. That may be a user's id, or a connection."""
    is_dependency = any(package in _DEPENDENCY_PACKAGES for package, _ in _lineage(type(parameter.default)))
    return is_dependency or _has_any(named_in_annotation, {("langchain_core", "InjectedToolArg")})


def is_interrupt(error: BaseException) -> bool:
    """LangGraph then calls the tool again, and its `interrupt()` returns the user's answer."""
    return ("langgraph", "GraphInterrupt") in _lineage(type(error))


def answer_to_interrupt() -> object:
    """What `Command(resume=...)` has given to the graph's running task."""
    config = sys.modules["langchain_core.runnables.config"].var_child_runnable_config.get() or {}
    scratchpad = config.get("configurable", {}).get("__pregel_scratchpad")
    if scratchpad is None:
        return None
    latest = scratchpad.get_null_resume(False)
    return next(reversed(scratchpad.resume), None) if latest is None else latest
