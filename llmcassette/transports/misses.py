"""Shows a miss in a worker at once. The miss may end that worker, and then a block that waits for it never ends."""

import logging
from weakref import WeakSet

from ..core.callers import caller
from ..errors import CassetteMiss
from . import open_cassettes
from .cassette_view import OpenCassette

_shown: WeakSet[OpenCassette] = WeakSet()


def deliver(miss: CassetteMiss, cassette: OpenCassette | None) -> None:
    """Called where a miss is raised. Only a cassette's first is logged."""
    if cassette is None or cassette in _shown or cassette.terms.is_command:
        return
    if not open_cassettes.is_opener(cassette) and not _is_main_task():
        _shown.add(cassette)
        logging.getLogger("llmcassette.workers").error("llmcassette: a miss in another thread or task: %s", miss)


def _is_main_task() -> bool:
    """Whether it is what `asyncio.run` was given, whose miss reaches the block by itself."""
    callbacks = getattr(caller(), "_callbacks", None) or ()
    return any(getattr(callback, "__name__", "") == "_run_until_complete_cb" for callback, _ in callbacks)
