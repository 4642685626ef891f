"""SIGTERM ends Python without unwinding, so the finished calls of open blocks are saved first."""

import os
import signal
import threading
from collections.abc import Callable

from .core.session import Session
from .transports import open_cassettes


def save_on_sigterm() -> Callable[[], object]:
    """Returns what undoes it. A program's own handler is left alone: it decides whether the process ends."""
    if not _is_main() or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        return lambda: None
    signal.signal(signal.SIGTERM, _on_sigterm)
    return _restore


def _is_main() -> bool:
    return threading.current_thread() is threading.main_thread()


def _restore() -> None:
    if _is_main() and signal.getsignal(signal.SIGTERM) is _on_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _on_sigterm(*_: object) -> None:
    # In a thread, because the signal may have interrupted a save, whose lock is then to be waited for.
    _restore()
    (saver := threading.Thread(target=_save_and_end, name="llmcassette-sigterm")).start()
    saver.join(2)


def _save_and_end() -> None:
    try:
        for cassette in open_cassettes.all_open():
            if isinstance(cassette.session, Session):  # and not a worker's stand-in
                cassette.session.save_or_warn(succeeded=False)
    finally:
        os.kill(os.getpid(), signal.SIGTERM)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore)
