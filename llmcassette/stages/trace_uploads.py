"""An upload of traces to OpenAI has new ids and times in each run, and nothing reads its answer."""

from ..core.exchange import Answer, Exchange, Replay
from ..core.interfaces import Following, Layer
from ..messages.recording import Response


class DropTraceUploads(Layer):
    """It is told that all went well, and is neither sent nor stored."""

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        if exchange.sent.url.endswith("/v1/traces/ingest"):
            return Replay(exchange.number, Response(status=204))
        return following(exchange)
