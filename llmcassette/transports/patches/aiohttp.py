"""aiohttp, and with it `openai[aiohttp]`, google-genai and LiteLLM.

We are the innermost middleware, so redirects, cookies and `raise_for_status` remain aiohttp's work.
"""

from functools import partial
from typing import Any

from ..dispatch import Call
from ..patching import Function, Target
from ..stream_readers import draining_first_async


async def _middleware(client: Any, timeout: Any, request: Any, handler: Function) -> Any:
    from .aiohttp_call import AiohttpCall

    if request.headers.get("upgrade", "").lower() == "websocket":
        from . import aiohttp_websocket

        if link := aiohttp_websocket.link_for(client, request):
            return await aiohttp_websocket.handshake(client, request, link)
    return await AiohttpCall(client, request, handler, timeout).run_async()


def _request(below: Function) -> Function:
    async def request(client: Any, method: str, url: Any, **options: Any) -> Any:
        if hasattr(client, "_middlewares"):
            theirs = client._middlewares if options.get("middlewares") is None else options["middlewares"]
            if not any(getattr(each, "func", None) is _middleware for each in theirs or ()):
                options["middlewares"] = (
                    *(theirs or ()),
                    partial(_middleware, client, options.get("timeout", client.timeout)),
                )
        elif session := Call(method, str(url), {**client.headers, **dict(options.get("headers") or {})}).find_session():
            session.fail("aiohttp 3.12 or later is needed within a cassette.")
        return await below(client, method, url, **options)

    return request


def _ws_connect(below: Function) -> Function:
    async def connect(*args: Any, **options: Any) -> Any:
        from .aiohttp_websocket import watch

        watch(socket := await below(*args, **options))
        return socket

    return connect


TARGETS = [
    Target("aiohttp.client", "ClientSession", "_ws_connect", _ws_connect),
    Target("aiohttp.client", "ClientSession", "_request", _request),
    Target("aiohttp.client", "ClientSession", "close", draining_first_async),
]
