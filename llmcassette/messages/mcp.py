"""MCP's messages, and the request that a cassette holds for one: `POST mcp://<server>/<method>`, with its params."""

import re
from collections.abc import Sequence
from urllib.parse import quote, unquote, urlsplit

from msgspec.structs import replace

from .. import json_text, lazy_re
from ..json_text import Json, JsonObject
from .groups import positions_by
from .recording import Recording, Request

Message = JsonObject  # of JSON-RPC

HANDSHAKES = ("initialize", "server/discover")
CONNECT = "sse/connect"  # no method of the protocol's: it stands for the GET that opens the SSE transport
LISTINGS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")
# Clients send these as often as their caches, timers and connections happen to need.
ROUTINE = (*HANDSHAKES, CONNECT, *LISTINGS, "ping", "logging/setLevel")

# Not `ping` and `tasks/get`, which other protocols on JSON-RPC have too.
_ONLY_IN_MCP = lazy_re.compile(
    r"tools/(?:list|call)|prompts/(?:list|get)|resources/(?:list|read|templates/list|(?:un)?subscribe)"
    r"|completion/complete|logging/setLevel|server/discover|subscriptions/listen"
    r"|notifications/(?:initialized|cancelled|progress|roots/list_changed)"
)
# What says who is asking, and how to find the answer. Other keys may name a tenant.
_INCIDENTAL_META = lazy_re.compile(
    r"progressToken|traceparent|tracestate|baggage|sentry-trace"
    r"|io\.modelcontextprotocol/(?:clientInfo|clientCapabilities|protocolVersion)"
)
_HEADERS_OF_THE_WIRE = ("accept", "content-type", "last-event-id")
_URL = lazy_re.compile(r"mcp://(?P<site>[^/?#]*)[^?#]*\??(?:at=(?P<path>[^&]*)&?)?(?P<query>.*)", re.DOTALL)


def message_in(data: bytes) -> Message | None:
    """None for all that is not one message of JSON-RPC 2.0."""
    if b'"jsonrpc"' not in data or not json_text.is_document(data):
        return None
    message = json_text.loads(data)
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        return None
    has_sound_fields = isinstance(message.get("method", ""), str) and not isinstance(message.get("id"), dict | list)
    return message if has_sound_fields and isinstance(message.get("params") or {}, dict) else None


def is_request(message: Message) -> bool:
    return "method" in message and message.get("id") is not None


def is_outcome(message: Json) -> bool:
    """Whether it is a result or an error. The `error` of OAuth is a string."""
    return isinstance(message, dict) and ("result" in message or isinstance(message.get("error"), dict))


def can_only_be_mcp(message: Message) -> bool:
    if message.get("method") == "initialize":  # the version of other protocols is no date
        return bool(re.fullmatch(r"\d{4}-\d\d-\d\d", str(params_of(message).get("protocolVersion"))))
    return bool(_ONLY_IN_MCP.fullmatch(message.get("method", "")))


def params_of(message: Message) -> JsonObject:
    params = message.get("params")
    return params if isinstance(params, dict) else {}


def meta_of(holder: Json) -> JsonObject:
    meta = holder.get("_meta") if isinstance(holder, dict) else None
    return meta if isinstance(meta, dict) else {}


def stored_params(message: Message) -> JsonObject:
    """Those that say what is asked for, spelled alike for each release of a client."""
    params = {name: value for name, value in params_of(message).items() if value is not None}
    params["_meta"] = {name: value for name, value in meta_of(params).items() if not _INCIDENTAL_META.fullmatch(name)}
    if message["method"] == "initialize":
        params = {"_meta": params["_meta"]}
    return {name: value for name, value in params.items() if value != {} or name not in ("_meta", "arguments")}


def url_for(server_url: str, method: str) -> str:
    """`https://example.com/mcp` gives `mcp://example.com/tools/call?at=/mcp`. A stdio server's URL has no path."""
    parts = urlsplit(server_url.replace("[", "%5B").replace("]", "%5D"))  # it would refuse the placeholder `[HOST]`
    site = parts.netloc.replace("%5B", "[").replace("%5D", "]")
    if parts.scheme == "http" and not re.search(r":[^\]@]+$", site):
        site += ":80"
    query = "&".join(filter(None, [parts.path and f"at={quote(unquote(parts.path), safe='/<>')}", parts.query]))
    return f"mcp://{site}/{quote(method)}{'?' if query else ''}{query}"


def server_url_of(url: str) -> str:
    """The other way. The scheme is not stored, so a server with a port of its own is taken for plain HTTP."""
    parts = _URL.fullmatch(url)
    assert parts
    scheme = "http" if re.search(r":(?!443$)\d+$", parts["site"]) else "https"
    query = f"?{parts['query']}" if parts["query"] else ""
    return f"{scheme}://{parts['site'].removesuffix(':80')}{unquote(parts['path'] or '')}{query}"


def is_mcp(request: Request) -> bool:
    return request.url.startswith("mcp://")


def method_of(request: Request) -> str:
    return request.endpoint.removeprefix("/")


def is_stdio(request: Request) -> bool:
    return "at" not in dict(request.address.query)


def is_routine(request: Request) -> bool:
    """Whether it is a handshake, a listing or the like, which a reader need not see and a run need not make."""
    return is_mcp(request) and method_of(request) in ROUTINE


def from_http(request: Request, method: str, params: JsonObject) -> Request:
    """The request that a cassette holds for a message to this HTTP request's server."""
    headers = {name: value for name, value in request.headers.items() if name not in _HEADERS_OF_THE_WIRE}
    url, body = url_for(request.url, method), json_text.raw(params)
    return replace(request, method="POST", url=url, json=body, encoding="json", headers=headers)


def servers_without_calls(recordings: Sequence[Recording], test_id: str | None) -> list[int]:
    """The positions of the handshakes and listings of those servers that the test did no more than connect to."""
    positions = positions_by(_test_if_mcp, recordings).get(test_id, [])
    requests = {at: recordings[at].request for at in positions}
    called = {(each.address.site, each.address.query) for each in requests.values() if not is_routine(each)}
    return [at for at, each in requests.items() if (each.address.site, each.address.query) not in called]


def _test_if_mcp(recording: Recording) -> list[str | None]:
    return [recording.test_id] if is_mcp(recording.request) else []
