"""Which of this process's WebSockets a cassette takes, whichever library opens them."""

from collections.abc import Iterable
from typing import Any

from ...core.session import Session
from ...messages.url import address_of, is_loopback
from ..guard import vetting
from ..http.dispatch import Call
from ..http.header_lines import by_name
from . import replaying


def session_for(url: str, pairs: Iterable[tuple[str, str]], agent: str | None = None) -> Session | None:
    __tracebackhide__ = True
    headers = by_name((name, str(value)) for name, value in pairs)
    url = f"ws{url[4:]}" if url.startswith("http") else url
    session = Call("GET", url, headers).find_session()
    is_taken = session and replaying.is_recorded(session, url, headers.get("user-agent") or agent or "")
    return session if is_taken else None


def link(session: Session, url: str, context: Any, proxy: str | None, unsupported: str) -> Any:
    """None if the connection goes through a proxy of ours, which will take it."""
    from .link import Link, Route

    if proxy and address_of(proxy).port in vetting.own_ports and is_loopback(address_of(proxy).host):
        return None
    return Link(session, f"ws{url[4:]}" if url.startswith("http") else url, Route(context, proxy, unsupported))
