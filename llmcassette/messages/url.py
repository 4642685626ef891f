"""A URL, taken apart for comparison."""

import ipaddress
import re
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from ..providers import endpoint_for
from ..providers.base import Endpoint

LOOPBACK = "localhost"

Protocol = Literal["http", "websocket", "tool", "mcp"]
_PROTOCOLS: dict[str, Protocol] = {
    "http": "http",
    "https": "http",
    "ws": "websocket",
    "wss": "websocket",
    "tool": "tool",  # tool:Mailer.send
    "mcp": "mcp",  # mcp://server/tools/call
}


class Address(NamedTuple):
    scheme: str
    host: str
    port: int | None
    site: str  # host and port, with every loopback name and port as one
    path: str
    query: tuple[tuple[str, str], ...]  # sorted by name; values of one name keep their order
    endpoint: Endpoint | None

    @property
    def protocol(self) -> Protocol | None:
        """None for a call that another recorder has stored without any."""
        return _PROTOCOLS.get(self.scheme)


def is_loopback(host: str) -> bool:
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return ip.is_loopback or ip.is_unspecified


@lru_cache(maxsize=2048)
def address_of(url: str) -> Address:
    """Raises ValueError for what is no URL."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    default_port = {"http": 80, "https": 443, "ws": 80, "wss": 443, "mcp": 443}.get(parts.scheme)
    port = parts.port or default_port
    site = LOOPBACK if is_loopback(host) else host if port == default_port else f"{host}:{port}"
    # `%3A` and `:` are one path, but `%2F` and `/` are not.
    segments = (unquote(segment, errors="surrogateescape") for segment in parts.path.split("/"))
    path = "/".join(segment.replace("%", "%25").replace("/", "%2F") for segment in segments) or "/"
    query = sorted(parse_qsl(parts.query, keep_blank_values=True, errors="surrogateescape"), key=lambda pair: pair[0])
    protocol = _PROTOCOLS.get(parts.scheme)
    endpoint = None if protocol in ("tool", "mcp") else endpoint_for(path, protocol == "websocket")
    return Address(parts.scheme, host, port, site, path, tuple(query), endpoint)


@lru_cache(maxsize=2048)
def stored_address_of(url: str) -> Address:
    """In a recording, any text may stand for the host, the port or the whole base: `<ENDPOINT>/v1/models`."""
    try:
        address = address_of(url)
    except ValueError:
        scheme, site, rest = re.split(r"/\s*/([^/?#]*)", url, maxsplit=1)
        address = address_of(f"{scheme}//{rest}")._replace(host=site.partition(":")[0].lower(), port=None, site=site)
    has_hidden_base = url and not re.match(r"/|tool:|[a-zA-Z][a-zA-Z\d+.-]*://", url)
    return address._replace(scheme="https") if has_hidden_base else address
