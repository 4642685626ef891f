"""Other Python processes that work for a block: forked or spawned ones, and the workers of a pool.

A worker hands each of its calls to the session in the parent, so equal requests play once each, one process saves, and
the options need not be pickled. It sends what goes live itself.
"""

import os
import threading
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn, cast

from ...core.exchange import Answer, LiveCall, Replay, Sent
from ...core.session import Session
from ...core.test_context import Run, TestContext
from ...errors import CassetteMiss
from ...stages import placeholder_keys
from .. import open_cassettes, outside

_METHODS: tuple[str, ...] = (
    "handle",
    "finish",
    "finish_unanswered",
    "abandon",
    "warn",
    "fail",
    "vet",
    "connects_at_once",
)
_METHODS += ("put_back",)


class Ticket(NamedTuple):
    """What a worker needs to reach a session."""

    address: Any
    key: bytes
    number: int  # 0 stands for what watches the connections outside any cassette
    key_variables: tuple[str, ...]


class _Desk:
    """Answers the workers of this process."""

    def __init__(self) -> None:
        from multiprocessing.connection import Listener

        self._key = os.urandom(32)
        self._listener = Listener(backlog=128, authkey=self._key)
        self._sessions: dict[int, Any] = {0: SimpleNamespace(vet=_vet_outside)}
        self._calls: dict[int, LiveCall] = {}  # that workers are sending
        threading.Thread(target=self._accept, name="llmcassette-workers", daemon=True).start()

    def ticket(self, session: Session | None) -> Ticket:
        if session is None:
            return Ticket(self._listener.address, self._key, 0, ())
        self._sessions[id(session)] = session
        return Ticket(self._listener.address, self._key, id(session), tuple(session.key_variables()))

    def forsake(self) -> None:
        """In a forked child, whose copy of the socket would leave workers waiting once the parent has ended."""
        self._listener._listener._socket.close()  # type: ignore[attr-defined]

    def _accept(self) -> None:
        from multiprocessing import AuthenticationError

        while True:
            with suppress(AuthenticationError, EOFError, ConnectionError):
                threading.Thread(target=self._serve, args=(self._listener.accept(),), daemon=True).start()

    def _serve(self, connection: Any) -> None:
        with connection, suppress(EOFError, OSError):
            number, method, arguments = connection.recv()
            try:
                reply: tuple[Any, str | None] = self._result(self._sessions[number], method, *arguments), None
            except (Exception, CassetteMiss) as error:
                reply = None, str(error) if isinstance(error, CassetteMiss) else repr(error)
            connection.send(reply)

    def _result(self, session: Session, method: str, first: Any, *rest: Any) -> Any:
        if method == "finish":
            self._calls[first].waits, rest = rest[-1], rest[:-1]
        result = getattr(session, method)(self._calls.pop(first) if isinstance(first, int) else first, *rest)
        if isinstance(result, LiveCall):
            self._calls[id(result)] = result
            return id(result)
        if isinstance(result, Replay):
            body = result.body if isinstance(result.body, bytes) else iter([*result.body])
            if call := result.to_verify:
                self._calls[id(call)] = call
            return replace(result, body=body, fail=cast(Any, None), to_verify=cast(Any, call and id(call)))
        return result


def _vet_outside(connection: Any) -> None:
    if watch := outside.watch():
        watch.vet(connection)


def _remote_call(number: Any) -> LiveCall:
    return LiveCall(cast(Any, None), set(), caller=number)


class _Remote:
    """Stands in for the parent's session."""

    test = TestContext(Run())

    def __init__(self, ticket: Ticket) -> None:
        self.ticket = ticket
        self.failures: list[BaseException] = []

    def _ask(self, method: str, *arguments: Any) -> Any:
        from multiprocessing.connection import Client

        try:
            with Client(self.ticket.address, authkey=self.ticket.key) as connection:
                plain = [each.caller if isinstance(each, LiveCall) else each for each in arguments]
                connection.send((self.ticket.number, method, plain))
                result, refusal = connection.recv()
        except (OSError, EOFError):
            result, refusal = None, "this process works for a cassette whose own process has ended."
        if refusal is not None:
            self.failures.append(miss := CassetteMiss(refusal))
            raise miss
        return result

    def __getattr__(self, method: str) -> Any:
        if method not in _METHODS:
            raise AttributeError(method)
        return lambda *arguments: self._ask(method, *arguments)

    def handle(self, sent: Sent) -> Answer:
        answer = self._ask("handle", sent._replace(headers={name.lower(): each for name, each in sent.headers.items()}))
        if isinstance(answer, Replay):
            return replace(answer, fail=self.fail, to_verify=answer.to_verify and _remote_call(answer.to_verify))
        return _remote_call(answer) if isinstance(answer, int) else cast(Answer, answer)

    def finish(self, call: LiveCall, *arguments: Any) -> None:
        self._ask("finish", call, *arguments, call.waits)

    def fail(self, message: str) -> NoReturn:
        raise self._ask("fail", message)


_desk: _Desk | None = None
_lock = threading.Lock()
_inherited: Ticket | None = None  # from just before a fork


def has_workers() -> bool:
    return _desk is not None


def ticket() -> Ticket | None:
    """For the cassette of this task or thread."""
    global _desk
    session: Any = next(iter(open_cassettes.candidates()), None)
    if isinstance(session, _Remote) or not (session or outside.covers_workers):
        return session.ticket if session else None
    with _lock:
        _desk = _desk or _Desk()
    return _desk.ticket(session)


def work_for(ticket: Ticket | None) -> Any:
    """From now on, this process uses that cassette and no other. Returns what takes its placeholder keys away."""
    remote = ticket and _Remote(ticket)
    if ticket and not ticket.number:
        outside.watch, outside.covers_workers = lambda: remote, True
    open_cassettes.replace_all(cast(Session, remote) if ticket and ticket.number else None)
    return placeholder_keys.place(ticket.key_variables if ticket else ())


def _before_fork() -> None:
    global _inherited
    _inherited = ticket()


def _in_forked_child() -> None:
    global _desk, _lock
    if _desk:
        _desk.forsake()
    _desk, _lock = None, threading.Lock()
    for session in open_cassettes.all_open():
        session.is_inherited = True
    work_for(_inherited)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)
