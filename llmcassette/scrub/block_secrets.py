"""The secrets of one open cassette: what its calls have sent and been issued, taken out of all that it keeps."""

from collections.abc import Collection, Iterator, Mapping

from ..messages.recording import Request, Response
from .scrubber import Scrubber, credentials_in, without_keys


class BlockSecrets:
    def __init__(self) -> None:
        self._issued: set[str] = set()  # tokens that later requests may carry

    def credentials(self, url: str, headers: Mapping[str, str]) -> set[str]:
        """For a call that is sent with this URL and these headers."""
        return credentials_in(url, headers.items()) | self._issued

    def request(self, request: Request, credentials: set[str]) -> Request:
        return Scrubber(credentials).request(request)

    def stored_forms(self, request: Request, credentials: set[str]) -> Iterator[tuple[Request, int | None]]:
        """What a cassette may hold in place of this request, each with the one format that would, if not all do."""
        if (scrubbed := self.request(request, credentials)) is not request:
            yield scrubbed, None

    def exchange(
        self, request: Request, response: Response, credentials: set[str], keep_headers: Collection[str]
    ) -> tuple[Request, Response]:
        scrubber = Scrubber(credentials)
        request = scrubber.request(request)
        sent = set(scrubber.named)
        response = scrubber.response(request, response, keep_headers)
        self._issued = self._issued | (scrubber.named - sent)
        return request, response

    def message(self, text: str) -> str:
        return without_keys(text)
