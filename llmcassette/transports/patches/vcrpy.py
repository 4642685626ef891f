"""Plain vcrpy in the same process. Its patches are global, so we note where each of its cassettes was opened."""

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
        stub = getattr(owner, name)
        if stub is not ours and getattr(stub, "__globals__", {}).get("__name__", "").startswith("vcr.stubs"):
            setattr(owner, name, functools.wraps(stub)(_either(ours, stub)))


def _either(ours: Function, stub: Function) -> Function:
    return lambda *args, **kwargs: (ours if open_cassettes.candidates() else stub)(*args, **kwargs)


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
