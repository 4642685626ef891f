"""The clients of `websockets`, and with them the openai SDK's and google-genai's.

The SDKs subclass `connect` or bind it at import, so its methods are patched, where they open the socket.
"""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..patching import Function, Target
from . import interception

_ELSEWHERE = ("sock", "unix", "host", "port", "address", "server_hostname")


def _link(uri: str, agent: Any, headers: Any, given: Mapping[str, Any]) -> Any:
    """`given` are the arguments of `connect`."""
    from websockets.datastructures import Headers

    from .link import Route, link_to

    cassette = interception.cassette_for(uri, Headers(headers or ()).raw_items(), agent)
    if cassette is None:
        return None
    proxy = given.get("proxy")
    if proxy is True:
        from websockets.uri import parse_uri

        proxy = sys.modules["websockets.proxy" if "websockets.proxy" in sys.modules else "websockets.uri"]
        proxy = proxy.get_proxy(parse_uri(uri)) if hasattr(proxy, "get_proxy") else None
    unsupported = next((f"`{name}`" for name in _ELSEWHERE if given.get(name)), "")
    return link_to(cassette, uri, Route(given.get("ssl"), proxy, unsupported))


def _watch(link: Any, connection: Any) -> Any:
    link.watch(connection, "recv", "send")
    link.watch(connection, "recv_streaming")
    link.watch(connection, "wait_closed", is_end=lambda _: True)
    if getattr(connection.recv_messages, "high", None):
        # A replay comes all at once. A client that stopped reading at a full queue would never see our close.
        connection.recv_messages.high = sys.maxsize
    return connection


@contextmanager
def _with(owner: Any, **attributes: Any) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in attributes}
    vars(owner).update(attributes)
    try:
        yield
    finally:
        vars(owner).update(before)


def _open_async(below: Function) -> Function:
    async def open_connection(connect: Any) -> Any:
        __tracebackhide__ = True
        name = "create_connection_kwargs" if hasattr(connect, "create_connection_kwargs") else "connection_kwargs"
        given = getattr(connect, name) | {"proxy": getattr(connect, "proxy", None)}
        headers, agent = getattr(connect, "handshake_args", None) or (
            connect.additional_headers,
            connect.user_agent_header,
        )
        if (link := _link(connect.uri, agent, headers, given)) is None:
            return await below(connect)
        no_tls = {"ssl": False, "server_hostname": None} if link.origin.startswith("wss:") else {}
        with _with(connect, **{name: {"sock": link.socket, **no_tls}}):
            connection = await below(connect)
        handshake = connection.handshake

        async def checked_handshake(*args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            with link.connecting():
                await handshake(*args, **kwargs)

        connection.handshake = checked_handshake
        return _watch(link, connection)

    return open_connection


def _open_sync(below: Function) -> Function:
    def open_connection(connect: Any, deadline: Any) -> Any:
        __tracebackhide__ = True
        given = vars(connect) | connect.open_socket_kwargs
        if (link := _link(connect.uri, connect.user_agent_header, connect.additional_headers, given)) is None:
            return below(connect, deadline)
        plain = dataclasses.replace(connect.ws_uri, secure=False)
        with _with(connect, sock=link.socket, ws_uri=plain), link.connecting():
            return _watch(link, below(connect, deadline))

    return open_connection


def _connect_sync(below: Function) -> Function:
    """For the versions that have no `reconnect`."""

    def connect(uri: str, **given: Any) -> Any:
        __tracebackhide__ = True
        if hasattr(getattr(sys.modules["websockets.sync.client"], "reconnect", None), "open_connection"):
            return below(uri, **given)
        link = _link(uri, given.get("user_agent_header"), given.get("additional_headers"), {"proxy": True} | given)
        if link is None:
            return below(uri, **given)
        given |= {"sock": link.socket, "unix": True, "ssl": None}
        with link.connecting():
            return _watch(link, below(f"ws:{uri.partition(':')[2]}", **given))

    return connect


TARGETS = [
    Target("websockets.asyncio.client", "connect", "open_tcp_connection", _open_async, instead="create_connection"),
    Target("websockets.asyncio.client", "connect", "create_connection", _open_async, is_optional=True),
    Target("websockets.sync.client", "reconnect", "open_connection", _open_sync, is_optional=True),
    Target("websockets.sync.client", "", "connect", _connect_sync),
]
