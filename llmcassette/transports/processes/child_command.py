"""`llmcassette run`: a command whose calls go through a cassette's proxy."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from ...errors import CassetteError

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


def run(command: Sequence[str], variables: dict[str, str]) -> int:
    """Its exit status, as a shell gives it."""
    early: list[int] = []
    child: subprocess.Popen[bytes] | None = None

    def pass_on(number: int, _frame: object) -> None:
        if child is None:
            early.append(number)
        elif signal.Signals(number).name not in ("SIGINT", "SIGQUIT") or not _has_terminal():
            child.send_signal(number)

    with ExitStack() as handlers:
        for number in (getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under `nohup`, which the child inherits
                handlers.callback(signal.signal, number, signal.signal(number, pass_on))
        try:
            child = subprocess.Popen(command, env=os.environ | variables)
        except OSError as error:
            raise CassetteError(f"cannot run {command[0]}: {error.strerror}") from None
        for number in early:
            child.send_signal(number)
        status = child.wait()
    return status if status >= 0 else 128 - status


def _has_terminal() -> bool:
    """A terminal sends its keys' signals to the child too, which must not get them twice."""
    with suppress(OSError, AttributeError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
