"""A thread belongs to no cassette merely because it was started within one.

From Python 3.14 on, a new thread may copy its starter's context. A pool's worker would then stay in that cassette for
ever, whoever gives it work.
"""

import sys
from threading import Thread

from ..open_cassettes import context_without_ours
from ..patching import Function, Target


def _start(below: Function) -> Function:
    def start(thread: Thread) -> None:
        context_without_ours().run(below, thread)

    return start


TARGETS = [Target("threading", "Thread", "start", _start)] if getattr(sys.flags, "thread_inherit_context", 0) else []
