"""Sees the connections that no patch has made, at the socket, and has the open cassette vet them.

It is an audit hook, which no other patcher can undo. Libraries with sockets of their own call `check` themselves.
"""

import ipaddress
import socket
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from types import FrameType
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ...errors import CassetteMiss
from ...messages.url import address_of, is_loopback
from .. import open_cassettes, outside, patching
from ..http import dispatch
from ..misses import deliver
from ..nesting import is_nested
from ..watch import Destination

_EVENTS = frozenset(f"socket.{name}" for name in ("connect", "sendto", "getaddrinfo", "gethostbyname"))
_PLUMBING = ("llmcassette", "anyio", "trio", "uvloop", "aiohappyeyeballs", "gevent")
_CONNECTORS = ("create_connection", "connect_tcp", "open_tcp_stream")
names: dict[str, str] = {}  # the name that each address was looked up by
# The ports of our proxies, each with those from which this process has connected to it. None is an unknown one.
own_proxies: dict[int, set[int | None]] = {}
_checked_lookups: list[str] = []  # those that are under way


class _Attempt(Struct):
    """A call that is making a connection. What it starts inherits it, and may outlive it."""

    name: str | None = None
    is_exempt: bool = False
    is_over: bool = False


_attempt: ContextVar[_Attempt | None] = ContextVar("llmcassette_connecting", default=None)


@cache
def install() -> None:
    sys.addaudithook(_audit)


@contextmanager
def _during(attempt: _Attempt) -> Iterator[None]:
    outer = _attempt.get()
    _attempt.set(attempt)
    try:
        yield
    finally:
        attempt.is_over = True
        if _attempt.get() is attempt:  # not if a coroutine is collected as garbage in another context
            _attempt.set(outer)


def _current_attempt() -> _Attempt:
    attempt = _attempt.get()
    return attempt if attempt and not attempt.is_over else _Attempt()


def connecting_to(host: object) -> AbstractContextManager[None]:
    """`connect` sees an address where the program wrote a name."""
    if not (host and isinstance(host, str | bytes) and _is_watched()) or _is_address(host_text(host)):
        return nullcontext()
    return _during(_Attempt(host_text(host), _current_attempt().is_exempt))


def exempt() -> AbstractContextManager[None]:
    return _during(_Attempt(is_exempt=True))


@contextmanager
def looking_up(host: str, service: object) -> Iterator[None]:
    """Checks it here, since gevent goes on in another thread, or with a resolver that raises no event."""
    __tracebackhide__ = True
    if _is_watched():
        _check_lookup(host, service)
    _checked_lookups.append(host)
    try:
        yield
    finally:
        _checked_lookups.remove(host)


def host_text(host: str | bytes | None) -> str:
    return (host.decode("latin-1") if isinstance(host, bytes) else host) or "localhost"


def _is_watched() -> bool:
    return bool(open_cassettes.is_any_open() or outside.watch() or open_cassettes.outlived())


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _is_watched():
        return
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        if (host := host_text(arguments[0])) not in _checked_lookups:
            _check_lookup(host, arguments[1] if arguments[1:] else None)
        return
    sock, address = arguments
    if sock.family in (socket.AF_INET, socket.AF_INET6) and address:
        host = host_text(address[0])
        if is_own_proxy(host, address[1]):
            return own_proxies[address[1]].add(_port_of(sock))
        try:
            check(_current_attempt().name or names.get(host, host), address[1])
        except CassetteMiss:
            sock.close()  # its owner expects only an OSError
            raise


def is_own_proxy(host: str, port: int | None) -> bool:
    return port in own_proxies and is_loopback(host)


def _port_of(sock: socket.socket) -> int:
    """One that is about to connect gets its port now."""
    if not sock.getsockname()[1]:
        sock.bind(("", 0))
    return int(sock.getsockname()[1])


def _check_lookup(host: str, service: object) -> None:
    __tracebackhide__ = True
    # Servers look up this machine and plain addresses too, so those wait until something connects.
    if is_loopback(host) or _is_address(host) or host == socket.gethostname():
        return
    # So does any look-up beside a live call, for which asyncio may be finding a proxy, in a thread that cannot tell.
    if not _calls_going_live():
        check(host, _port(service))


def _calls_going_live() -> list[dispatch.Call]:
    return [call for call in list(dispatch.being_sent) if call.may_connect]


def _is_address(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) is not None
    return False


def _port(service: Any) -> int | None:
    with suppress(TypeError, ValueError):
        return int(service) or None
    return {"http": 80, "https": 443}.get(service)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _calling_library() -> str:
    """The nearest package on the stack that is not mere plumbing. It is only for messages."""
    library, standard = None, "a background thread"
    for frame in _frames():
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if frame.f_code.co_name in _CONNECTORS:  # what it has called is at most a wrapper around the socket
            library = None
        if package not in _PLUMBING and package not in sys.stdlib_module_names:
            library = library or package
        elif package == "asyncio":
            standard = package
    return library or standard


def check(host: str, port: int | None, library: str | None = None) -> None:
    """Raises a miss if this connection may not be made."""
    __tracebackhide__ = True
    destination = Destination(host.lower().rstrip("."), port, "")
    sending = dispatch.call_being_sent()
    if port and is_own_proxy(host, port):
        return own_proxies[port].add(None)
    if (sending and sending.may_connect) or _current_attempt().is_exempt:
        return
    # Tornado connects for one call within another.
    if any(destination.leads_to(address_of(call.url)) for call in _calls_going_live()):
        return
    destination = replace(destination, library=library or _calling_library())
    try:
        if cassettes := open_cassettes.candidates() or list(filter(None, [open_cassettes.outlived()])):
            for cassette in cassettes:
                if not is_nested(cassette):  # a tool that is being recorded may connect, as any recorded call does
                    cassette.watch.vet(_with_doubt(destination))
        elif watch := outside.watch():
            watch.vet(destination)
    except CassetteMiss as miss:
        deliver(miss, cassettes[0] if cassettes else None)
        raise


def _with_doubt(destination: Destination) -> Destination:
    """While a mock keeps one of our patches off, any connection may be a model call that the patch would have seen."""
    unpatched = next((target for target in list(patching.hidden) if not target.is_optional), None)
    if unpatched is None or not open_cassettes.is_any_open():
        return destination
    library = f"{destination.library}, while a mock that is older than the cassette hides {unpatched.name} from us,"
    return replace(destination, library=library, is_model_call=True)
