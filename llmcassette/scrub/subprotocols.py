"""A client that cannot set headers offers its token as a WebSocket subprotocol, and the server may select that one."""

import re

from .. import lazy_re
from .environment import looks_like_a_key
from .secret_patterns import MARKER

HEADER = "sec-websocket-protocol"
_LABEL = lazy_re.compile(r"(?:bearer|token|key|secret|password|jwt|auth(?:orization)?)$", re.IGNORECASE)
_SHORTEST_LABELLED = 8  # so not the version in `token.v2`


def _listed(header: str) -> list[str]:
    return [name.strip() for name in header.split(",") if name.strip()]


def _token_in(protocol: str, previous: str = "") -> str:
    """Its end, from the first part that is random, or else from the last label: `bearer.TOKEN`, or `token, TOKEN`."""
    parts = protocol.split(".")
    labels = [previous, *parts]
    random = [at for at, part in enumerate(parts) if looks_like_a_key(part)]
    labelled = [at for at, part in enumerate(parts) if _LABEL.search(labels[at]) and len(part) >= _SHORTEST_LABELLED]
    start = next(iter(random or reversed(labelled)), len(parts))
    return ".".join(parts[start:])


def tokens_in(header: str) -> list[str]:
    protocols = _listed(header)
    return [*filter(None, map(_token_in, protocols, ["", *protocols]))]


def selected(recorded: str, offer: str) -> str | None:
    """What a replay selects. A client takes only a subprotocol that it has offered, with the token that it has now."""
    offered, token = _listed(offer), _token_in(recorded)
    if recorded in offered or not (token or MARKER in recorded):
        return recorded
    label = recorded.partition(MARKER)[0] if MARKER in recorded else recorded.removesuffix(token)
    alike = [protocol for protocol in offered if protocol.startswith(label)]
    with_token = [protocol for protocol in alike if protocol.endswith(tuple(tokens_in(offer)))]
    return next(reversed(with_token or alike), None)
