"""Drops the response headers that no client acts on, except for those in `keep_headers`."""

from collections.abc import Collection

from msgspec.structs import replace

from ..core.exchange import Exchange
from ..core.interfaces import Transform
from ..matching.renames import CHECKSUM_HEADER
from ..matching.volatile_fields import with_few_headers
from ..messages.recording import Recording
from ..messages.render import render_whole


class KeptHeaders(Transform):
    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def stored(self, recording: Recording, exchange: Exchange) -> Recording:
        response, received = recording.response, exchange.received
        has_checksum = any(map(CHECKSUM_HEADER.fullmatch, response.headers))
        is_exact = has_checksum and received is not None and render_whole(response)[1] == received.content
        return replace(
            recording, response=with_few_headers(recording.request, response, self._names, is_exact=is_exact)
        )
