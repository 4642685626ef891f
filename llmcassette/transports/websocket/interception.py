"""Which WebSockets a cassette takes, whichever library or process opens them."""

import re
from collections.abc import Iterable

from ...messages.call_kinds import kind_of
from ...messages.recording import Request
from ...providers.base import CallKind
from ..cassette_view import OpenCassette, Terms
from ..http.dispatch import Call


def is_taken(terms: Terms, url: str, agent: str) -> bool:
    """`agent` names the client."""
    if terms.websockets == "none" or terms.ignored.has_url(url):
        return False
    is_to_model = kind_of(Request("GET", url, headers={"user-agent": agent})) is CallKind.MODEL_SOCKET
    return is_to_model or terms.websockets == "all"


def cassette_for(url: str, pairs: Iterable[tuple[str, str]], agent: str | None = None) -> OpenCassette | None:
    """For a WebSocket that this process is about to open."""
    __tracebackhide__ = True
    url, headers = re.sub("^http", "ws", url), {name.lower(): str(value) for name, value in pairs}
    cassette = Call("GET", url, headers).find_cassette()
    return cassette if cassette and is_taken(cassette.terms, url, headers.get("user-agent") or agent or "") else None
