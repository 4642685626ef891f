"""What another thread takes over from the one that gives it work.

A thread belongs to no cassette merely because it was started within one. From Python 3.14 on, a new thread may copy its
starter's context. A pool's worker would then stay in that cassette for ever, whoever gives it work.

But what a tool's body hands to a thread is a part of that call, so a replay of the tool will not do it.
"""

import sys
from threading import Thread
from typing import Any

from .. import nesting
from ..open_cassettes import context_without_ours
from ..patching import Function, Target


def _start(below: Function) -> Function:
    def start(thread: Thread) -> None:
        run = thread.run
        if (carried := nesting.carried(run)) is not run:
            vars(thread)["run"] = carried
        if getattr(sys.flags, "thread_inherit_context", 0):
            context_without_ours().run(below, thread)
        else:
            below(thread)

    return start


def _submit(below: Function) -> Function:
    def submit(pool: object, work: Function, /, *args: Any, **kwargs: Any) -> Any:
        carried = nesting.carried(work)
        with nesting.outside_calls():  # a thread that the pool starts now will work for others too
            return below(pool, carried, *args, **kwargs)

    return submit


TARGETS = [
    Target("threading", "Thread", "start", _start, is_optional=True),
    Target("concurrent.futures.thread", "ThreadPoolExecutor", "submit", _submit, is_optional=True),
]
