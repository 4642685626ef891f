"""Tells the guard what a socket cannot: the name behind an address, and that a connection is a test tool's own."""

import sys
from collections.abc import Callable
from typing import Any

from ...messages.url import is_loopback
from ..patching import Function, Target
from . import vetting


def _getaddrinfo(below: Function) -> Function:
    def getaddrinfo(host: str | bytes | None, port: str | bytes | int | None, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        name = vetting.host_text(host)
        with vetting.looking_up(name, port):
            found = below(host, port, *args, **kwargs)
        if len(vetting.names) > 4096:
            vetting.names.clear()
        vetting.names.update((each[4][0], name) for each in found if host and not is_loopback(each[4][0]))
        return found

    return getaddrinfo


def _create_connection(below: Function) -> Function:
    def create_connection(address: tuple[str | bytes | None, int], *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with vetting.connecting_to(address[0]):
            return below(address, *args, **kwargs)

    return create_connection


def _connecting_async(position: int, keyword: str) -> Callable[[Function], Function]:
    """For a function that takes the host at this position, or by this keyword."""

    def wrap(below: Function) -> Function:
        async def connect(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with vetting.connecting_to(args[position] if len(args) > position else kwargs.get(keyword)):
                return await below(*args, **kwargs)

        return connect

    return wrap


def _exempt(below: Function) -> Function:
    def connect(*args: Any, **kwargs: Any) -> Any:
        with vetting.exempt():
            return below(*args, **kwargs)

    return connect


_NAMING = [
    ("socket", "", "getaddrinfo", _getaddrinfo),
    ("gevent.socket", "", "getaddrinfo", _getaddrinfo),
    ("socket", "", "create_connection", _create_connection),
    ("gevent.socket", "", "create_connection", _create_connection),
    ("urllib3.util.connection", "", "create_connection", _create_connection),
    ("asyncio.base_events", "BaseEventLoop", "create_connection", _connecting_async(2, "host")),
    ("anyio._core._sockets", "", "connect_tcp", _connecting_async(0, "remote_host")),
    ("trio", "", "open_tcp_stream", _connecting_async(0, "host")),
]
# Each talks to its own other half. On Windows, so does a socket pair.
_TOOLS = [
    ("_pydevd_bundle.pydevd_comm", "", "start_client"),
    ("execnet.gateway_socket", "", "create_io"),
    ("pytest_rerunfailures", "ClientStatusDB", "__init__"),
    *([("socket", "", "socketpair")] if sys.platform == "win32" else []),
]
TARGETS = [
    *(Target(*each, is_optional=True) for each in _NAMING),
    *(Target(*each, _exempt, is_optional=True) for each in _TOOLS),
]
