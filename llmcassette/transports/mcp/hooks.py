"""vcrpy's filters and `before_record_request` know only HTTP, so they get each MCP request as a POST of JSON-RPC."""

import hashlib

from msgspec.structs import replace

from ... import json_text
from ...core.exchange import Answer, Exchange
from ...core.interfaces import Following, Layer
from ...messages import mcp


class AsHttp(Layer):
    def __init__(self, filters: Layer) -> None:
        self._filters = filters

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        if not exchange.sent.url.startswith("mcp://"):
            return self._filters.answer(exchange, following)
        sent, method = exchange.sent, mcp.method_of(exchange.request)
        message = {"jsonrpc": "2.0", "id": 0, "method": method, "params": exchange.request.body}

        def as_mcp(filtered: Exchange) -> Answer:
            body = filtered.request.body
            if isinstance(body, dict) and isinstance(body.get("params"), dict):
                params = body["params"]
            else:  # the hook keeps the params out of the file, and calls must still be told apart
                params = {"digest": hashlib.sha256(sent.content).hexdigest()[:16]}
            exchange.request = mcp.from_http(filtered.request, method, params)
            return following(exchange)

        posted = replace(sent, url=mcp.server_url_of(sent.url), content=json_text.dumps(message))
        return self._filters.answer(Exchange(posted, exchange.number), as_mcp)
