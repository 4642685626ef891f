"""What counts of a request's headers."""

from collections.abc import Callable, Set

from msgspec import Struct

from ..messages import request_headers
from ..messages.recording import Request
from ..scrub.secret_patterns import is_masked
from .upload_types import usual_name


class HeaderKeys(Struct, frozen=True):
    do_count: bool
    ignored: Set[str]  # names, in lower case
    mask: Callable[[str], str]

    def stored(self, request: Request) -> dict[str, str]:
        if not request.headers:
            return {}
        headers = self._counting(request_headers.selected(request.headers, request.url).stored)
        return {
            name: usual_name(each) if name.endswith("content-type") else self.mask(each)
            for name, each in headers.items()
        }

    def arguments(self, request: Request) -> dict[str, str]:
        """Those that count even if only one side has them. Many clients fill in `accept` by themselves."""
        return {name: value for name, value in self.stored(request).items() if name != "accept"}

    def digests(self, request: Request) -> dict[str, str]:
        """Another recorder's file holds the values themselves."""
        of_values = request_headers.selected(request.headers, request.url).digests if request.headers else {}
        return self._counting(request.header_digests | of_values)

    def differing(self, recorded: Request, live: Request) -> list[str]:
        """The names of those that both have, with different values."""
        if not (live.headers or live.header_digests):
            return []
        before, now = self._unmasked(recorded), self._unmasked(live)
        return [name for name in now if before.get(name, now[name]) != now[name]]

    def _unmasked(self, request: Request) -> dict[str, str]:
        known = self.stored(request) | self.digests(request)
        return {name: value for name, value in known.items() if not is_masked(request.headers.get(name, value))}

    def _counting(self, headers: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in headers.items() if name not in self.ignored} if self.do_count else {}
