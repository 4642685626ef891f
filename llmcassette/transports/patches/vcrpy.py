"""Plain vcrpy in the same process. Its patches are global, so we note where each of its cassettes was opened."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from .. import open_cassettes
from ..patching import Function, Target


def targets(reinstall: Callable[[], None]) -> list[Target]:
    def entering(below: Function) -> Function:
        def enter(context: Any) -> Any:
            cassette = below(context)
            context._llmcassette_undo = ExitStack()
            context._llmcassette_undo.enter_context(open_cassettes.within_vcrpy())
            if open_cassettes.is_any_open():
                reinstall()  # on top of its patches, for the calls that are still ours
            return cassette

        return enter

    def exiting(below: Function) -> Function:
        def exit_(context: Any, *error: Any) -> Any:
            try:
                return below(context, *error)
            finally:
                vars(context).pop("_llmcassette_undo", ExitStack()).close()
                if open_cassettes.is_any_open():
                    reinstall()  # it has put back what it found

        return exit_

    methods = {"__enter__": entering, "__exit__": exiting}
    return [Target("vcr.cassette", "CassetteContextDecorator", name, wrap) for name, wrap in methods.items()]
