"""aiohttp, and with it `openai[aiohttp]`, google-genai and LiteLLM.

We are the innermost middleware, so redirects, cookies and `raise_for_status` remain aiohttp's work.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from ...core.exchange import CallerInput
from ..http.dispatch import Call
from ..http.stream_readers import draining_first_async
from ..patching import Function, Target


async def _middleware(client: Any, options: dict[str, Any], request: Any, handler: Function) -> Any:
    from .aiohttp_call import AiohttpCall

    if request.headers.get("upgrade", "").lower() == "websocket":
        from ..websocket import aiohttp_patch

        if link := aiohttp_patch.link_for(client, request):
            return await aiohttp_patch.handshake(client, request, link)
    call = AiohttpCall(client, request, handler, options.get("timeout", client.timeout))
    is_form = isinstance(options.get("data"), Mapping) and "urlencoded" in getattr(request.body, "content_type", "")
    names = [*map(str, client.headers), *map(str, dict(options.get("headers") or {}))]
    call.caller_input = CallerInput(names, is_form or options.get("json") is not None, library="aiohttp")
    return await call.run_async()


def _request(below: Function) -> Function:
    async def request(client: Any, method: str, url: Any, **options: Any) -> Any:
        if hasattr(client, "_middlewares"):
            theirs = client._middlewares if options.get("middlewares") is None else options["middlewares"]
            if not any(getattr(each, "func", None) is _middleware for each in theirs or ()):
                options["middlewares"] = (*(theirs or ()), partial(_middleware, client, dict(options)))
        elif cassette := Call(
            method, str(url), {**client.headers, **dict(options.get("headers") or {})}
        ).find_cassette():
            cassette.session.fail("aiohttp 3.12 or later is needed within a cassette.")
        return await below(client, method, url, **options)

    return request


def _ws_connect(below: Function) -> Function:
    async def connect(*args: Any, **options: Any) -> Any:
        from ..websocket.aiohttp_patch import watch

        watch(socket := await below(*args, **options))
        return socket

    return connect


_OVERRIDDEN = ("aiohttp.client_reqrep:ClientResponse._release_connection", "aiohttp.streams:StreamReader._wait")
TARGETS = [
    Target("aiohttp.client", "ClientSession", "_ws_connect", _ws_connect),
    Target("aiohttp.client", "ClientSession", "_request", _request, needs=_OVERRIDDEN),
    Target("aiohttp.client", "ClientSession", "close", draining_first_async),
]
