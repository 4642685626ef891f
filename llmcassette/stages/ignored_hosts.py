"""`ignore_hosts` and `ignore_localhost`."""

import re

from ..core.exchange import Answer, Exchange, Unwatched
from ..core.interfaces import Following, Layer
from ..messages.url import address_of, is_loopback


class IgnoredHosts(Layer):
    def __init__(self, entries: tuple[str | re.Pattern[str], ...] = (), includes_loopback: bool = False) -> None:
        self.entries, self.includes_loopback = entries, includes_loopback

    def __bool__(self) -> bool:
        return bool(self.entries) or self.includes_loopback

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        return Unwatched(is_vetted=True, is_ignored=True) if self.has_url(exchange.sent.url) else following(exchange)

    def has_url(self, url: str) -> bool:
        if not self or url.startswith("tool:"):
            return False
        address = address_of(url)
        return self.has(address.host, address.port)

    def has(self, host: str, port: int | None) -> bool:
        """A look-up has no port, so an entry with any port lets it through."""
        if self.includes_loopback and is_loopback(host):
            return True
        prefix = f"[{host}]:" if ":" in host else f"{host}:"
        for entry in self.entries:
            if isinstance(entry, re.Pattern):
                if entry.fullmatch(host) or entry.fullmatch(f"{prefix}{port}"):
                    return True
            elif entry.lower() in (host, f"{prefix}{port}") or (port is None and entry.lower().startswith(prefix)):
                return True
        return False
