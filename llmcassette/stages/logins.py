"""Where calls may go live, so does a login: the scrubbed token of a recorded one would be of no use to them."""

from ..core.cassette_source import CassetteSource
from ..core.exchange import Answer, Exchange
from ..core.interfaces import Following, Layer
from ..scrub.token_exchange import issues_token
from .placeholder_keys import is_login


class LiveLogins(Layer):
    """Such a call is not recorded. Its answer is read all the same, so that the new token is known as a secret."""

    def __init__(self, source: CassetteSource) -> None:
        self._source = source

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        if not self._source.may_record and is_login(exchange.request.address):
            # The cassette may have been recorded with a key, or with a token that had not yet expired.
            answer: Answer = self._source.replay(exchange) or exchange.live()
        else:
            answer = following(exchange)
        played = self._source.replayed.get(exchange.number)
        if played is None or not issues_token(played):
            return answer
        self._source.replayed.pop(exchange.number, None)
        return exchange.live()
