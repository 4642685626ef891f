"""`cassette.calls`. Nothing here is scrubbed, or ever stored."""

from msgspec.structs import replace

from ..core.exchange import Answer, Exchange, Unwatched
from ..core.interfaces import Following, Layer
from ..messages.recording import FORMAT, Recording, Request, Response
from ..scrub.secret_patterns import is_secret_header


class CallLog(Layer):
    def __init__(self, test_id: str | None) -> None:
        self._test_id = test_id
        self._exchanges: list[Exchange] = []

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        answer = following(exchange)
        is_ignored = isinstance(answer, Unwatched) and answer.is_ignored
        if not (is_ignored or exchange.has_left_recording):
            self._exchanges.append(exchange)
        return answer

    def calls(self) -> list[Recording]:
        return [Recording(as_sent(each), _as_given(each), self._test_id, format=FORMAT) for each in [*self._exchanges]]


def as_sent(exchange: Exchange) -> Request:
    """Unfiltered, and with all its headers but the credentials, which a failing assertion would print."""
    headers = {name.lower(): value for name, value in exchange.sent.headers.items()}
    shown = {name: value for name, value in headers.items() if not is_secret_header(name, value)}
    return replace(exchange.sent.parsed(), headers=shown)


def _as_given(exchange: Exchange) -> Response:
    """Its status is 0 if it has not ended, or we have not seen it."""
    if exchange.conversation:
        return exchange.conversation.response
    if exchange.replay:
        return exchange.replay.response
    return exchange.received.parsed(exchange.request) if exchange.received else Response(status=0)
