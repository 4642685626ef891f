"""Tornado's HTTP clients."""

from typing import Any

from .. import open_cassettes
from ..patching import Function, Target, past_vcrpy


def _fetch_impl(below: Function) -> Function:
    def fetch_impl(client: Any, request: Any, callback: Any) -> Any:
        if (session := open_cassettes.current()) is None:
            return below(client, request, callback)
        from ..tornado_stub import tornado_fetch

        with open_cassettes.sending():
            return tornado_fetch(session, past_vcrpy(below))(client, request, callback)

    return fetch_impl


TARGETS = [
    Target("tornado.simple_httpclient", "SimpleAsyncHTTPClient", "fetch_impl", _fetch_impl),
    Target("tornado.curl_httpclient", "CurlAsyncHTTPClient", "fetch_impl", _fetch_impl),
]
