"""Sees the connections that no patch has made, at the socket, and has the open cassette vet them.

It is an audit hook, which no other patcher can undo. Libraries with sockets of their own call `check` themselves.
"""

import ipaddress
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from types import FrameType
from typing import Any

from ..errors import CassetteMiss
from ..messages.url import address_of, is_loopback
from ..session.connections import Connection
from . import dispatch, open_cassettes, outside
from .misses import deliver

_EVENTS = frozenset(f"socket.{name}" for name in ("connect", "sendto", "getaddrinfo", "gethostbyname"))
_TOOLS = ("pydevd", "_pydev", "debugpy", "execnet", "pytest_rerunfailures")  # they talk to their own other half
_PLUMBING = ("llmcassette", "anyio", "trio", "uvloop", "aiohappyeyeballs", "gevent")
_CONNECTORS = ("create_connection", "connect_tcp", "open_tcp_stream")
names: dict[str, str] = {}  # the name that each address was looked up by
own_ports: set[int] = set()  # of our proxies


@cache
def install() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not (open_cassettes.is_any_open() or outside.watch() or open_cassettes.outlived()):
        return
    sock = arguments[0]
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = sock.decode("latin-1") if isinstance(sock, bytes) else sock or "localhost"
        # Servers look up this machine and plain addresses too, so those wait until something connects.
        if not (is_loopback(host) or _is_address(host) or host == socket.gethostname()):
            check(host, _port(arguments[1]) if arguments[1:] else None, is_lookup=True)
    elif sock.family in (socket.AF_INET, socket.AF_INET6) and arguments[1]:
        host, port = arguments[1][:2]
        host = host.decode("latin-1") if isinstance(host, bytes) else host or "localhost"
        try:
            check(_name_given() or names.get(host, host), port)
        except CassetteMiss:
            sock.close()  # its owner expects only an OSError
            raise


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


def _name_given() -> str | None:
    """`connect` sees an address where the program wrote a name."""
    for frame in _frames():
        if frame.f_code.co_name in _CONNECTORS:
            host = frame.f_locals.get("host") or frame.f_locals.get("remote_host")
            if isinstance(host, str) and not _is_address(host):
                return host
    return None


def calling_library() -> str | None:
    """The nearest package on the stack that is not mere plumbing. None for a tool of the test run itself."""
    library, standard = None, "a background thread"
    for frame in _frames():
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if library is None and (package.startswith(_TOOLS) or frame.f_code.co_name.endswith("socketpair")):
            return None
        if frame.f_code.co_name in _CONNECTORS:  # what it has called is at most a wrapper around the socket
            library = None
        if package not in _PLUMBING and package not in sys.stdlib_module_names:
            library = library or package
        elif package == "asyncio":
            standard = package
    return library or standard


def check(host: str, port: int | None, library: str | None = None, *, is_lookup: bool = False) -> None:
    """Raises a miss if this connection may not be made."""
    __tracebackhide__ = True
    connection = Connection(host.lower().rstrip("."), port, "")
    sending = dispatch.call_being_sent()
    if (sending and sending.may_connect) or (port in own_ports and is_loopback(host)):
        return
    # asyncio looks names up in a thread that does not know for whom, and Tornado connects for one call within another.
    allowed = [call for call in list(dispatch.being_sent) if call.may_connect]
    if any(connection.leads_to(address_of(call.url)) for call in allowed) or (is_lookup and allowed and _in_executor()):
        return
    if (library := library or calling_library()) is None:
        return
    connection = connection._replace(library=library)
    try:
        if sessions := open_cassettes.candidates() or list(filter(None, [open_cassettes.outlived()])):
            for session in sessions:
                session.vet(connection)
        elif watch := outside.watch():
            watch.vet(connection)
    except CassetteMiss as miss:
        deliver(miss, sessions[0] if sessions else None)
        raise


def _in_executor() -> bool:
    return any(frame.f_code.co_qualname in ("_WorkItem.run", "WorkerThread._work") for frame in _frames())
