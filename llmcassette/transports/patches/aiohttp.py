"""aiohttp, and with it `openai[aiohttp]`, google-genai and LiteLLM.

We are the innermost middleware, so redirects, cookies and `raise_for_status` remain aiohttp's work.
"""

from functools import partial
from typing import Any

from ...session.handler import Replay, Session
from .. import open_cassettes, stream_capture
from ..patching import Function, Target, past_vcrpy


async def _middleware(session: Session, client: Any, request: Any, handler: Function) -> Any:
    from . import aiohttp_response

    body = request.body
    content = bytes(body) if isinstance(body, bytes | bytearray) else await body.as_bytes()
    outcome = session.handle(request.method, str(request.url), request.headers, content)
    if isinstance(outcome, Replay):
        return aiohttp_response.replayed(request, client, session, outcome)
    with open_cassettes.sending(session, outcome):
        real = await handler(request)
    if outcome is None or open_cassettes.is_upgrade(session, outcome, real.status):
        return real
    live = stream_capture.Live(session, outcome, client, real.status, real.reason, list(real.headers.items()))
    return aiohttp_response.teed(request, client, live, real)


def _request(below: Function) -> Function:
    async def request(client: Any, method: str, url: Any, **options: Any) -> Any:
        if (session := open_cassettes.current()) is None:
            open_cassettes.check_outside(lambda: (url, options.get("headers"), client.headers))
            return await below(client, method, url, **options)
        if not hasattr(client, "_middlewares"):
            session.fail("aiohttp 3.12 or later is needed within a cassette.")
        theirs = client._middlewares if options.get("middlewares") is None else options["middlewares"]
        if not any(getattr(each, "func", None) is _middleware for each in theirs or ()):
            options["middlewares"] = (*(theirs or ()), partial(_middleware, session, client))
        return await past_vcrpy(below)(client, method, url, **options)

    return request


TARGETS = [
    Target("aiohttp.client", "ClientSession", "_request", _request),
    Target("aiohttp.client", "ClientSession", "close", stream_capture.draining_first_async),
]
