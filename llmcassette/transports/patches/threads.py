"""The work that a block gives to other threads. Its cassette is told of it, and a tool's body keeps it within its call.

A thread belongs to no cassette merely because it was started within one. From Python 3.14 on, a new thread may copy its
starter's context. A pool's worker would then stay in that cassette for ever, whoever gives it work.
"""

import sys
from threading import Thread
from typing import Any

from .. import nesting, open_cassettes
from ..patching import Function, Target

_POOLS = ("anyio.", "concurrent.futures.", "joblib.", "loky.")


def _is_at_work(thread: Thread) -> bool:
    """Daemons, and the threads of a pool, live on when they have nothing to do."""
    home = getattr(getattr(thread, "_target", None) or thread, "__module__", None) or ""
    return thread.is_alive() and not thread.daemon and not home.startswith(_POOLS)


def _start(below: Function) -> Function:
    def start(thread: Thread) -> None:
        run = thread.run
        if (carried := nesting.carried(run)) is not run:
            vars(thread)["run"] = carried
        if getattr(sys.flags, "thread_inherit_context", 0):
            open_cassettes.context_without_ours().run(below, thread)
        else:
            below(thread)
        if cassette := open_cassettes.of_this_context():
            cassette.work.add(thread, _is_at_work)

    return start


def _submit(below: Function) -> Function:
    def submit(pool: object, work: Function, /, *args: Any, **kwargs: Any) -> Any:
        carried = nesting.carried(work)
        with nesting.outside_calls():  # a thread that the pool starts now will work for others too
            future = below(pool, carried, *args, **kwargs)
        for cassette in open_cassettes.candidates():
            cassette.work.add_future(future)
        return future

    return submit


TARGETS = [
    Target("threading", "Thread", "start", _start, is_optional=True),
    Target("concurrent.futures.thread", "ThreadPoolExecutor", "submit", _submit, is_optional=True),
]
