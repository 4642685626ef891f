"""Tells what may be MCP from other HTTP, by what is on the wire. The wires are loaded by the first such request."""

from collections.abc import Callable
from functools import cache

from ...real_files import real_files
from . import sessions
from .http_calls import Handler, HttpCall
from .stored_form import EVENT_STREAM, SESSION


def is_of_known_session(http: HttpCall) -> bool:
    """Such a request needs us outside a cassette too, since the server may never have heard of its session."""
    if http.runner is None or not (sessions.by_id or sessions.by_url):
        return False
    return http.headers.get(SESSION) in sessions.by_id or http.url in sessions.by_url


def handler_for(http: HttpCall) -> Handler | None:
    """None for plain HTTP."""
    if http.runner is None or not _may_be_mcp(http):
        return None
    terms = http.cassette.terms if http.cassette else None
    is_taken = terms is not None and terms.takes_tools and not terms.ignored.has_url(http.url)
    return _routing()(http) if is_taken or is_of_known_session(http) else None


def _may_be_mcp(http: HttpCall) -> bool:
    if http.method == "POST":
        return b'"jsonrpc"' in http.content
    return SESSION in http.headers or EVENT_STREAM in http.headers.get("accept", "")


@cache
def _routing() -> Callable[[HttpCall], Handler | None]:
    with real_files():
        from .http_routing import handler_for
    return handler_for
