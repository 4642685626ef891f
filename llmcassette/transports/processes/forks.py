"""A forked child works for the cassette within which it was forked."""

import os
import threading
from contextlib import suppress
from functools import cache

from . import workers

_under_way: dict[int, "_Fork"] = {}  # by the thread that is forking
_children: set["_Fork"] = set()  # that may still make calls, for which their cassettes must not be freed


class _Fork:
    """The child has one end of a pipe for as long as it works for the cassette."""

    def __init__(self) -> None:
        self._cassette = workers.current_cassette()
        self._ticket = workers.Ticket(os.devnull, b"", 0, self._cassette.terms) if self._cassette else None
        self._pipe: tuple[int, int] | None = None

    def prepare(self) -> None:
        """If this fails, Python prints why and forks all the same. The child's ticket then makes each call a miss."""
        self._ticket = workers.ticket_for(self._cassette)
        self._pipe = os.pipe() if self._cassette else None

    def in_parent(self) -> None:
        if self._pipe and self._cassette:
            self._reading, writing = self._pipe
            os.close(writing)
            os.set_blocking(self._reading, False)
            _children.add(self)
            self._cassette.on_detach.append(lambda _: _forget_finished_children())

    def in_child(self) -> None:
        borrowed = workers.work_for(self._ticket)
        if self._pipe and borrowed:
            reading, writing = self._pipe
            os.close(reading)
            borrowed.on_detach.append(lambda _: os.close(writing))

    def forget_if_finished(self) -> None:
        with suppress(OSError, KeyError):  # the child has its end still, or another thread was quicker
            os.read(self._reading, 1)
            _children.remove(self)
            os.close(self._reading)


def _forget_finished_children() -> None:
    for child in list(_children):
        child.forget_if_finished()


def _before() -> None:
    fork = _under_way[threading.get_ident()] = _Fork()
    _forget_finished_children()
    fork.prepare()


def _in_parent() -> None:
    _under_way.pop(threading.get_ident()).in_parent()


def _in_child() -> None:
    _children.clear()
    workers.forsake_parent()
    _under_way.pop(threading.get_ident()).in_child()


@cache
def install() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
