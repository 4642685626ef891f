"""Other Python processes that work for a block: forked or spawned ones, and the workers of a pool.

A worker hands each of its calls to the session in the parent, so equal requests play once each, one process saves, and
the options need not be pickled. It sends what goes live itself.
"""

import itertools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakKeyDictionary, WeakValueDictionary

from msgspec import Struct
from msgspec.structs import replace

from ... import own_modules
from ...core.exchange import Answer, Live, Received, Replay, Sent, Turn
from ...errors import CassetteError, CassetteMiss
from ...messages.recording import Payload
from .. import attachment, open_cassettes, outside
from ..cassette_view import OpenCassette, Terms
from ..watch import Destination

if TYPE_CHECKING:
    from multiprocessing.connection import Connection


class Ticket(Struct, frozen=True):
    """What a worker needs to reach a cassette. It is of use only while something in the parent holds that cassette."""

    address: str
    key: bytes
    number: int
    terms: Terms | None  # None if there is no cassette, and the worker only reports its connections


class _Listener:
    """Answers the workers of this process."""

    def __init__(self) -> None:
        from multiprocessing.connection import Listener

        self._key = os.urandom(32)
        # A temporary folder can use up the 100 characters that a socket's path may have. On Linux it needs none.
        nameless = f"\0llmcassette-{os.urandom(8).hex()}" if sys.platform == "linux" else None
        self._listener = Listener(nameless, backlog=128, authkey=self._key)
        self._numbers: WeakKeyDictionary[OpenCassette, int] = WeakKeyDictionary()
        self._cassettes: WeakValueDictionary[int, OpenCassette] = WeakValueDictionary()
        # That of the code which last handed out work. On free-threaded Python, it says where a warning goes.
        self._contexts: WeakKeyDictionary[OpenCassette, Context] = WeakKeyDictionary()
        self._next_number = itertools.count(1).__next__
        threading.Thread(target=self._accept, name="llmcassette-workers", daemon=True).start()

    def ticket(self, cassette: OpenCassette | None) -> Ticket:
        address = os.fsdecode(self._listener.address)  # type: ignore[arg-type,unused-ignore]
        if cassette is None:
            return Ticket(address, self._key, 0, None)
        number = self._numbers.setdefault(cassette, self._next_number())
        self._cassettes[number], self._contexts[cassette] = cassette, open_cassettes.context_without_ours()
        return Ticket(address, self._key, number, cassette.terms)

    def forsake(self) -> None:
        """In a forked child, whose copy of the socket would leave workers waiting once the parent has ended."""
        self._listener._listener._socket.close()  # type: ignore[attr-defined]

    def _accept(self) -> None:
        from multiprocessing import AuthenticationError

        while True:
            with suppress(AuthenticationError, EOFError, ConnectionError):
                threading.Thread(target=self._serve, args=(self._listener.accept(),), daemon=True).start()

    def _serve(self, connection: "Connection[Any, Any]") -> None:
        with connection, suppress(EOFError, OSError):
            number, method, arguments = connection.recv()
            try:
                result, refusal = self._method(number, method)(*arguments), None
            except (Exception, CassetteMiss) as error:
                result, refusal = None, str(error) if isinstance(error, CassetteMiss) else repr(error)
            connection.send((result, refusal))

    def _method(self, number: int, name: str) -> Callable[..., object]:
        if not number:
            watch = outside.watch()
            return watch.vet if watch else lambda _: None
        cassette = self._cassettes.get(number)
        if cassette is None:
            raise CassetteMiss("this process works for a cassette that has ended.")
        method: Callable[..., object] = cassette.watch.vet if name == "vet" else getattr(cassette.session, name)
        return partial(self._contexts[cassette].copy().run, method)


class _Parent:
    """Stands in for the session and the watch of the parent's cassette."""

    def __init__(self, ticket: Ticket) -> None:
        self.ticket = ticket

    def _ask(self, method: str, *arguments: object) -> Any:
        from multiprocessing.connection import Client

        __tracebackhide__ = True
        try:
            with Client(self.ticket.address, authkey=self.ticket.key) as connection:
                connection.send((self.ticket.number, method, arguments))
                result, refusal = connection.recv()
        except (OSError, EOFError):
            result, refusal = None, "this process works for a cassette whose own process cannot be reached."
        if refusal is not None:
            raise CassetteMiss(refusal)
        return result

    def answer(self, sent: Sent) -> Answer:
        headers = {name.lower(): value for name, value in sent.headers.items()}
        answer: Answer = self._ask("answer", replace(sent, headers=headers))
        return answer

    def finish(self, number: int, received: Received | None) -> None:
        self._ask("finish", number, received)

    def after_hidden(self, number: int) -> Replay:
        replay: Replay = self._ask("after_hidden", number)
        return replay

    def converse(self, number: int, frame: Payload | None) -> Turn | Live:
        answer: Turn | Live = self._ask("converse", number, frame)
        return answer

    def put_back(self, positions: Sequence[int]) -> None:
        self._ask("put_back", positions)

    def fail(self, message: str) -> NoReturn:
        raise self._ask("fail", message)

    def note_failure(self, error: CassetteError) -> None:
        self._ask("note_failure", error)

    def warn(self, message: str) -> None:
        self._ask("warn", message)

    def vet(self, destination: Destination) -> None:
        self._ask("vet", destination)


_listener: _Listener | None = None
_lock = threading.Lock()
_borrowed: OpenCassette | None = None  # the parent's, in a worker


def has_workers() -> bool:
    return _listener is not None or _borrowed is not None


def current_cassette() -> OpenCassette | None:
    return next(iter(open_cassettes.candidates()), None)


def ticket_for(cassette: OpenCassette | None) -> Ticket | None:
    """None if there is nothing for a worker to report to."""
    global _listener
    own_modules.put_back_if_unloaded(__name__)  # pickle finds our functions by name, here and in a forked child
    if cassette and isinstance(cassette.session, _Parent):
        return cassette.session.ticket
    if not (cassette or outside.covers_workers):
        return None
    with _lock:
        _listener = _listener or _Listener()
        return _listener.ticket(cassette)


def work_for(ticket: Ticket | None) -> OpenCassette | None:
    """From now on, this process borrows that cassette, in place of any other. Those that it opened itself stay open."""
    global _borrowed
    if _borrowed:
        returned, _borrowed = _borrowed, None
        attachment.detach(returned)
    if ticket is None:
        return None
    parent = _Parent(ticket)
    if ticket.terms is None:
        outside.watch, outside.covers_workers = lambda: parent, True
        return None
    _borrowed = OpenCassette(parent, parent, ticket.terms)
    attachment.attach(_borrowed, ambient=True)
    return _borrowed


def forsake_parent() -> None:
    """In a forked child. Its copies of the parent's cassettes get no call, and their servers are not its to end."""
    global _listener, _lock, _borrowed
    if _listener:
        _listener.forsake()
    _listener, _lock, _borrowed = None, threading.Lock(), None
    for cassette in open_cassettes.all_open():
        cassette.on_detach.clear()
    open_cassettes.forget_all()
