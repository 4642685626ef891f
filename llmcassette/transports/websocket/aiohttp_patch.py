"""The handshake of a WebSocket that aiohttp opens, sent to a cassette."""

import asyncio
from typing import Any

import aiohttp
from aiohttp.connector import Connection

from . import interception
from .link import Link, Route, link_to

_ENDS = (aiohttp.WSMsgType.CLOSE, aiohttp.WSMsgType.CLOSED, aiohttp.WSMsgType.ERROR)


def link_for(client: Any, request: Any) -> Link | None:
    if (cassette := interception.cassette_for(str(request.url), request.headers.items())) is None:
        return None
    connector, proxy = client.connector, request.proxy
    if proxy and request.proxy_auth:
        proxy = proxy.with_user(request.proxy_auth.login).with_password(request.proxy_auth.password)
    context = getattr(connector, "_ssl", True) if request.ssl is True else request.ssl
    is_usual = isinstance(connector, aiohttp.TCPConnector) and getattr(connector, "_resolver_owner", True)
    unsupported = "" if is_usual else "a connector or resolver of its own"
    if request.server_hostname or isinstance(context, aiohttp.Fingerprint):
        unsupported = "`server_hostname` or a fingerprint"
    return link_to(cassette, str(request.url), Route(context, proxy and str(proxy), unsupported))


async def handshake(client: Any, request: Any, link: Link) -> Any:
    __tracebackhide__ = True
    loop, connector, request.proxy = asyncio.get_running_loop(), client.connector, None
    request.headers.popall("proxy-authorization", None)
    _, protocol = await loop.create_connection(connector._factory, sock=link.socket)
    protocol.force_close()  # or a refused handshake would leave it in the pool
    protocol.set_response_params(read_until_eof=False, timer=request._timer)
    connector._acquired.add(protocol)
    connection = Connection(connector, request.connection_key, protocol, loop)
    try:
        with link.connecting(lambda error: _own_error(request, error)):
            response = await request.send(connection)
            await response.start(connection)
    except BaseException:
        connection.close()
        raise
    response.llmcassette_link = link
    return response


def _own_error(request: Any, error: OSError) -> BaseException:
    if isinstance(error, TimeoutError):
        return aiohttp.SocketTimeoutError(str(error))
    return aiohttp.ClientConnectorError(request.connection_key, error)


def watch(socket: Any) -> None:
    if link := getattr(socket._response, "llmcassette_link", None):
        link.watch(socket, "receive", "send_str", "send_bytes", "send_frame", is_end=lambda each: each.type in _ENDS)
