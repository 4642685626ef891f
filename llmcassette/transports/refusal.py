"""For a release of a library that lacks a name which we rely on: using that part of it within a cassette is a miss."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from . import open_cassettes, outside
from .watch import Destination


def refusing(missing: str, below: Callable[..., Any]) -> Callable[..., Any]:
    library = missing.partition(".")[0]

    def refuse(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if cassette := open_cassettes.current():
            cassette.session.fail(
                f"this release of {library} has no {missing}, which llmcassette needs to see its calls, so it cannot "
                f"be used within a cassette. Upgrade llmcassette, or install an earlier release of {library}."
            )
        unseen = Destination("an unknown host", None, f"{library}, which has no {missing},")
        if closed := open_cassettes.outlived():
            closed.watch.vet(replace(unseen, is_model_call=True))
        if watch := outside.watch():
            watch.vet(unseen)
        return below(*args, **kwargs)

    return refuse
