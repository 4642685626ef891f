"""Mode `off`."""

from ..core.exchange import Answer, Exchange, Unwatched
from ..core.interfaces import Source


class Off(Source):
    def __init__(self, *, blocks_network: bool) -> None:
        super().__init__()
        self._answer = Unwatched(is_vetted=not blocks_network)

    def answer(self, exchange: Exchange) -> Answer:
        return self._answer
