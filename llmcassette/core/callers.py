"""Who is making a call."""

import sys
import threading
from contextlib import suppress


def caller() -> object:
    """The task or thread that is running. An event loop that is not yet imported is not running."""
    with suppress(KeyError, AttributeError, RuntimeError):
        return sys.modules["asyncio"].current_task()
    with suppress(KeyError, AttributeError, RuntimeError):
        return sys.modules["trio"].lowlevel.current_task()
    return threading.current_thread()
