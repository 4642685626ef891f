"""The live calls that our servers make for their clients, with the trust and proxies of this process's environment."""

import os
import ssl
from collections.abc import Iterable
from typing import Any

from ...errors import CassetteError

HOP_BY_HOP = ("connection", "keep-alive", "proxy-.*", "te", "trailer", "transfer-encoding", "expect")
# Where Python, requests, curl and the AWS SDKs look for roots in place of their own; and where Node looks for more.
ROOT_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")
EXTRA_ROOTS_VARIABLE = "NODE_EXTRA_CA_CERTS"


def root_files() -> list[str]:
    import certifi

    named = [os.environ[name] for name in ROOT_VARIABLES if os.environ.get(name)]
    usual = filter(None, [certifi.where(), ssl.get_default_verify_paths().cafile])
    return list(dict.fromkeys([*(named or usual), *filter(None, [os.environ.get(EXTRA_ROOTS_VARIABLE)])]))


class Upstream:
    def __init__(self, route: tuple[ssl.SSLContext | bool, str | None] | None = None) -> None:
        """`route` is a client's own trust and proxy.

        Without it, the environment is read now, before a program can put the variables of our own proxy there.
        """
        import httpx

        self._httpx, context = httpx, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if route:
            transport = httpx.HTTPTransport(verify=route[0], proxy=httpx.Proxy(route[1]) if route[1] else None)
            self._client = httpx.Client(transport=transport, trust_env=False)
            return
        for place in filter(None, [*root_files(), os.environ.get("SSL_CERT_DIR")]):
            try:
                context.load_verify_locations(*((None, place) if os.path.isdir(place) else (place, None)))
            except OSError as error:
                raise CassetteError(f"{place}: cannot read these root certificates: {error}") from None
        try:
            self._client = httpx.Client(verify=context, limits=httpx.Limits(max_connections=None))
        except (ImportError, ValueError) as error:
            raise CassetteError(f"cannot use the proxy that the environment names: {error}") from None

    def send(self, method: str, url: str, pairs: Iterable[tuple[bytes, bytes]], content: bytes) -> Any:
        headers = []
        for name, value in pairs:
            lowered = name.decode().lower()
            if lowered == "accept-encoding":  # we must be able to read the reply, to scrub it
                readable = (each for each in value.split(b",") if each.strip().startswith((b"gzip", b"deflate")))
                value = b",".join(readable).strip() or b"identity"
            is_upgrade = lowered == "connection" and b"upgrade" in value.lower()
            if is_upgrade or not (lowered in (*HOP_BY_HOP, "host") or lowered.startswith("proxy-")):
                headers.append((name, value))
        url = f"http{url[2:]}" if url.startswith("ws") else url
        timeouts = {"connect": 30, "read": None, "write": None, "pool": None}  # the client has its own
        request = self._httpx.Request(method, url, headers=headers, content=content, extensions={"timeout": timeouts})
        return self._client.send(request, stream=True)

    def close(self) -> None:
        self._client.close()
