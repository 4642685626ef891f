"""A live response of httpx's, as the wires of MCP read it."""

import socket
from contextlib import suppress
from typing import Any

from ...core.exchange import Head
from ..mcp.http_calls import Forwarded


def forwarded(head: Head, response: Any) -> Forwarded:
    pieces = filter(None, response.stream)

    async def read() -> bytes:
        return next(pieces, b"")

    async def close() -> None:
        response.close()

    return Forwarded(head, read, close, lambda: interrupt(response))


def interrupt(response: Any) -> None:
    """Ends another thread's read, which closing its socket would not. A socket of HTTP/2 has other readers too."""
    stream = response.extensions.get("network_stream")
    if stream and response.http_version != "HTTP/2" and not response.is_closed:
        with suppress(OSError, TypeError):
            socket.socket.shutdown(stream.get_extra_info("socket"), socket.SHUT_RDWR)


def forwarded_async(head: Head, response: Any) -> Forwarded:
    import anyio

    pieces = aiter(response.stream)

    async def read() -> bytes:
        while (piece := await anext(pieces, None)) == b"":
            pass
        return piece or b""

    async def close() -> None:
        with anyio.CancelScope(shield=True):
            await response.aclose()
            if hasattr(pieces, "aclose"):
                await pieces.aclose()

    return Forwarded(head, read, close)
