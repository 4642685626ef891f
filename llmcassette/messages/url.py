"""A URL, taken apart for comparison."""

import ipaddress
import re
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from .. import lazy_re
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

_FIRST_EPHEMERAL_PORT = 32768  # Linux gives out ports from here, and macOS and Windows from 49152
_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "mcp": 443}
_AZURE_REGION = r"[a-z]*(?:east|west|north|south|central)[a-z]*\d?"
_REGION = lazy_re.compile(
    "|".join(
        [
            r"(?:\.|(?<=s3)-)[a-z]{2,4}(?:-[a-z]+){1,2}-\d+(?=(?:\.[a-z\d-]+)*\.(?:amazonaws\.com|api\.aws|oraclecloud\.com))",
            r"^(?:[a-z]+-[a-z]+\d+|us|eu|global)-(?=[a-z]+\.googleapis\.com$)|\.[a-z\d-]+\.rep(?=\.googleapis\.com$)",
            rf"^{_AZURE_REGION}\.(?=(?:api\.cognitive|\w+\.speech)\.microsoft\.com$)",
            rf"\.{_AZURE_REGION}(?=\.(?:models\.ai|inference\.(?:ai|ml))\.azure\.com$)",
            r"^[a-z]{2}\.(?=api\.openai\.com$)|^[a-z]{2}-[a-z]+\.(?=ml\.cloud\.ibm\.com$)",
        ]
    )
)
_HOST_NAME = lazy_re.compile(r"[\w.:%-]+")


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

    @property
    def service(self) -> str:
        """The host without a cloud's region, and with every loopback name as one."""
        return _service_at(self.host)

    @property
    def has_ephemeral_port(self) -> bool:
        return (self.port or 0) >= _FIRST_EPHEMERAL_PORT

    @property
    def server(self) -> str:
        """The `service`, with its port if that is a fixed one, and not the scheme's own."""
        is_implied = self.has_ephemeral_port or self.port in (None, _DEFAULT_PORTS.get(self.scheme))
        return self.service if is_implied else f"{self.service}:{self.port}"

    def is_at_server_of(self, other: "Address") -> bool:
        """A placeholder, which a recording may have for its host, stands for any."""
        if self.has_ephemeral_port or other.has_ephemeral_port:
            is_same = self.service == other.service
        else:
            is_same = self.server == other.server
        return is_same or not (_HOST_NAME.fullmatch(self.host) and _HOST_NAME.fullmatch(other.host))


def is_loopback(host: str) -> bool:
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return ip.is_loopback or ip.is_unspecified


@lru_cache(maxsize=256)
def _service_at(host: str) -> str:
    return LOOPBACK if is_loopback(host) else _REGION.sub("", host.removesuffix("."))


@lru_cache(maxsize=2048)
def address_of(url: str) -> Address:
    """Raises ValueError for what is no URL."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    default_port = _DEFAULT_PORTS.get(parts.scheme)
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
