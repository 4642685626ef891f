"""Plain vcrpy in the same process. Its patches reach every thread, so we note where each cassette was opened."""

import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from .. import open_cassettes
from ..patching import Function, Target

Patched = dict[tuple[Any, str], Function]


def get_past_stubs(patched: Patched) -> None:
    """The innermost cassette decides, so a call that is ours skips vcrpy's stubs. vcrpy removes this with them."""
    for (owner, name), ours in list(patched.items()) if "vcr" in sys.modules else ():
        stub = vars(owner).get(name, ours)
        if stub is not ours and _is_vcrpys(stub):
            setattr(owner, name, functools.wraps(getattr(owner, name))(_either(ours, stub, owner)))


def _is_vcrpys(stub: Any) -> bool:
    """A function, or since vcrpy 10 a descriptor that picks one for each thread."""
    home: str = getattr(stub, "__globals__", {}).get("__name__", type(stub).__module__)
    return home.startswith("vcr.")


def _either(ours: Function, stub: Any, owner: type) -> Function:
    def either(*args: Any, **kwargs: Any) -> Any:
        return (ours if open_cassettes.candidates() else stub.__get__(None, owner))(*args, **kwargs)

    return either


def targets(patched: Callable[[], Patched]) -> list[Target]:
    def entering(below: Function) -> Function:
        def enter(context: Any) -> Any:
            cassette = below(context)
            context._llmcassette_undo = ExitStack()
            context._llmcassette_undo.enter_context(open_cassettes.within_vcrpy())
            if open_cassettes.is_any_open():
                get_past_stubs(patched())
            return cassette

        return enter

    def exiting(below: Function) -> Function:
        def exit_(context: Any, *error: Any) -> Any:
            with vars(context).pop("_llmcassette_undo", ExitStack()):
                return below(context, *error)

        return exit_

    methods = {"__enter__": entering, "__exit__": exiting}
    return [Target("vcr.cassette", "CassetteContextDecorator", name, wrap) for name, wrap in methods.items()]
