"""A header's digest cannot be masked later, so the header does not count if it holds a value that may vary."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ..core.exchange import Exchange
from ..core.interfaces import Transform
from ..messages.recording import Recording, Request
from ..messages.render import header_text


class VaryingHeaders(Transform):
    def __init__(self, texts: Sequence[str], patterns: Sequence[re.Pattern[str]]) -> None:
        """Those of `filter_sensitive_data`, `bind` and `ignore`."""
        self.texts, self._patterns = [*texts], patterns

    def forms(self, request: Request, exchange: Exchange) -> Iterable[Request]:
        return (self._without_them(request, exchange),)

    def stored(self, recording: Recording, exchange: Exchange) -> Recording:
        return replace(recording, request=self._without_them(recording.request, exchange))

    def _without_them(self, request: Request, exchange: Exchange) -> Request:
        if not request.header_digests:
            return request

        def is_lasting(name: str) -> bool:
            value = header_text(exchange.sent.headers.get(name, ""))
            return not any(text in value for text in self.texts) and not any(
                each.search(value) for each in self._patterns
            )

        digests = {name: digest for name, digest in request.header_digests.items() if is_lasting(name)}
        return request if digests == request.header_digests else replace(request, header_digests=digests)
