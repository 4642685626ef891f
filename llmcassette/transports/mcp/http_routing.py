"""Finds the session of MCP that an HTTP request belongs to, if it has any."""

from functools import partial
from urllib.parse import urlsplit

from msgspec.structs import replace

from ...messages import mcp
from ...messages.mcp import Message
from . import sessions, sse
from .http_calls import Handler, HttpCall, Relayed
from .http_session import HttpSession
from .stored_form import EVENT_STREAM, SESSION
from .streamable import Streamable

_without_session: dict[str, Streamable] = {}  # by the server's URL
_MOST_SERVERS = 64


def handler_for(http: HttpCall) -> Handler | None:
    """None for plain HTTP."""
    has_mcp_header = SESSION in http.headers or "mcp-protocol-version" in http.headers
    if http.method == "POST":
        message = mcp.message_in(http.content)
        session = _session_for(http, message, has_mcp_header) if message else None
        return partial(session.post, http, message) if session and message else None
    if http.method == "DELETE" and SESSION in http.headers:
        return partial(_streamable(http).delete, http)
    if http.method == "GET" and EVENT_STREAM in http.headers.get("accept", ""):
        return partial(_streamable(http).listen, http) if SESSION in http.headers else partial(_open_stream, http)
    return None


def _session_for(http: HttpCall, message: Message, has_mcp_header: bool) -> HttpSession | None:
    if session := sse.session_at(http.url):
        return session
    is_mcp = has_mcp_header or mcp.can_only_be_mcp(message) or _server_url(http) in _without_session
    if not is_mcp:
        return None
    if SESSION in http.headers:
        return _streamable(http)
    url = _server_url(http)
    if message.get("method") in mcp.HANDSHAKES or url not in _without_session or _without_session[url].has_id:
        _without_session.pop(url, None)
        _without_session[url] = Streamable()
        for oldest in [*_without_session][:-_MOST_SERVERS]:
            _without_session.pop(oldest, None)
    return _without_session[url]


def _server_url(http: HttpCall) -> str:
    return urlsplit(http.url)._replace(query="").geturl()


def _streamable(http: HttpCall) -> Streamable:
    known = http.headers[SESSION]
    return sessions.by_id.setdefault(known, Streamable(known))


async def _open_stream(http: HttpCall) -> Relayed | None:
    """Any stream of events may be the SSE transport. If the cassette knows it as that, it replays its first event."""
    __tracebackhide__ = True
    if (stateless := _without_session.get(_server_url(http))) and "mcp-protocol-version" in http.headers:
        return await stateless.listen(http)
    http.caller_input = replace(http.caller_input, takes_mcp=True)
    http.decide(http.content)
    first = http.first_replayed_event()
    if first and first.name == "endpoint" and first.data.startswith(b"/"):
        return sse.in_replay(http, first.data.decode())
    http.watch_first_event(partial(sse.tap, http))
    return None
