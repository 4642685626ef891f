"""Keeps a miss from taking a worker down with it, or from going unseen.

A miss is no `Exception`, so that it passes an SDK's retries. But the usual worker, a loop around `try ... except
Exception`, would die of it: its test would wait for ever, and so would the later tests that share it. So on its way to
such a loop, a miss turns into an `Exception` at the moment at which it leaves the last library.
"""

import dis
import inspect
import logging
import os
import sys
import sysconfig
import threading
from types import FrameType
from typing import Any

from ..errors import CassetteMiss
from ..session.handler import Session
from ..session.live_calls import caller
from . import open_cassettes

_LIBRARIES = (sysconfig.get_path("stdlib") + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep, "<frozen")
_MOST_CAUGHT = 100  # a loop that tries for ever must be stopped after all
_SECONDS_UNSEEN = 3.0


class _WorkersMiss(CassetteMiss, Exception):
    __module__, __qualname__ = "llmcassette", "CassetteMiss"

    def __reduce__(self) -> Any:
        return CassetteMiss, self.args


def deliver(miss: CassetteMiss, session: Session | None) -> None:
    """Called where a miss is raised."""
    if session is None or open_cassettes.is_opener(session) or session.test.run.is_command:
        return
    stack: list[FrameType] = [sys._getframe(1)]  # of this task alone, without whatever runs its event loop
    while stack[-1].f_back and stack[-1].f_code.co_qualname not in ("Handle._run", "unrolled_run"):
        stack.append(stack[-1].f_back)
    test = getattr(inspect.unwrap(session.test.function or object), "__code__", None)
    if any(frame.f_code is test for frame in stack) or _is_main_task():
        return
    if len(session.failures) == 1:
        (timer := threading.Timer(_SECONDS_UNSEEN, _show, (miss, session))).daemon = True
        timer.start()
    loop = next((at for at, frame in enumerate(stack) if not is_library(frame) and _is_in_loop(frame)), 0)
    if loop and len(session.failures) <= _MOST_CAUGHT and sys.getprofile() is None:
        _soften_on_leaving(next(frame for frame in reversed(stack[:loop]) if is_library(frame)), miss)


def _is_main_task() -> bool:
    """Whether it is what `asyncio.run` was given, which no other code waits for."""
    callbacks = getattr(caller(), "_callbacks", None) or ()
    return any(getattr(callback, "__name__", "") == "_run_until_complete_cb" for callback, _ in callbacks)


def _show(miss: CassetteMiss, session: Session) -> None:
    if session in open_cassettes.all_open():
        logging.getLogger("llmcassette").error("llmcassette: the block still runs, after a miss in a worker: %s", miss)


def is_library(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith(_LIBRARIES) or "site-packages" in file or "dist-packages" in file


def _is_in_loop(frame: FrameType) -> bool:
    jumps = (each for each in dis.get_instructions(frame.f_code) if "BACKWARD" in each.opname)
    # An `await` is a small loop too, whose jump is not to be interrupted.
    return any(each.argval <= frame.f_lasti <= each.offset for each in jumps if "NO_INTERRUPT" not in each.opname)


def _soften_on_leaving(last: FrameType, miss: CassetteMiss) -> None:
    def on_event(frame: FrameType, event: str, value: Any) -> None:
        # A frame also "returns" when it awaits, as a library may do while it cleans up.
        if frame is last and event == "return":
            traceback = miss.__traceback__
            is_unwinding = value is None and traceback is not None and traceback.tb_frame is last
            if is_unwinding or dis.opname[frame.f_code.co_code[frame.f_lasti]] not in ("YIELD_VALUE", "RESUME"):
                sys.setprofile(None)
                miss.__class__ = _WorkersMiss

    sys.setprofile(on_event)
